"""Prepare many trainings, and finish those that are missing."""

import dataclasses
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, cast

import cloudpickle

from nudg.base.deadline import check_deadline
from nudg.base.device import choose_compute, device_kind
from nudg.base.errors import RunError, UsageError, first_line, import_extra, unknown
from nudg.base.progress import log, task
from nudg.data.altered.view import SquareView
from nudg.data.catalog import Catalog
from nudg.data.listing import Rows
from nudg.inputs.class_vectors import class_vectors
from nudg.inputs.feature_inputs import BackboneFeatures
from nudg.inputs.opening import joined_views
from nudg.launch.jobs import Job
from nudg.launch.local import WorkerPool, run_locally
from nudg.launch.slurm import run_on_slurm
from nudg.launch.worker import Worker, explained
from nudg.planning.plan import Plan
from nudg.runs.callback import Callback, tell
from nudg.runs.file_names import METRICS, MODEL
from nudg.runs.run_folder import is_finished

Result = TypeVar("Result")


@dataclass(frozen=True)
class Launcher:
    """
    Attributes:
        workers: Jobs at a time; by default what the machine suits, or all that Slurm will run.
        slurm: Options for sbatch.
        callback: Is told of a job's evaluations when that ends, in this process, wherever the job ran.
        pool: Local workers that outlast a launch. Whoever gives it closes it.
    """

    kind: str = "local"
    workers: int | None = None
    slurm: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    callback: Callback | None = None
    pool: WorkerPool | None = None

    def __post_init__(self) -> None:
        if self.kind not in ("local", "slurm"):
            raise unknown("launcher", self.kind, ("local", "slurm"))

    def launch(self, jobs: Sequence[Job], out: Path) -> Iterator[Job]:
        if self.kind == "slurm" or self.workers != 0:
            require_portable(jobs[0].plan)
        if self.kind == "slurm":
            return run_on_slurm(jobs, out / "slurm", self.workers, self.slurm)
        return run_locally(jobs, self.workers, self.pool)

    def on_device(self, failure: str, function: Callable[..., Result], plan: Plan, *arguments: Any) -> Result:
        """Call a function of the plan. A process that has used a GPU holds some of its memory until it ends,
        so if workers will need that, another process makes the call."""
        if self.workers == 0 or device_kind(plan.settings.device) != "cuda":
            return function(plan, *arguments)
        require_portable(plan)
        worker = Worker({})
        future = worker.submit(function, plan, *arguments)
        try:
            while not future.done():  # On Windows, Ctrl-C cannot end a wait that has no limit.
                check_deadline()
                wait([future], timeout=0.1)
            return cast(Result, future.result())
        except BrokenExecutor as error:
            raise RunError(f"{failure}. {explained(error)}") from error
        finally:
            if not future.done():
                worker.stop()
            worker.close()


def require_portable(plan: Plan) -> None:
    try:
        with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
            cloudpickle.dump((plan.data, plan.plugins), nowhere)
    except Exception as error:  # Each object that cannot be pickled says so in its own way.
        raise UsageError(
            f"Your Datasets, network or method cannot be sent to another process ({first_line(error)}). Open "
            "files and connections on first use, not in __init__, or run in this process with workers=0."
        ) from error


def prepare(catalog: Catalog, plans: Sequence[Plan], launcher: Launcher) -> None:
    """Meet the faults of the splits and backbones here, once, and fill the caches that every job needs.

    This also fetches the weights for cluster nodes without a network, but computes nothing for them.
    """
    is_local = launcher.kind == "local"
    if any(plan.settings.tensorboard for plan in plans):
        import_extra("tensorboard", "tensorboard", "Logging to TensorBoard")
    for plan in {(plan.settings.backbone, plan.settings.head_start): plan for plan in plans}.values():
        if plan.settings.head_start != "random":
            class_vectors(catalog, plan.settings, catalog.classes if is_local else catalog.classes[:1])
    for plan in {(plan.targets, plan.sources, plan.protocol): plan for plan in plans}.values():
        plan.split(catalog)
    for first in {plan.inputs_key: plan for plan in plans}.values():
        alike = [plan for plan in plans if plan.inputs_key == first.inputs_key]
        if is_local and catalog.form.is_images and not first.tuning.trains_backbone:
            viewed = joined_views(catalog, alike)
            if device_kind(first.settings.device) == "cuda":
                log.info("Preparing the features on the GPU.")
            launcher.on_device("The features could not be computed", _fill, first, catalog, viewed)
        else:
            backbone = first.load_backbone()
            for plan in {each.method: each for each in alike}.values():
                plan.checked_backbone(backbone)


def _fill(plan: Plan, catalog: Catalog, viewed: Sequence[tuple[SquareView, Rows]]) -> None:
    compute = choose_compute(plan.settings.device, plan.settings.precision)
    features = BackboneFeatures(catalog, plan.settings, compute, plan.own_backbone)
    for view, rows in viewed:
        features.reader(rows, view)


def finish_jobs(jobs: Sequence[Job], out: Path, launcher: Launcher) -> list[str]:
    """Returns a line for each job that failed."""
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
                if launcher.callback:
                    _replay(job, launcher.callback)
            else:
                failures.append(f"{job}: {job.failure()}")
                log.warning("Failed: %s", failures[-1])
            advance(1)
    return failures


def _replay(job: Job, callback: Callback) -> None:
    for folder, plan in job.runs.items():
        for line in (folder / METRICS).read_bytes().splitlines():
            tell(callback, json.loads(line), plan, folder)
