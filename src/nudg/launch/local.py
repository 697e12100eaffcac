"""The local queue: workers that share out the GPUs, or the cores."""

import itertools
import json
import os
import re
import warnings
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing, nullcontext

import psutil
import torch

from nudg.base.deadline import check_deadline
from nudg.base.device import device_kind
from nudg.base.errors import Interrupted
from nudg.base.machine import core_count, release_freed_memory
from nudg.base.signals import deferred_stops
from nudg.data.form import IMAGES, Form
from nudg.launch.jobs import Job
from nudg.launch.worker import Worker, explained
from nudg.models.tuning.tuning import find_tuning
from nudg.settings import RunSettings

# Large images keep about this many cores busy. More jobs than that allows would only cost memory.
_CORES_FOR_A_LARGE_JOB = 8
_SMALL_IMAGES = 64
_BYTES_FOR_A_JOB = 2 * 10**9
# An adapter's kernels are too small to fill a GPU, but each process takes some of its memory.
_ADAPTERS_ON_A_GPU = 4


def visible_gpus() -> list[str]:
    """A name for each GPU that CUDA shows this process. The first entry that names none ends the list."""
    count = torch.cuda.device_count()
    listed = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count))))
    entries = (re.match(r"\s*\+?(\d+|(GPU|MIG)-\S+)", entry) for entry in listed.split(","))
    names = [entry[1] for entry in itertools.takewhile(bool, entries) if entry]
    # CUDA counts one MIG instance however many are listed, but each worker can have its own.
    return names if count and all(name.startswith("MIG-") for name in names) else names[:count]


def worker_environments(
    settings: RunSettings, workers: int | None, form: Form = IMAGES
) -> list[dict[str, str]]:
    """What confines each worker to its share. It does not depend on how many jobs are left, since the
    number of threads changes the rounding, and a repeated command must give the same table."""
    kind, cores, is_light = device_kind(settings.device), core_count(), find_tuning(settings.tune).is_light
    gpus = visible_gpus() if kind == "cuda" and ":" not in settings.device else []
    shares = [{"CUDA_VISIBLE_DEVICES": gpu} for gpu in gpus] or [{}]
    room = psutil.virtual_memory().total // _BYTES_FOR_A_JOB
    if kind == "cpu":
        is_small = is_light or form.size(settings.image_size) <= _SMALL_IMAGES**2
        wanted = cores if is_small else cores // _CORES_FOR_A_LARGE_JOB
    else:
        wanted = len(shares) * (_ADAPTERS_ON_A_GPU if is_light and kind == "cuda" else 1)
    count = workers or max(len(shares), min(wanted, cores, room))
    threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(max(1, cores // count)))
    return [threads | shares[index % len(shares)] for index in range(count)]


class WorkerPool:
    """Workers that are kept from one list of jobs to the next, since each takes seconds to start."""

    def __init__(self) -> None:
        self._environments: list[dict[str, str]] = []
        self._workers: list[Worker] = []

    def under(self, environments: list[dict[str, str]]) -> list[Worker]:
        if environments != self._environments:
            self.close()
            self._environments, self._workers = environments, [*map(Worker, environments)]
        return self._workers

    def close(self) -> None:
        with ThreadPoolExecutor(len(self._workers) or 1) as threads:
            threads.map(Worker.close, self._workers)


def run_locally(jobs: Sequence[Job], workers: int | None, kept: WorkerPool | None = None) -> Iterator[Job]:
    """Yield each job as it ends. With no workers, the jobs run in this process, which suits a debugger."""
    plan = jobs[0].plan
    # Starting a worker takes as long as one adapter's training, and only a plugin needs fencing off.
    is_brief = len(jobs) == 1 and plan.tuning.is_light and not plan.plugins.files
    if workers == 0 or (workers is None and is_brief):
        for job in jobs:
            job()
            yield job
        return
    # An adapter wants a core and a tuned backbone wants them all, so each kind takes its turn.
    kinds: dict[str, list[Job]] = defaultdict(list)
    for job in jobs:
        kinds[json.dumps(worker_environments(job.plan.settings, workers, job.plan.outline.form))].append(job)
    release_freed_memory()
    with nullcontext(kept) if kept else closing(WorkerPool()) as pool:
        for environments, alike in kinds.items():
            yield from _share_out(alike, pool, json.loads(environments))


def _share_out(jobs: Sequence[Job], pool: WorkerPool, environments: list[dict[str, str]]) -> Iterator[Job]:
    idle, waiting = deque(pool.under(environments)), deque(jobs)
    running: dict[Future[None], tuple[Worker, Job]] = {}
    with deferred_stops() as stops, warnings.catch_warnings():
        # loky renews a process whose memory has grown, which is no news after a larger job.
        warnings.filterwarnings("ignore", "A worker .* while some jobs were given")
        try:
            while (waiting or running) and not stops:
                check_deadline()
                while idle and waiting:
                    worker, job = idle.popleft(), waiting.popleft()
                    running[worker.submit(job)] = worker, job
                for future in wait(running, timeout=0.1, return_when=FIRST_COMPLETED).done:
                    worker, job = running.pop(future)
                    if (error := future.exception()) and not stops:
                        job.record_failure(explained(error))
                    if not job.is_finished:  # A device error can leave the process unusable.
                        worker.close()
                    idle.append(worker)
                    if not stops:
                        yield job
        finally:
            for worker, _ in running.values():
                worker.stop()
            if running:
                pool.close()
    if stops:
        raise Interrupted(stops[0], "Stopped, and saved the running jobs. Repeat the command to finish.")
