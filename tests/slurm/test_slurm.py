import json
import re
import subprocess
from pathlib import Path

import pytest
from samples import PROJECT, cli_json, flags, refusal, start, wait_until
from signals import BRIEF, Damped, make_network, waves

import nudg

pytestmark = pytest.mark.slurm

SLURM = ["--launcher", "slurm", "--out", "slurm"]
LOCAL = ["--workers", 0, "--out", "local"]


def one_job(photos, steps):
    return [
        "compare",
        photos,
        "--methods",
        "erm-nu",
        "--target",
        "lab",
        "--trials",
        1,
        *flags(tune="adapter", lr=1e-6, steps=steps, eval_every=100),
    ]


def is_training():
    return any(Path("slurm").glob("runs/*/metrics.jsonl"))


def queued():
    return subprocess.run(
        ["squeue", "--noheader", "--format", "%A"], capture_output=True, text=True, check=True
    ).stdout.split()


def test_an_array_with_a_plugin_gives_the_local_table(photos):
    plugin = ["--plugin", PROJECT / "examples/spectral_decoupling.py", "--methods", "sd-nu,swad-sd-nu"]
    command = ["compare", photos, *plugin, "--trials", 1, *flags(tune="adapter", lr=3e-5)]
    assert cli_json(*command, *SLURM)["rows"] == cli_json(*command, *LOCAL)["rows"]
    assert len(list(Path("slurm/slurm").glob("*_log.out"))) == 3


def test_datasets_a_network_and_a_method_from_a_neighbouring_module_reach_the_nodes():
    options = {"backbone": make_network, "methods": Damped, "target": "c", "trials": 1, **BRIEF}
    on_slurm = nudg.compare(waves(2), launcher="slurm", out="slurm", **options)
    assert not on_slurm.failed
    assert on_slurm.rows == nudg.compare(waves(2), workers=0, out="local", **options).rows


@pytest.mark.parametrize(
    "preempt", [["scontrol", "requeue"], ["scancel", "--signal", "USR2"]], ids=["by Slurm", "out of time"]
)
def test_a_preempted_job_is_requeued_and_resumes(photos, preempt):
    command = one_job(photos, 1501)
    with start(*command, *SLURM, "--json") as process:
        wait_until(is_training, process)
        subprocess.run([*preempt, *queued()], check=True)
        output, errors = process.communicate()
    assert process.returncode == 0, errors
    assert "Resuming from step" in next(Path("slurm").glob("runs/*/log.txt")).read_text()
    assert json.loads(output)["rows"] == cli_json(*command, *LOCAL)["rows"]


def test_a_repeated_command_waits_for_its_jobs_and_submits_none_twice(photos):
    command = one_job(photos, 1501)
    with start(*command, *SLURM) as process:
        wait_until(is_training, process)
        process.kill()
    assert cli_json(*command, *SLURM)["unfinished"] == []
    assert len(list(Path("slurm/slurm").glob("*_log.out"))) == 1


def test_a_cancelled_job_is_a_failure(photos):
    with start(*one_job(photos, 100_001), *SLURM) as process:
        wait_until(is_training, process)
        subprocess.run(["scancel", *queued()], check=True)
        _, errors = process.communicate()
    assert process.returncode == 1
    assert "ended without a result" in errors


def test_a_wrong_option_is_slurms_own_message(photos):
    assert "partition" in refusal(*one_job(photos, 5), *SLURM, "--slurm", "partition=absent")


def test_arrays_take_turns_and_are_seen_through_the_users_filters(photos, monkeypatch):
    monkeypatch.setattr("nudg.launch.slurm._ARRAY_SIZE", 2)
    monkeypatch.setenv("SQUEUE_NAMES", "another")
    command = ["compare", photos, "--methods", "erm", "--trials", 1, *flags(tune="adapter")]
    assert cli_json(*command, *SLURM, "--workers", 1)["unfinished"] == []
    # Slurm numbers the jobs as they were submitted.
    logs = [*Path("slurm/slurm").glob("*_log.out")]
    logs.sort(key=lambda log: [*map(int, re.findall(r"\d+", log.name))])
    began = [re.search(r"INFO \((.+?)\) - Starting", log.read_text())[1] for log in logs]
    ended = [re.search(r"INFO \((.+?)\) - Job completed", log.read_text())[1] for log in logs]
    assert began[0] < ended[0] < began[1] < ended[1] < began[2]
