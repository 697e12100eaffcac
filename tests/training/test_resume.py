import json
import math
import resource
import shutil
import signal
from pathlib import Path
from unittest import mock

import pytest
from samples import (
    TINY,
    assert_same_weights,
    cli,
    cli_json,
    flags,
    read_json,
    read_lines,
    refusal,
    start,
    stopped_at,
    wait_until,
)

import nudg
from nudg.base.errors import RunError
from nudg.base.files import sole_writer
from nudg.methods.erm import ERM
from nudg.models.tuning.all_weights import AllWeights
from nudg.runs import checkpoint


def evaluations(run):
    return [{**record, "step_time": None} for record in read_lines(Path(run, "metrics.jsonl"))]


def test_sigkill_at_any_moment_ends_as_an_unbroken_run(photos):
    settings = flags(steps=121, dropout=0.2, augment="full", swad_tolerance_ratio=5)
    command = ["train", photos, "--target", "yard", *settings, "--checkpoint-every", 0, "--out", "killed"]
    metrics = Path("killed/metrics.jsonl")
    for moment in (
        lambda: metrics.exists() and len(read_lines(metrics)) > 5,
        lambda: len(read_lines(metrics)) > 15 and any(Path("killed/checkpoint").glob(".*.partial")),
    ):
        with start(*command) as process:
            wait_until(moment, process)
            process.kill()
    assert 50 < cli_json(*command)["resumed_from_step"] < 121
    cli("train", photos, "--target", "yard", *settings, "--out", "unbroken")
    assert_same_weights("killed", "unbroken")
    assert evaluations("killed") == evaluations("unbroken")
    assert not Path("killed/checkpoint").exists()


@pytest.mark.parametrize(
    ("number", "settings"),
    [
        (signal.SIGINT, {"method": "sma-nu", "sma_start": 5}),
        (signal.SIGTERM, {"tune": "adapter"}),
        (signal.SIGTERM, {"method": "erm", "protocol": "domainbed", "warm_start_steps": 12}),
        (signal.SIGTERM, {"optimizer": "sgd", "sampling": "passes"}),
    ],
)
def test_a_stop_signal_saves_first(photos, number, settings):
    with stopped_at(9, number):
        nudg.train(photos, out="stopped", **TINY | settings)
    assert nudg.train(photos, out="stopped", **TINY | settings).resumed_from_step == 10
    nudg.train(photos, out="unbroken", **TINY | settings)
    assert_same_weights("stopped", "unbroken")
    assert evaluations("stopped") == evaluations("unbroken")


def test_a_full_disk_leaves_the_earlier_checkpoint_whole(photos):
    with stopped_at(9):
        nudg.train(photos, out="run", **TINY)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(RunError, match=r"File too large\. Any earlier checkpoint is whole"):
            nudg.train(photos, out="run", checkpoint_every=0, **TINY)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert nudg.train(photos, out="run", **TINY).resumed_from_step == 10
    nudg.train(photos, out="unbroken", **TINY)
    assert_same_weights("run", "unbroken")


def test_a_finished_swad_segment_is_written_once(photos):
    with mock.patch.object(checkpoint, "_write", wraps=checkpoint._write) as write:
        nudg.train(photos, checkpoint_every=0, **TINY)
    segments = [call.args[0].name for call in write.call_args_list if "segment" in call.args[0].name]
    assert segments == [f"segment-{index}.pt" for index in range(5)]


def test_a_loss_that_is_not_finite_names_its_step_and_keeps_the_checkpoint(photos):
    loss = ERM.loss
    with mock.patch.object(
        ERM,
        "loss",
        lambda self, features, batch: loss(self, features, batch) * (math.nan if batch.step == 7 else 1),
    ):
        message = cli("train", photos, *flags(), "--checkpoint-every", 0, "--out", "run", status=1).stderr
    assert "not finite at step 7" in message
    assert cli_json("train", photos, *flags(), "--out", "run")["resumed_from_step"] == 7


def test_a_folder_is_kept_for_its_own_run(photos):
    first = cli_json("train", photos, *flags(steps=5), "--out", "run")
    assert cli_json("train", photos, *flags(steps=5), "--out", "run") == first | {"resumed_from_step": 5}
    assert "lr was 0.003, and is now 0.01" in refusal(
        "train", photos, *flags(steps=5, lr=0.01), "--out", "run"
    )
    assert "targets was []" in refusal("train", photos, *flags(steps=5), "--target", "lab", "--out", "run")
    shutil.copytree(photos, "fewer", ignore=shutil.ignore_patterns("00.png"))
    assert "other data" in refusal("train", "fewer", *flags(steps=5), "--out", "run")
    assert "other files" in refusal("train", photos, *flags(), "--out", "fewer")
    with sole_writer(Path("run")):
        assert "Another process" in refusal("train", photos, *flags(steps=5), "--out", "run")


def test_a_run_resumes_with_its_stored_settings_when_a_default_has_changed(photos, monkeypatch):
    with stopped_at(9):
        nudg.train(photos, out="run", **TINY)
    nudg.train(photos, out="unbroken", **TINY)
    monkeypatch.setitem(AllWeights.defaults, "dropout", 0.5)
    nudg.train(photos, out="run", **TINY)
    assert_same_weights("run", "unbroken")


def test_files_of_a_newer_release_are_refused(photos):
    nudg.train(photos, out="run", **TINY | {"steps": 4})
    config = Path("run/model/config.json")
    config.write_text(json.dumps(read_json(config) | {"format_version": 99}))
    assert "newer nudg" in refusal("predict", "run", photos)
