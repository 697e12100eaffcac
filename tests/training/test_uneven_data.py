"""Rare classes, and domains with one example of each class."""

from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from samples import CLASSES, TINY, cli, cli_json, draw_photos, picture, refusal, save
from sklearn.metrics import balanced_accuracy_score, recall_score

import nudg
from nudg.heads.rare_classes import RareClasses
from nudg.runs.class_figures import class_figures
from nudg.studies import probing


def parts(count, share, width, seed=0):
    """A defect lies two and a half standard deviations from a good part."""
    random = np.random.default_rng(seed)
    is_defect = random.random(count) < share
    features = random.normal(size=(count, width)) + 1.25 * is_defect[:, None] * (np.arange(width) < 4)
    return {
        "features": features,
        "labels": np.where(is_defect, "defect", "good"),
        "domains": np.arange(count) % 3,
    }


def share_called(result, label, features):
    return np.mean([each.label == label for each in nudg.load(result.model).predict(features)])


@pytest.mark.parametrize(
    ("width", "settings"),
    [(128, {}), (128, {"method": "linear"}), (128, {"class_balanced": True}), (16, {"method": "erm"})],
)
def test_two_defects_in_a_hundred_are_found(width, settings):
    np.savez("data.npz", **parts(3000, 0.02, width))
    result = nudg.train("data.npz", steps=126, **settings)
    assert result.details["rare_classes"] == ["defect"]
    assert share_called(result, "defect", parts(300, 1, width, seed=1)["features"]) > 0.6
    assert share_called(result, "good", parts(300, 0, width, seed=2)["features"]) > 0.7


def test_a_probe_scores_the_model_as_it_was_saved():
    np.savez("data.npz", **(data := parts(900, 0.05, 16)))
    nudg.train("data.npz", target="2", method="erm", steps=11, out="run")
    with mock.patch.object(probing, "_new_head_accuracy", wraps=probing._new_head_accuracy) as linear:
        found = cli_json("probe", "run")
    rows = linear.call_args.args[-1].rows
    answers = [each.label for each in nudg.load("run").predict(data["features"][rows])]
    assert found["erm"] == pytest.approx(np.mean(data["labels"][rows] == answers))


def test_a_fit_shows_what_always_answering_good_would_score():
    np.savez("data.npz", **(data := parts(1500, 0.04, 64)))
    arguments = (
        "fit",
        "data.npz",
        "--target",
        2,
        "--method",
        "erm",
        "--steps",
        11,
        "--lr",
        1e-3,
        "--workers",
        0,
    )
    said = cli(*arguments, "--out", "run").stdout
    found = nudg.fit("data.npz", target="2", method="erm", steps=11, lr=1e-3, out="run").details
    truth = data["labels"][2::3]
    answers = [each.label for each in nudg.load("run").predict(data["features"][2::3])]
    target = found["targets"]["2"]
    assert target["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(truth, answers))
    assert target["majority_accuracy"] == pytest.approx(np.mean(truth == "good"))
    assert target["weakest_classes"]["defect"] == pytest.approx(
        recall_score(truth, answers, pos_label="defect")
    )
    assert found["estimate"]["balanced_accuracy"] > 0.7
    assert found["recipes"][0]["balanced_accuracy"] == pytest.approx(
        found["estimate"]["balanced_accuracy"], abs=0.02
    )
    for text in (said, Path("run/model/README.md").read_text()):
        assert text.count("recall of 'defect'") == 3
        assert "no better than always answering" in text


def test_a_comparison_of_rare_classes_is_judged_by_balanced_accuracy():
    np.savez("data.npz", **parts(900, 0.05, 64))
    shown = str(nudg.compare("data.npz", methods="erm", target="0", trials=1, steps=3, workers=0))
    assert "held-out balanced accuracy (%)" in shown
    assert "does not beat always answering" in shown


def test_the_figures_of_two_domains_worked_by_hand():
    found = class_figures([{"a": (8, 8), "b": (0, 2)}, {"a": (50, 100), "b": (100, 100)}])
    assert (found["majority_class"], found["majority_accuracy"]) == ("a", pytest.approx(0.65))
    assert found["weakest_classes"] == pytest.approx({"b": 0.5 / 0.7, "a": 1.05 / 1.3})


@pytest.mark.parametrize("sureness", [1, 3])
def test_the_offset_is_the_one_that_evens_the_odds(sureness):
    """Unit Gaussians at ±1 have log-odds of 2x - log 20, and the balanced rule is x > 0."""
    labels = (np.arange(42_000) % 21 == 0).astype(int)
    odds = 2 * (np.random.default_rng(0).normal(size=len(labels)) + 2 * labels - 1) - np.log(20)
    rare = RareClasses(np.array([1.0, 20.0]), drawn=0)
    offsets = rare.fitted_offsets(np.stack([0 * odds, sureness * odds], 1) + rare.offsets, labels)
    assert offsets == pytest.approx([0, sureness * np.log(20)], rel=0.05)


@pytest.mark.parametrize("method", ["swad-nu", "erm", "sma"])
def test_a_catalogue_trains_whole_and_claims_no_accuracy(method):
    random, names = np.random.default_rng(0), np.array([*"abcdefghijkl"])
    np.savez("data.npz", features=(items := random.normal(size=(12, 64))), labels=names)
    found = nudg.fit("data.npz", method=method, steps=111, workers=0, out="run")
    assert (found.validation_accuracy, found.estimate, found.details["baselines"]) == (None, None, {})
    assert "none validated" in repr(found)
    model, new = nudg.load("run"), items + 0.3 * random.normal(size=items.shape)
    assert [each.label for each in model.predict(new)] == [*names]
    assert "no validation examples" in model.monitor(new).reason


def test_a_domain_of_single_images_trains_and_the_others_validate():
    root = draw_photos(Path("data"), ["lab"])
    for index, label in enumerate(CLASSES):
        save(picture(index, index), root / "picks" / label / "0.png")
    found = nudg.fit(root, method="erm", workers=0, out="run", **TINY)
    assert (found.details["validation"]["images"], np.load("run/seen.npz")["is_trained"].sum()) == (6, 33)
    assert "All of picks trained. Validation was on lab." in found.details["notes"]
    assert "'picks' is too small" in refusal(
        "train", root, "--protocol", "domainbed", "--backbone", "small-cnn"
    )


def test_a_slight_domain_has_no_share_in_the_validation_score():
    random, labels = np.random.default_rng(0), np.arange(310) % 2
    np.savez("data.npz", features=random.normal(size=(310, 8)), labels=labels, domains=np.arange(310) // 300)
    found = nudg.train("data.npz", method="erm", steps=3).details
    assert (found["validation"]["images"], found["notes"]) == (60, ["All of 1 trained. Validation was on 0."])
    assert not class_figures([{"a": (250, 500), "b": (250, 500)}, {"a": (1, 1), "b": (1, 1)}])[
        "beats_majority"
    ]


@pytest.mark.parametrize("trial", range(4))
def test_pooled_validation_has_the_class_that_few_sites_have(trial):
    sites = np.arange(400) // 10
    features, labels = np.random.default_rng(0).normal(size=(400, 8)), (sites < 2) & (np.arange(400) % 2 == 0)
    np.savez("data.npz", features=features, labels=labels, domains=sites)
    found = nudg.train("data.npz", method="erm", steps=3, trial=trial).details["validation"]
    assert round(found["images"] * (1 - found["majority_accuracy"])) == 5


def test_pools_whose_subjects_are_all_needed_train_without_validation():
    features, labels = np.random.default_rng(0).normal(size=(200, 8)), np.arange(200) % 2
    np.savez("data.npz", features=features, labels=labels, domains=np.arange(200) // 10, subjects=labels + 1)
    found = nudg.train("data.npz", columns={"subject": "subjects"}, method="erm", steps=3)
    assert found.validation_accuracy is None
