"""Carry out a comparison in its folder: check it, then finish whatever is missing."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nudg.base.device import choose_compute
from nudg.base.errors import UsageError, import_extra, unknown
from nudg.base.files import read_document, require_unused, write_document
from nudg.base.progress import log, task
from nudg.data.catalog import Catalog
from nudg.data.loading import DataSpec
from nudg.models.backbones import fetch_backbone
from nudg.studies.comparable import table_facts
from nudg.studies.design import RUNS_FOLDER, Design
from nudg.studies.jobs import Job
from nudg.studies.local import run_locally
from nudg.studies.runs import COMPARISON
from nudg.studies.slurm import require_slurm, run_on_slurm, wait_for_earlier_arrays
from nudg.training.assembly import require_stages, split_for
from nudg.training.features import cached_features
from nudg.training.folder import (
    claim,
    describe_data,
    has_progress,
    is_finished,
    reconcile,
    refuse_other_data,
    stored_defaults,
)
from nudg.training.layout import MODEL
from nudg.training.plan import Plan


@dataclass(frozen=True)
class Launcher:
    """
    Attributes:
        workers: Jobs at a time; by default what the machine suits, or all that Slurm will run.
        slurm: Options for sbatch.
    """

    kind: str = "local"
    workers: int | None = None
    slurm: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.kind not in ("local", "slurm"):
            raise unknown("launcher", self.kind, ("local", "slurm"))

    def launch(self, jobs: Sequence[Job], out: Path) -> Iterator[Job]:
        if self.kind == "slurm":
            return run_on_slurm(jobs, out / "slurm", self.workers, self.slurm)
        return run_locally(jobs, self.workers)


def check_jobs(jobs: Sequence[Job]) -> None:
    """Whatever can be refused without reading an image is refused before any job starts."""
    plans = [plan for job in jobs for plan in job.runs.values()]
    kinds = {(plan.outline.name, plan.method, plan.situation, plan.settings.nu > 0): plan for plan in plans}
    first_facts: dict[str, dict[str, Any]] = {}
    for plan in kinds.values():
        plan.check()
        facts = table_facts(plan.identity)
        usual = first_facts.setdefault(plan.outline.name, facts)
        if differing := [name for name in facts if facts[name] != usual[name]]:
            raise UsageError(
                f"{plan.method} would differ from the other methods in its "
                f"{' and '.join(differing)}, so they "
                "could not share a table. Compare it apart."
            )


def run_comparison(
    design: Design, data: Sequence[tuple[DataSpec, Catalog]], out: Path, launcher: Launcher, keep_models: bool
) -> list[str]:
    """The caller holds the folder. Returns a line for each job that failed."""
    if launcher.kind == "slurm":
        require_slurm()
    wait_for_earlier_arrays(out / "slurm")
    stored = _stored_comparison(out)
    names = {catalog.name for _, catalog in data}
    if (absent := stored["data"].keys() - names) and names - stored["data"].keys():
        raise UsageError(
            f"{out} holds a comparison on other data: {', '.join(sorted(absent))}. Choose another --out, "
            "or name that data too."
        )
    work = []
    for spec, catalog in data:
        reference, own_design = design.reference(spec, catalog.outline), design
        if earlier := stored["data"].get(catalog.name):
            own_design = design.inheriting(stored_defaults(out, earlier, reference))
            refuse_other_data(out, earlier["data"], catalog)
        else:
            about = {"settings": reference.identity, "given": sorted(reference.given)}
            stored["data"][catalog.name] = about | {"data": describe_data(reference, catalog)}
        jobs = [
            Job(
                {folder: reconcile(plan, catalog, folder) for folder, plan in job.runs.items()},
                keep_models,
                catalog.fingerprint,
            )
            for job in own_design.jobs(spec, catalog.outline, out)
        ]
        check_jobs(jobs)
        work.append((catalog, jobs))

    for catalog, jobs in work:
        _prepare(
            catalog, [job.plan for job in jobs if not job.is_finished], is_local=launcher.kind == "local"
        )
    methods = list(dict.fromkeys([*map(str, design.methods), *stored["methods"]]))
    write_document(out / COMPARISON, {"methods": methods, "data": stored["data"]})
    for catalog, jobs in work:
        for folder, plan in (run for job in jobs for run in job.runs.items()):
            claim(plan, catalog, folder)
    return _finish([job for _, jobs in work for job in jobs], out, launcher)


def require_distinct_names(names: Sequence[str]) -> None:
    for name in names:
        if names.count(name) > 1:
            raise UsageError(
                f"Two of the data sets are called '{name}'. Rename a folder, or give it only once."
            )


def _stored_comparison(out: Path) -> dict[str, Any]:
    if not (out / COMPARISON).exists():
        require_unused(out)
    elif any(map(has_progress, (out / RUNS_FOLDER).glob("*"))):
        return read_document(out / COMPARISON)
    return {"methods": [], "data": {}}


def _prepare(catalog: Catalog, plans: Sequence[Plan], is_local: bool) -> None:
    """Meet the faults of the splits and backbones here, once, and fill the caches that every job needs.

    This also fetches the weights for cluster nodes without a network, but computes nothing for them.
    """
    if any(plan.settings.tensorboard for plan in plans):
        import_extra("tensorboard", "tensorboard", "Logging to TensorBoard")
    holdouts = {(plan.targets, plan.sources, plan.settings.protocol): plan for plan in plans}
    splits = [split_for(plan, catalog) for plan in holdouts.values()]
    alike: dict[tuple[Any, ...], list[Plan]] = {}
    for plan in plans:
        own = plan.settings
        key = own.backbone, own.image_size, own.tune, own.pretrained, own.adapter_blocks, own.center_crop
        alike.setdefault(key, []).append(plan)
    for group in alike.values():
        settings = group[0].settings
        if settings.tune == "adapter" and is_local:
            rows = np.unique(np.concatenate([split.all_rows for split in splits]))
            cached_features(catalog, rows, settings, choose_compute(settings.device, settings.precision))
        else:
            backbone = fetch_backbone(settings.backbone, settings.image_size, pretrained=settings.pretrained)
            for plan in {plan.method.base: plan for plan in group}.values():
                require_stages(plan, backbone)


def _finish(jobs: Sequence[Job], out: Path, launcher: Launcher) -> list[str]:
    pending = [job for job in jobs if not job.is_finished]
    log.info("%d of %d trainings are to do, in %s.", len(pending), len(jobs), out)
    folders = (folder for job in jobs if job.keep_models for folder in job.runs)
    if without := sum(is_finished(folder) and not (folder / MODEL).exists() for folder in folders):
        log.warning(
            "%d runs were finished without --keep-models. To get their models, choose a new --out.", without
        )
    failures = []
    with task("Comparing", len(jobs), len(jobs) - len(pending)) as advance:
        for job in launcher.launch(pending, out) if pending else ():
            if job.is_finished:
                log.info("Finished %s.", job)
            else:
                failures.append(f"{job}: {job.failure()}")
                log.warning("Failed: %s", failures[-1])
            advance(1)
    return failures
