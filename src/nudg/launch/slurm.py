"""Slurm job arrays, through submitit. A job that is pre-empted or out of time saves, and is requeued."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nudg.base.errors import Interrupted, RunError, UsageError, first_line, import_extra
from nudg.base.files import read_document, write_document
from nudg.base.machine import keep_freed_memory
from nudg.base.progress import log
from nudg.base.signals import deferred_stops
from nudg.launch.jobs import Job
from nudg.runs.file_names import FAILURE

# Slurm's default MaxArraySize allows this many tasks.
_ARRAY_SIZE = 1000
_MINUTES, _WARNING_SECONDS, _MOST_REQUEUES = 240, 120, 100
_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 1.0, 30.0
_SILENT_POLLS = 10


@dataclass(frozen=True)
class _Task:
    job: Job

    def __call__(self) -> None:
        keep_freed_memory()
        try:
            self.job()
        except Interrupted as stop:
            # The run has saved. After a SIGTERM, Slurm itself requeues or cancels. After the warning that
            # time is nearly up, submitit's handler, which is now back in place, must do it.
            if stop.signal_number == signal.SIGUSR2:
                signal.raise_signal(signal.SIGUSR2)
            raise SystemExit(128 + stop.signal_number) from None

    def checkpoint(self) -> Any:
        return _submitit().helpers.DelayedSubmission(self)


def require_slurm() -> None:
    _submitit()
    if not shutil.which("sbatch"):
        raise UsageError(
            "--launcher slurm needs Slurm's sbatch, which is not on the PATH. Use --launcher local."
        )


def wait_for_earlier_arrays(folder: Path) -> None:
    """A command that was stopped leaves its jobs in the queue, and they must not be submitted twice."""
    if (folder / "arrays.json").exists() and shutil.which("squeue"):
        earlier = read_document(folder / "arrays.json")
        for count, _ in enumerate(_polls(earlier["arrays"], earlier["clusters"])):
            if count == 0:
                log.info("Waiting for the Slurm jobs of the earlier command.")


def run_on_slurm(
    jobs: Sequence[Job], folder: Path, workers: int | None, options: Mapping[str, Any]
) -> Iterator[Job]:
    """Yield each job as it ends. `options` are sbatch's, such as `partition`, `gres` or `time`."""
    submitit = _submitit()
    executor = submitit.SlurmExecutor(folder, max_num_timeout=_MOST_REQUEUES)
    sbatch = {"requeue": True} | {
        name.lstrip("-").replace("-", "_"): value for name, value in options.items()
    }
    settings, has_gpu = jobs[0].plan.settings, any("gres" in name or "gpus" in name for name in sbatch)
    if settings.device.startswith("cuda") and not has_gpu:
        sbatch["gpus_per_node"] = 1
    elif settings.device == "auto" and not has_gpu:
        log.warning(
            "The jobs ask Slurm for no GPU. Add --slurm gres=gpu:1, or --device cpu if you mean that."
        )
    executor.update_parameters(
        job_name="nudg",
        time=_MINUTES,
        signal_delay_s=_WARNING_SECONDS,
        array_parallelism=workers or _ARRAY_SIZE,
        additional_parameters=sbatch,
        # Datasets, networks and methods may be defined in modules beside the user's script.
        setup=[f"export PYTHONPATH={shlex.quote(os.pathsep.join(map(os.path.abspath, sys.path)))}"],
    )

    # sbatch lets its variables beat the options in a script.
    named = [*map(os.environ.get, ("SBATCH_CLUSTERS", "SLURM_CLUSTERS")), sbatch.get("clusters")]
    clusters = str(next(filter(None, named), sbatch.get("cluster", "")))
    arrays: list[str] = []
    waiting: dict[str, Job] = {}
    for start in range(0, len(jobs), _ARRAY_SIZE):
        part = jobs[start : start + _ARRAY_SIZE]
        for run_folder in (run_folder for job in part for run_folder in job.runs):
            (run_folder / FAILURE).unlink(missing_ok=True)
        if arrays and workers and workers < len(jobs):  # Slurm caps each array alone, so they take turns.
            executor.update_parameters(
                additional_parameters=sbatch | {"dependency": f"afterany:{arrays[-1]}"}
            )
        try:
            tasks = executor.submit_array([_Task(job) for job in part])
        except submitit.core.utils.FailedJobError as error:
            raise UsageError(
                f"Slurm refused the jobs: {first_line(error)} Check the --slurm options."
            ) from error
        waiting.update(zip((task.job_id for task in tasks), part, strict=True))
        arrays.append(tasks[0].job_id.partition("_")[0])
        write_document(folder / "arrays.json", {"arrays": arrays, "clusters": clusters})
    log.info("Submitted Slurm array %s. Its logs are in %s.", ", ".join(arrays), folder)

    for _ in _polls(arrays, clusters):
        for task_id in [task_id for task_id, job in waiting.items() if job.is_finished or job.failure()]:
            yield waiting.pop(task_id)
    for task_id, job in waiting.items():
        if not job.failure():
            job.record_failure(f"Slurm job {task_id} ended without a result. See its logs in {folder}.")
        yield job


def _polls(arrays: Sequence[str], clusters: str | None) -> Iterator[None]:
    """Yield now and then while any of these arrays is queued. It asks squeue: sacct needs accounting."""
    pause, unanswered = _FIRST_POLL_SECONDS, 0
    # A job that squeue leaves out would pass for ended: one in a hidden partition, on another cluster, or
    # outside the filters that the user's variables set.
    where = [f"--clusters={clusters}"] if clusters else []
    command = ["squeue", "--all", *where, "--noheader", f"--user={os.getuid()}", "--format=%F"]
    unfiltered = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    if clusters is not None:  # If they are not known, the variable may still name them.
        unfiltered.pop("SLURM_CLUSTERS", None)
    with deferred_stops() as stops:
        while not stops:
            answer = subprocess.run(command, capture_output=True, text=True, check=False, env=unfiltered)
            unanswered = unanswered + 1 if answer.returncode else 0
            if unanswered >= _SILENT_POLLS:
                raise RunError(
                    f"Slurm does not answer: {answer.stderr.strip()} Repeat the command to go on waiting."
                )
            if not answer.returncode and not set(answer.stdout.split()) & set(arrays):
                return
            yield
            until = time.monotonic() + pause
            while time.monotonic() < until and not stops:
                time.sleep(0.2)
            pause = min(_LONGEST_POLL_SECONDS, pause * 1.1)
    cancel = shlex.join(["scancel", *where, *arrays])
    raise Interrupted(
        stops[0], f"The jobs go on in Slurm. Repeat the command to wait for them, or run: {cancel}"
    )


def _submitit() -> Any:
    return import_extra("submitit", "slurm", "Running on Slurm")
