"""Where `monitor` must give no estimate, and what a shared model may tell of its data."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.numpy import load_file
from samples import TINY, cli, cli_json, picture

import nudg
from nudg.monitoring.reference import Survey
from nudg.monitoring.shift import Shift
from nudg.monitoring.trust import reason_for_no_estimate

CENTRES = np.random.default_rng(0).normal(size=(3, 64))


def site(seed, count=300, push=0.0, noise=1.0):
    """Three classes, which `push` moves all in one direction of the site's own."""
    random, labels = np.random.default_rng(seed), np.arange(count) % 3
    offset = push * random.normal(size=64)
    return (CENTRES[labels] + offset + noise * random.normal(size=(count, 64))).astype("f4"), labels


def trained(sites, command=nudg.train, **options):
    features, labels = map(np.concatenate, zip(*sites, strict=True))
    domains = np.repeat(np.arange(len(sites)), [len(own) for _, own in sites])
    np.savez("data.npz", features=features, labels=labels, domains=domains)
    return nudg.load(command("data.npz", method="erm", steps=11, out="run", **options).model)


def accuracy(model, features, labels):
    return np.mean([int(each.label) for each in model.predict(features)] == labels)


def test_a_check_gains_nothing_from_what_the_adapter_learnt_of_the_source_that_it_holds_out():
    features, labels = map(np.concatenate, zip(*(site(seed, 90, noise=6) for seed in range(3)), strict=True))
    np.savez("data.npz", features=features, labels=labels, domains=np.arange(270) // 90)
    models = [
        nudg.load(nudg.train("data.npz", method="swad", steps=60, lr=lr, out=f"at {lr}").model)
        for lr in (1e-9, 0.03)
    ]
    assert not np.allclose(*(model.embed(features) for model in models), atol=0.1)
    unmoved, moved = (np.array(model.reference.checks) for model in models)
    assert moved.shape == (3, 3)
    np.testing.assert_allclose(moved, unmoved, atol=1e-5)


def test_a_far_site_of_one_source_gets_no_estimate_and_fails_the_gate():
    model, (features, labels) = trained([site(1)]), site(2, push=3)
    np.savez("new.npz", features=features + 4 * CENTRES[0])
    assert accuracy(model, features + 4 * CENTRES[0], labels) < 0.5
    found = cli_json("monitor", "run", "new.npz", "--fail-below", 0.1, status=1)
    assert (found["estimate"], "Labels for some" in found["notes"][0]) == (None, True)
    assert "cannot be told without labels" in cli("monitor", "run", "new.npz").stdout
    assert "never checked" in model.monitor(site(3, push=1.5)[0]).reason
    assert model.monitor(site(4)[0]).estimate["mean"] > 0.95


@pytest.mark.parametrize(
    "options", [{}, {"command": nudg.fit, "workers": 0, "lr": 1e-3}], ids=["train", "fit"]
)
def test_an_estimate_reaches_as_far_as_its_checks(options):
    model = trained([site(seed, push=0.8) for seed in range(3)], **options)
    near, far = model.monitor((new := site(5, push=0.8))[0]), model.monitor(site(6, push=4)[0])
    assert near.shifted
    assert -0.08 < near.estimate["mean"] - accuracy(model, *new) < 0.02
    assert far.estimate is None


@pytest.mark.parametrize("scale", [0.3, 1, 100])
@pytest.mark.parametrize("width", [8, 64])
def test_noise_gets_no_estimate(width, scale):
    random, labels = np.random.default_rng(0), np.arange(600) % 2
    features = random.normal(size=(600, width))
    features[:, 0] += 8 * labels - 4
    np.savez("data.npz", features=features, labels=labels)
    model = nudg.load(nudg.train("data.npz", method="erm", steps=101, lr=3e-3).model)
    assert model.monitor(features[::-1] + 0.1).estimate
    assert model.monitor(scale * random.normal(size=(200, width))).estimate is None


@pytest.mark.parametrize(("count", "has_own_domain"), [(21, True), (60, True), (21, False)])
def test_a_few_labels_do_not_make_a_site_familiar(count, has_own_domain):
    (old, old_labels), (new, labels) = site(1, 600), site(2, push=2.5, noise=2.5)
    sites = [(old, old_labels), (new[:count], labels[:count])]
    model = trained(sites if has_own_domain else [tuple(map(np.concatenate, zip(*sites, strict=True)))])
    verdict = model.monitor(new[count:])
    assert (verdict.shifted, verdict.estimate) == (True, None)


def test_near_copies_of_rows_count_as_one():
    model, rows = trained([site(1)]), site(2, 6)[0]
    frames = np.tile(rows, (50, 1)) + 0.02 * np.random.default_rng(0).normal(size=(300, 64))
    verdict = model.monitor(frames)
    assert (verdict.images, len(verdict.to_label)) == (6, 6)
    assert verdict.estimate["low"] == pytest.approx(model.monitor(rows).estimate["low"], abs=0.01)


def test_many_frames_of_one_strange_scene_get_no_estimate():
    verdict = trained([site(1)]).monitor(np.tile(site(2, 1, push=3)[0], (100, 1)))
    assert (verdict.images, verdict.estimate) == (1, None)


def test_frames_of_a_few_scenes_count_as_those_scenes(photos):
    model, random = nudg.load(nudg.train(photos, **TINY).model), np.random.default_rng(0)
    scenes = [np.asarray(picture([7, index], index % 3)) for index in range(3)]
    frames = [(scene + random.normal(0, 2, scene.shape)).clip(0, 255) for scene in scenes for _ in range(20)]
    assert model.monitor([Image.fromarray(frame.astype("u1")) for frame in frames]).images == 3


def test_a_shared_model_holds_no_record_of_a_single_example():
    features, labels = site(1, 240)
    model = trained([(features, labels)])
    assert {file.name for file in Path("run/model").iterdir()} == {
        *("model.safetensors", "reference.safetensors", "config.json", "README.md")
    }
    stored, members = load_file("run/model/reference.safetensors"), model.embed(features)
    assert not {48, 192, 240} & {size for array in stored.values() for size in array.shape}
    gaps = np.square(members[:, None] - stored["centre"] - stored["means"]).sum(2).min(1)
    strangers = np.square(model.embed(site(2, 240)[0])[:, None] - stored["centre"] - stored["means"]).sum(2)
    assert gaps.min() > 0.6 * strangers.min()
    assert np.median(gaps) > 0.9 * np.median(strangers.min(1))
    shutil.copytree("run/model", "shared")
    assert cli_json("evaluate", "shared", "data.npz")["trained_on"] is None
    assert cli_json("evaluate", "run/model", "data.npz")["trained_on"] == 240


@pytest.mark.parametrize(("rank", "is_likely"), [(0.75, True), (0.6, False)])
def test_a_shift_that_few_validation_examples_cannot_prove_still_withholds_the_estimate(rank, is_likely):
    """Of 16 and 150 examples, a mean rank has a margin of 1.645 · √((1/16 + 1/150) / 12) = 0.125."""
    shift = Shift.between(torch.linspace(0, 1, 101), torch.full((150,), rank), 16)
    assert (shift.is_found, shift.is_likely) == (False, is_likely)
    model = trained([site(1)])
    survey = Survey(None, shift, remoteness=1, sureness=1, swayed=0, support=100)
    reason = reason_for_no_estimate(model.reference, survey, torch.arange(150) % 3, model.classes)
    assert (reason is not None) == is_likely
