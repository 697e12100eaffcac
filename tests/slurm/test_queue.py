"""Submitting and waiting, against scripts that stand in for sbatch and squeue."""

import os
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from nudg.base.errors import Interrupted
from nudg.launch import slurm

SBATCH = """
number = 100 + len(list(Path().glob("*.job")))
Path(f"{number}.job").write_text(Path(sys.argv[-1]).read_text())
cluster = os.environ.get("SBATCH_CLUSTERS") or option(Path(sys.argv[-1]).read_text(), "clusters")
Path(f"{number}.cluster").write_text(cluster or "")
print(f"Submitted batch job {number}" + (f" on cluster {cluster}" if cluster else ""))
"""
# The jobs end at the third look. Until then it hides them where the real one would.
SQUEUE = """
with open("looks", "a") as looks:
    looks.write(".")
if len(Path("looks").read_text()) >= 3:
    Path("ended").touch()
    sys.exit()
cluster = option(" ".join(sys.argv), "clusters") or os.environ.get("SLURM_CLUSTERS", "")
if cluster:
    print("CLUSTER:", cluster)
for job in Path().glob("*.job"):
    partition = option(job.read_text(), "partition")
    if (
        (partition != "hidden" or "--all" in sys.argv)
        and os.environ.get("SQUEUE_PARTITION", partition) == partition
        and job.with_suffix(".cluster").read_text() == cluster
    ):
        print(job.stem)
"""
PREAMBLE = f"""#!{sys.executable}
import os, re, sys
from pathlib import Path

def option(text, name):
    return "".join(re.findall(rf"--{{name}}=(\\S+)", text))
"""


class Job:
    plan = SimpleNamespace(settings=SimpleNamespace(device="cpu"))
    runs = ()

    @property
    def is_finished(self):
        return Path("ended").exists()

    def failure(self):
        return None

    def record_failure(self, message):
        assert self.is_finished, "A job that is still queued was taken for dead."


@pytest.fixture(autouse=True)
def _fake_slurm(tmp_path, monkeypatch):
    for name, body in {"sbatch": SBATCH, "squeue": SQUEUE, "srun": ""}.items():
        Path(name).write_text(PREAMBLE + body)
        Path(name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(slurm, "_FIRST_POLL_SECONDS", 0)


def run(count=2, workers=None, **options):
    return list(slurm.run_on_slurm([Job() for _ in range(count)], Path("slurm"), workers, options))


@pytest.mark.parametrize(
    ("options", "variables"),
    [
        ({"partition": "hidden"}, {}),
        ({"clusters": "far"}, {}),
        ({}, {"SBATCH_CLUSTERS": "far"}),
        ({"partition": "gpu"}, {"SQUEUE_PARTITION": "debug"}),
    ],
)
def test_jobs_that_squeue_would_hide_are_waited_for(monkeypatch, options, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert len(run(**options)) == 2
    assert Path("looks").read_text() == "..."

    Path("looks").unlink()
    monkeypatch.setenv("SLURM_CLUSTERS", "another")
    slurm.wait_for_earlier_arrays(Path("slurm"))
    assert Path("looks").read_text() == "..."


def test_arrays_stored_without_their_cluster_are_waited_for():
    run()
    Path("looks").unlink()
    Path("slurm/arrays.json").write_text('{"format_version": 1, "arrays": ["100"]}')
    slurm.wait_for_earlier_arrays(Path("slurm"))
    assert Path("looks").read_text() == "..."


def test_the_way_to_cancel_names_the_cluster(monkeypatch):
    monkeypatch.setattr(Job, "failure", lambda self: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(Interrupted, match="scancel --clusters=far 100"):
        run(clusters="far")


@pytest.mark.parametrize(
    ("workers", "expected"),
    [
        (2, [("0-2%2", "afterok:7"), ("0-2%2", "afterany:100"), ("0-1%2", "afterany:101")]),
        (None, [("0-2%3", "afterok:7"), ("0-2%3", "afterok:7"), ("0-1%2", "afterok:7")]),
    ],
)
def test_the_cap_on_workers_holds_over_all_the_arrays(monkeypatch, workers, expected):
    monkeypatch.setattr(slurm, "_ARRAY_SIZE", 3)
    assert len(run(8, workers, dependency="afterok:7")) == 8
    for script, (array, dependency) in zip(sorted(Path().glob("*.job")), expected, strict=True):
        assert f"--array={array}\n" in script.read_text()
        assert f"--dependency={dependency}\n" in script.read_text()
