"""The local queue, with jobs that stand in for trainings. test_compare.py gives it real ones."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch
from samples import TINY, catalog_of, wait_until
from torchvision.datasets import ImageFolder

from nudg.base.deadline import OutOfTime, until
from nudg.base.errors import UsageError
from nudg.data.loading import DataSpec
from nudg.launch import launcher, local
from nudg.planning.planner import plan_run
from nudg.settings import RunSettings

SCRIPT = """
import os, pathlib, signal, threading, time, types
from nudg.data.outline import Outline
from nudg.launch.local import run_locally
from nudg.settings import RunSettings
from nudg.base.signals import deferred_stops

class Job:
    plan = types.SimpleNamespace(settings=RunSettings(device="cpu"), outline=Outline("photos", None, (), ()))
    is_finished = property(lambda self: pathlib.Path(self.name + ".done").exists())

    def __init__(self, name, work):
        self.name, self.work = name, work

    def __call__(self):
        pathlib.Path(self.name + ".pid").write_text(str(os.getpid()))
        if (answer := self.work()) is not None:
            pathlib.Path(self.name + ".done").write_text(str(answer))

    def record_failure(self, message):
        pathlib.Path(self.name + ".failure").write_text(message)

def run(workers, **works):
    for job in run_locally([Job(*each) for each in works.items()], workers):
        print(job.name)
"""

MIXED = """
import torch

class Squares(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return index**2

def load():
    print("chatter"), os.write(1, b"more chatter")
    return int(sum(torch.utils.data.DataLoader(Squares(), num_workers=1)))

lock = threading.Lock()
pathlib.Path("pickle.py").write_text("raise SystemExit(3)")
run(
    1,
    killed=lambda: signal.raise_signal(signal.SIGKILL),
    unsendable=lambda: lock,
    first=int,
    failed=lambda: None,
    loader=load,
)
"""

ENDLESS = """
def train():
    with deferred_stops() as stops:
        pathlib.Path(f"{os.getpid()}.began").touch()
        while not stops or pathlib.Path("deaf").exists():
            time.sleep(0.01)
        time.sleep(0.3)
    return "saved"

run(2, first=train, second=train, third=train)
"""

KINDS = """
import nudg.launch.local, psutil
nudg.launch.local.core_count = lambda: 2

def surroundings():
    pids = {int(path.read_text()) for path in pathlib.Path().glob("*.pid")}
    return os.environ["OMP_NUM_THREADS"], sum(map(psutil.pid_exists, pids))

jobs = [Job(name, surroundings) for name in ("adapter 1", "last 1", "adapter 2")]
for job in jobs:
    settings = RunSettings(device="cpu", tune=job.name.split()[0])
    job.plan = types.SimpleNamespace(settings=settings, outline=Job.plan.outline)
list(run_locally(jobs, None))
"""


def start_script(body):
    Path("scripts").mkdir()
    Path("scripts/script.py").write_text(SCRIPT + body)
    pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([sys.executable, "scripts/script.py"], **pipes, text=True, start_new_session=True)


def written(suffix):
    return {path.stem: path.read_text() for path in Path().glob(f"*.{suffix}")}


@pytest.mark.skipif(
    multiprocessing.get_all_start_methods()[0] != "fork",
    reason="only a fork hands a script's class to a DataLoader",
)
def test_a_scripts_jobs_fail_alone_and_may_load_data_in_processes():
    with start_script(MIXED) as process:
        output, errors = process.communicate()
    assert output.split() == ["killed", "unsendable", "first", "failed", "loader"], errors
    assert "more chatter" in errors
    assert written("done") == {"first": "0", "loader": "14"}
    failures, processes = written("failure"), written("pid")
    assert "status -9. The system may have run out of memory" in failures["killed"]
    assert "cannot pickle '_thread.lock'" in failures["unsendable"]
    assert processes["killed"] != processes["first"] == processes["failed"] != processes["loader"]


def test_a_large_job_among_adapters_gets_every_core_and_their_memory():
    with start_script(KINDS) as process:
        _, errors = process.communicate()
    done = written("done")
    assert done.get("last 1") == "('2', 1)", errors
    assert [done[name][:4] for name in ("adapter 1", "adapter 2")] == ["('1'"] * 2


@pytest.mark.parametrize("stop", ["Ctrl-C", "SIGTERM", "SIGKILL"])
def test_a_stop_reaches_every_running_job_and_starts_no_other(stop):
    with start_script(ENDLESS) as process:
        wait_until(lambda: len(written("began")) == 2, process)
        workers = [psutil.Process(int(number)) for number in written("began")]
        if stop == "SIGKILL":
            Path("deaf").touch()
        if stop == "Ctrl-C":
            os.killpg(process.pid, signal.SIGINT)  # As a terminal does.
        else:
            process.send_signal(getattr(signal, stop))
        _, errors = process.communicate()  # The pipes close only once the workers have gone too.
    assert written("pid").keys() == {"first", "second"}
    assert written("failure") == {}
    if stop != "SIGKILL":
        assert written("done") == {"first": "saved", "second": "saved"}
        assert "saved the running jobs" in errors
        assert not any(worker.is_running() for worker in workers)


@pytest.fixture
def machine(monkeypatch):
    """Pretend to have 16 cores and some GPUs, of which CUDA counts `count`."""

    def pretend(count, listed=None):
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        if listed is not None:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", listed)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: count > 0)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
        monkeypatch.setattr(torch.cuda, "_lazy_init", lambda: pytest.fail("The parent took hold of a GPU."))
        monkeypatch.setattr("nudg.base.device._cuda_fault", lambda: None)
        monkeypatch.setattr(local, "core_count", lambda: 16)
        monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=64e9))

    return pretend


def gpus_of_workers(workers=None, **settings):
    environments = local.worker_environments(RunSettings(**settings), workers)
    return [environment.get("CUDA_VISIBLE_DEVICES") for environment in environments]


@pytest.mark.parametrize(
    ("listed", "count", "expected"),
    [
        (None, 3, ["0", "1", "2"]),
        ("3,1", 2, ["3", "1"]),
        (" 2, 0 ,", 2, ["2", "0"]),
        ("0,2,-1,1", 2, ["0", "2"]),
        ("1,,0", 1, ["1"]),
        ("1,none,0", 1, ["1"]),
        ("1,99,0", 1, ["1"]),
        ("GPU-8932f937,GPU-c4a1-77,-1", 2, ["GPU-8932f937", "GPU-c4a1-77"]),
        ("MIG-1b2c,MIG-GPU-8932/1/0", 1, ["MIG-1b2c", "MIG-GPU-8932/1/0"]),
        ("", 0, [None, None]),
        ("-1", 0, [None, None]),
    ],
)
def test_each_visible_gpu_has_a_worker(machine, listed, count, expected):
    machine(count, listed)
    assert gpus_of_workers() == expected


def test_adapters_share_a_gpu(machine):
    machine(2)
    assert gpus_of_workers(tune="adapter") == ["0", "1"] * 4
    assert gpus_of_workers(3, tune="adapter") == ["0", "1", "0"]
    assert gpus_of_workers(tune="adapter", device="cuda:1") == [None] * 4
    assert gpus_of_workers(device="cuda:1") == [None]
    machine(8)
    assert len(gpus_of_workers(tune="adapter")) == 16


@pytest.fixture
def as_if_on_cuda(monkeypatch):
    """The launcher thinks so, and whatever it calls runs on the CPU."""
    monkeypatch.setattr(launcher, "device_kind", lambda name: "cuda")


def prepared(data, cache, workers=None, **settings):
    catalog = catalog_of(data)
    plan = plan_run(DataSpec.of(data), catalog.outline, "erm", TINY | {"tune": "adapter"} | settings)
    launcher.prepare(catalog, [plan], launcher.Launcher(workers=workers))
    return set(cache.rglob("features-*"))


@pytest.mark.usefixtures("as_if_on_cuda")
@pytest.mark.parametrize("as_datasets", [False, True])
def test_a_gpus_features_are_computed_in_another_process(photos, cold_cache, monkeypatch, as_datasets):
    data = {folder.name: ImageFolder(folder) for folder in photos.iterdir()} if as_datasets else photos
    with monkeypatch.context() as patch:
        patch.setattr(launcher, "choose_compute", None)
        apart = prepared(data, cold_cache, precision="bfloat16")
    assert prepared(data, cold_cache, 0, precision="bfloat16") == apart
    assert prepared(data, cold_cache, 0, precision="float32") > apart


@pytest.mark.usefixtures("as_if_on_cuda")
def test_a_mistake_in_that_process_is_reported_as_one(photos, cold_cache):
    with pytest.raises(UsageError, match="cuda:99"):
        prepared(photos, cold_cache, device="cuda:99")


@pytest.mark.usefixtures("as_if_on_cuda")
def test_data_that_cannot_leave_this_process_reaches_a_gpu_without_workers(photos, cold_cache):
    data = {folder.name: ImageFolder(folder) for folder in photos.iterdir()}
    data["lab"].lock = threading.Lock()
    with pytest.raises(UsageError, match="workers=0"):
        prepared(data, cold_cache)
    assert prepared(data, cold_cache, 0)


@pytest.mark.usefixtures("as_if_on_cuda")
def test_a_deadline_stops_the_work_on_a_gpu(photos):
    plan = plan_run(DataSpec.of(photos), catalog_of(photos).outline, "erm", TINY)
    with pytest.raises(OutOfTime), until(time.monotonic() + 1):
        launcher.Launcher().on_device("It failed", lambda _: time.sleep(60), plan)
