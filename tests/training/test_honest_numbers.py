"""Figures that would look right, and mean something else."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from backbones import local_backbone
from PIL import Image
from safetensors.torch import load_file, save_file
from samples import (
    TINY,
    assemble,
    cli,
    cli_json,
    flags,
    picture,
    read_json,
    read_lines,
    refusal,
    save,
    stopped_at,
    write_manifest,
)

import nudg
from nudg.base import device

QUICK = TINY | {"tune": "adapter", "steps": 9, "workers": 0, "target": "yard"}


@pytest.fixture
def own_splits(photos):
    return write_manifest(
        photos, Path("list.csv"), split=lambda _, __, number: "train" if number > 2 else "val"
    )


@pytest.fixture
def noise():
    """Nothing in an image tells its class, so any accuracy above a half is memorised."""
    for seed in range(240):
        save(picture(seed), Path("noise", "ab"[seed % 2], "xy"[seed // 2 % 2], f"{seed}.png"))
    return write_manifest(Path("noise").resolve(), Path("noise.csv"), group=lambda _, label, __: label)


@pytest.mark.parametrize("protocol", ["nudg", "swad", "domainbed"])
def test_trials_differ_on_data_with_its_own_splits(own_splits, protocol):
    nudg.compare(own_splits, methods="erm", protocol=protocol, out="out", **QUICK)
    assert len({read_lines(file)[0]["loss"] for file in Path("out").glob("runs/*/metrics.jsonl")}) == 3


@pytest.mark.parametrize("names_its_split", [True, False])
def test_identical_trials_give_no_interval_or_verdict(own_splits, names_its_split):
    nudg.compare(own_splits, methods="erm,swad", trials=6, seed=0, out="out", **QUICK | {"lr": 3e-5})
    for file in [] if names_its_split else Path("out").glob("runs/*/result.json"):
        file.write_text(
            json.dumps(
                {key: value for key, value in read_json(file).items() if key != "split"}
                | {"format_version": 1}
            )
        )
    found = cli_json("report", "out", "--out", "page.HTM")
    assert Path("page.HTM").is_file()
    assert [(each["low"], each["verdict"]) for each in found["differences"]] == [(None, "cannot tell")]
    assert {row["stderr"] for row in found["rows"]} == {None}
    assert ["no new trial" in each["reason"] for each in found["unfinished"]] == [True] * 10


def test_one_seed_on_other_splits_is_another_trial(photos):
    assert nudg.compare(photos, methods="erm", seed=0, **QUICK).rows[0]["trials"] == [0, 1, 2]


def test_the_initial_weights_and_the_batches_have_a_seed_each(photos):
    first, other_weights, other_batches = (
        assemble(photos, seed=seed, init_seed=init_seed) for seed, init_seed in ((1, 1), (1, 2), (2, 1))
    )
    for other, shares_weights in ((other_weights, False), (other_batches, True)):
        for name in ("head.weight", "featurizer.backbone.body.0.0.weight"):
            assert first.network.state_dict()[name].equal(other.network.state_dict()[name]) is shares_weights
        assert first.batch(3).inputs.equal(other.batch(3).inputs) is not shares_weights


def test_a_run_stores_its_precision_keeps_to_it_and_a_mix_is_flagged(photos, monkeypatch):
    auto = {name: value for name, value in QUICK.items() if name != "precision"} | {"methods": "erm"}
    monkeypatch.setattr(device, "_has_fast_bfloat16", lambda device: True)
    with stopped_at(4):
        nudg.compare(photos, trials=1, out="out", **auto)
    monkeypatch.setattr(device, "_has_fast_bfloat16", lambda device: False)
    comparison = nudg.compare(photos, trials=2, out="out", **auto)
    stored = [read_json(file)["settings"] for file in sorted(Path("out").glob("runs/*/settings.json"))]
    assert [(each["device"], each["precision"]) for each in stored] == [
        ("cpu", "bfloat16"),
        ("cpu", "float32"),
    ]
    assert "1 on cpu, bfloat16; 1 on cpu, float32" in str(comparison)
    assert "Running on cpu, float32." in cli("train", photos, *flags(steps=2, precision="auto")).stderr


@pytest.mark.parametrize("method", ["erm-nu", "sma-nu", "swad-nu"])
def test_weights_from_before_nu_are_not_kept_or_are_owned_up_to(photos, method):
    # Validation is perfect long before NU begins, and so heavy a penalty only makes it worse.
    settings = TINY | {"steps": 61, "nu_delay": 48, "nu": 30, "sma_start": 1, "target": "yard"}
    settings |= {"swad_n_converge": 1, "swad_n_tolerance": 1, "swad_tolerance_ratio": 0}
    ours = nudg.train(photos, method=method, **settings).details
    assert (ours["averaged_steps"] or [ours["chosen_step"]])[0] > 48
    assert not any("no effect" in warning for warning in ours["warnings"])
    theirs = nudg.train(photos, method=method, protocol="swad", out="theirs/run", **settings).details
    assert "NU began at step 49" in theirs["warnings"][-1]
    assert "kept weights from before NU began in 1 of 1" in cli("report", "theirs").stdout


def test_dfr_is_not_scored_or_calibrated_on_what_it_was_refitted_on(noise):
    result = nudg.train(noise, method="dfr", holdout_fraction=0.4, **TINY | {"steps": 5, "tune": "adapter"})
    assert result.validation_accuracy < 0.65
    assert result.details["candidates"][0]["score"] < 0.62
    assert np.mean([each.confidence for each in nudg.load(result.model).predict("noise")]) < 0.62


def test_fit_chooses_by_the_worst_group_where_train_does(photos, monkeypatch):
    manifest = write_manifest(photos, Path("list.csv"), group=lambda _, label, __: label)
    settings = QUICK | {"nu": "0.01,0", "out": "fit", "target": None}
    nudg.fit(manifest, **settings)
    for file in Path("fit/rehearsals").glob("*/result.json"):
        result = read_json(file)
        for scores in result["targets"].values():
            scores["accuracy"], scores["worst_group"] = (0.9, 0.2) if "nu" in result["method"] else (0.7, 0.6)
        file.write_text(json.dumps(result))
    shutil.rmtree("fit/model")
    for name in ("result.json", "metrics.jsonl", "settings.json"):
        Path("fit", name).unlink()
    found = nudg.fit(manifest, **settings)
    assert (found.method, found.estimate["mean"]) == ("swad", pytest.approx(0.7))


def test_a_sweep_of_weights_is_exported_as_a_row_each(photos):
    nudg.compare(
        photos, methods="erm-nu", nu="0.01,0.5", trials=1, search=2, protocol="domainbed", out="out", **QUICK
    )
    names = [
        read_lines(file)[0]["args"]["algorithm"] for file in sorted(Path("out").glob("runs/*/results.jsonl"))
    ]
    assert names == ["ERM_NU"] * 2 + ["ERM_NU_0.5"] * 2
    shutil.copytree("out/runs", "theirs", ignore=shutil.ignore_patterns("*.json"))
    ours, theirs = (
        [(row["nu"], row["mean"]) for row in cli_json("report", each)["rows"]] for each in ("out", "theirs")
    )
    assert ours == theirs


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"nu": 1e300}, "lower --nu"),
        ({"nu": 1e30, "optimizer": "sgd"}, "lower --nu"),
        ({"lr": 1e30}, "lower --lr"),
    ],
)
def test_a_run_that_diverges_blames_the_right_setting(photos, settings, advice):
    assert advice in cli("train", photos, *flags(**settings), status=1).stderr


@pytest.mark.parametrize(
    "arguments",
    [
        ["compare", "digits", "--trials", 10**9],
        ["compare", "digits", "--search", 10**9],
        ["compare", "digits", "--workers", 10**9],
        ["compare", "digits", "--trials", 10_000, "--search", 10_000],
        ["fit", "digits", "--workers", 10**9],
        ["train", "digits", "--steps", 10**20],
        ["train", "digits", "--batch-size", 10**12],
        ["simulate", "plane", "--seeds", 10**9],
        ["simulate", "theorem", "--steps", 10**20],
    ],
)
def test_absurd_sizes_are_refused(arguments):
    assert str(arguments[-2]).lstrip("-").replace("-", "_") in refusal(*arguments)


def test_changed_weights_are_another_run_with_other_features(photos):
    settings = TINY | {"backbone": local_backbone("dinov2"), "tune": "adapter", "steps": 4, "target": "yard"}
    first = nudg.train(photos, out="runs/first", **settings)
    file = Path("backbone/model.safetensors")
    times, weights = file.stat(), load_file(file)
    save_file({name: tensor.flip(0) for name, tensor in weights.items()}, file, {"format": "pt"})
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    with pytest.raises(ValueError, match="other weights"):
        nudg.train(photos, out="runs/first", **settings)
    assert nudg.train(photos, out="runs/second", **settings).stable_rank != first.stable_rank
    assert "backbone's digest" in cli_json("report", "runs")["unfinished"][0]["reason"]


@pytest.mark.parametrize("tune", ["all", "adapter"])
@pytest.mark.parametrize(("kind", "white"), [(np.float32, 1.02), (np.uint16, 4095)])
def test_deep_images_are_trained_on_and_predicted_by_one_white_level(tune, kind, white):
    random = np.random.default_rng(0)
    for index in range(72):
        values = random.uniform(0, 0.2, (16, 16)) + (0.1, 0.6)[index % 2]
        values[:2] = 1 if index % 3 else 0.9
        path = Path("deep", "ab"[index // 36], ("dim", "lit")[index % 2], f"{index}.tif")
        save(Image.fromarray((white * values).astype(kind)), path)
    result = nudg.train("deep", target="b", **TINY | {"tune": tune, "steps": 41})
    model = nudg.load(result.model)
    assert model.levels["16-bit" if kind is np.uint16 else "float"] == [0, round(white)]
    assert result.target_accuracy == {"b": 1}
    assert [each.label for each in model.predict("deep/b")] == ["dim"] * 18 + ["lit"] * 18
    assert cli_json("evaluate", result.model, "deep")["accuracy"] == 1
