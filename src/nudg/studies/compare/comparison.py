"""Carry out a comparison in its folder: check it, then finish whatever is missing."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nudg.analysis.comparable import table_facts
from nudg.analysis.reading import COMPARISON
from nudg.base.errors import UsageError
from nudg.base.files import read_document, write_document
from nudg.base.ownership import require_own_folder, require_replaceable
from nudg.data.catalog import Catalog
from nudg.data.loading import DataSpec
from nudg.data.stored_listing import store_listing
from nudg.launch.jobs import Job, shared_trainings
from nudg.launch.launcher import Launcher, finish_jobs, prepare
from nudg.launch.slurm import require_slurm, wait_for_earlier_arrays
from nudg.runs import run_folder
from nudg.runs.documents import ComparisonDocument
from nudg.studies.compare.design import RUNS_FOLDER, Design

REPORT = "report.html"


def check_jobs(jobs: Sequence[Job]) -> None:
    """Whatever can be refused without reading an image is refused before any job starts."""
    plans = [plan for job in jobs for plan in job.runs.values()]
    kinds = {(plan.outline.name, plan.method, plan.facts, plan.settings.nu > 0): plan for plan in plans}
    first_facts: dict[str, dict[str, Any]] = {}
    for plan in sorted(kinds.values(), key=lambda plan: plan.method.is_baseline):
        plan.check()
        facts = table_facts(plan.identity, for_baseline=plan.method.is_baseline)
        usual = first_facts.setdefault(plan.outline.name, facts)
        if differing := [name for name in facts if facts[name] != usual[name]]:
            raise UsageError(
                f"{plan.method} would differ from the other methods in its {' and '.join(differing)}, "
                "so they could not share a table. Compare it apart."
            )


def run_comparison(
    design: Design, data: Sequence[tuple[DataSpec, Catalog]], out: Path, launcher: Launcher, keep_models: bool
) -> list[str]:
    """The caller holds the folder. Returns a line for each job that failed."""
    if launcher.kind == "slurm":
        require_slurm()
    wait_for_earlier_arrays(out / "slurm")
    stored: dict[str, Any] = {"methods": [], "data": {}}
    if any(map(run_folder.has_progress, (out / RUNS_FOLDER).glob("*"))):
        stored = read_document(out / COMPARISON, ComparisonDocument)
    names = {catalog.name for _, catalog in data}
    if (absent := stored["data"].keys() - names) and names - stored["data"].keys():
        raise UsageError(
            f"{out} holds a comparison on other data: {', '.join(sorted(absent))}. Choose another --out, "
            "or name that data too."
        )
    work = []
    for spec, catalog in data:
        reference, own_design = design.reference(spec, catalog.outline), copy.copy(design)
        if earlier := stored["data"].get(catalog.name):
            own_design.settings = design.settings | run_folder.stored_defaults(out, earlier, reference)
            run_folder.refuse_other_data(out, earlier["data"], catalog)
        else:
            about = {"settings": reference.identity, "given": sorted(reference.given)}
            stored["data"][catalog.name] = about | {"data": run_folder.describe_data(reference, catalog)}
        # Runs that were planned alike may have stored different settings, and then train apart.
        runs = own_design.runs(spec, catalog.outline, out)
        for folder, planned in runs.items():
            runs[folder] = run_folder.reconcile(planned, catalog, folder)
            run_folder.set_aside_damaged_result(folder)
        jobs = shared_trainings(runs, keep_models, catalog.fingerprint)
        check_jobs(jobs)
        work.append((catalog, jobs))

    for catalog, jobs in work:
        prepare(catalog, [job.plan for job in jobs if not job.is_finished], launcher)
    methods = list(dict.fromkeys([*map(str, design.methods), *stored["methods"]]))
    write_document(out / COMPARISON, {"methods": methods, "data": stored["data"]})
    for spec, catalog in data:
        store_listing(out, spec, catalog)
    for catalog, jobs in work:
        for folder, plan in (run for job in jobs for run in job.runs.items()):
            run_folder.claim(plan, catalog, folder)
    return finish_jobs([job for _, jobs in work for job in jobs], out, launcher)


def require_own_comparison(out: Path) -> None:
    require_own_folder(out, COMPARISON, ComparisonDocument)
    require_replaceable(out / REPORT)
