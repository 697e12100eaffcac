"""The local queue: a worker for each GPU, or for each share of the cores."""

import os
import pickle
import queue
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress

import psutil
import torch

from nudg.base.device import choose_compute
from nudg.base.errors import Interrupted
from nudg.base.machine import core_count
from nudg.studies.jobs import Job
from nudg.training.settings import RunSettings
from nudg.training.signals import deferred_stops

# Large images keep about this many cores busy. More jobs than that allows would only cost memory.
_CORES_FOR_A_LARGE_JOB = 8
_SMALL_IMAGES = 64
_BYTES_FOR_A_JOB = 2 * 10**9


def worker_environments(settings: RunSettings, workers: int | None) -> list[dict[str, str]]:
    """What confines each worker to its share. It does not depend on how many jobs are left, since the
    number of threads changes the rounding, and a repeated command must give the same table."""
    device, cores = choose_compute(settings.device).device, core_count()
    gpus = []
    if device.type == "cuda" and ":" not in settings.device:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        gpus = visible.split(",") if visible else [str(index) for index in range(torch.cuda.device_count())]
    is_small = settings.tune == "adapter" or settings.image_size <= _SMALL_IMAGES
    room = psutil.virtual_memory().total // _BYTES_FOR_A_JOB
    on_cpu = max(1, min(room, cores if is_small else cores // _CORES_FOR_A_LARGE_JOB))
    count = workers or (on_cpu if device.type == "cpu" else max(1, len(gpus)))
    threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(max(1, cores // count)))
    return [
        threads | ({"CUDA_VISIBLE_DEVICES": gpus[index % len(gpus)]} if gpus else {})
        for index in range(count)
    ]


class _Worker:
    """A process, kept between jobs since torch takes seconds to import, and replaced after a failure."""

    def __init__(self, environment: dict[str, str]) -> None:
        self._environment = environment
        self._process: subprocess.Popen[bytes] | None = None
        self.is_stopped = False

    def run(self, job: Job) -> None:
        if self._process is None:
            command = [sys.executable, "-P", "-m", "nudg.studies.worker", str(os.getpid())]
            pipe = subprocess.PIPE
            self._process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, env=os.environ | self._environment
            )
        process = self._process
        assert process.stdin is not None
        assert process.stdout is not None
        with suppress(BrokenPipeError):
            process.stdin.write(pickle.dumps(job))
            process.stdin.flush()
        if self.is_stopped:
            process.terminate()
        if not process.stdout.readline() and not self.is_stopped:
            hint = " The system may have run out of memory: lower --workers or --batch-size." * (
                process.wait() == -9
            )
            job.record_failure(f"Its process died with status {process.returncode}.{hint}")
        if not job.is_finished:  # A device error can leave the process unusable.
            self.close()

    def stop(self) -> None:
        self.is_stopped = True
        if process := self._process:
            process.terminate()

    def close(self) -> None:
        if process := self._process:
            process.communicate()
            self._process = None


def run_locally(jobs: Sequence[Job], workers: int | None) -> Iterator[Job]:
    """Yield each job as it ends. With no workers, the jobs run in this process, which suits a debugger."""
    plan = jobs[0].plan
    # Starting a worker takes as long as one adapter's training, and only a plugin needs fencing off.
    is_brief = len(jobs) == 1 and plan.settings.tune == "adapter" and not plan.plugins
    if workers == 0 or (workers is None and is_brief):
        for job in jobs:
            job()
            yield job
        return

    everyone = [_Worker(environment) for environment in worker_environments(plan.settings, workers)]
    idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
    for worker in everyone:
        idle.put(worker)

    def run(job: Job) -> Job:
        worker = idle.get()
        try:
            if not worker.is_stopped:
                worker.run(job)
        finally:
            idle.put(worker)
        return job

    def stop_all() -> None:
        for worker in everyone:
            worker.stop()

    with deferred_stops(stop_all) as stops, ThreadPoolExecutor(len(everyone)) as threads:
        try:
            for future in as_completed([threads.submit(run, job) for job in jobs]):
                if not stops:
                    yield future.result()
        finally:
            stop_all()
            threads.shutdown()
            for worker in everyone:
                worker.close()
    if stops:
        raise Interrupted(stops[0], "Stopped, and saved the running jobs. Repeat the command to finish.")
