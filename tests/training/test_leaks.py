"""No figure counts an example whose copy or subject trained. Labels are coin tosses, so skill is a leak."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps
from samples import TINY, cli, cli_json, refusal, save

import nudg

QUICK = {"method": "erm", "steps": 11, "lr": 1e-3}


def patients(count=150, views=2, noise=0.3, **columns):
    """Each further column is a function of a row's patient and view."""
    random = np.random.default_rng(0)
    patient, view = np.divmod(np.arange(count * views), views)
    features = random.normal(size=(count, 256))[patient] + noise * random.normal(size=(len(patient), 256))
    arrays = {name: column(patient, view) for name, column in columns.items()}
    np.savez("data.npz", features=features, labels=random.integers(2, size=count)[patient], **arrays)
    return "data.npz"


def by_view(_, view):
    return view


def by_patient(patient, _):
    return patient


@pytest.mark.parametrize("shared", [{"subjects": by_patient}, {"noise": 0}, {"noise": 0.01}])
def test_fit_scores_no_patient_or_copy_that_another_domain_trained(shared):
    found = nudg.fit(patients(domains=by_view, **shared), workers=0, **QUICK)
    assert max(found.estimate["mean"], found.validation_accuracy) < 0.72
    assert found.estimate["images"] == 100
    assert any("The estimate leaves out 200" in note for note in found.details["notes"])
    assert not found.estimate["beats_majority"]


def test_a_target_with_a_few_leaks_loses_those_and_training_loses_nothing():
    data = patients(
        domains=lambda patient, view: (patient < 60) & ((patient >= 10) | (view == 1)), subjects=by_patient
    )
    found = nudg.train(data, target="True", out="run", **QUICK).details
    assert (found["targets"]["True"]["images"], found["left_out"], found["leaks"]) == (100, {"True": 10}, {})
    assert len(np.load("run/seen.npz")["digests"]) == 190


def test_the_users_own_splits_are_parted_too():
    data = patients(
        views=3, splits=lambda _, view: np.array(["train", "val", "test"])[view], subjects=by_patient
    )
    found = nudg.train(data, **QUICK)
    assert max(found.validation_accuracy, found.target_accuracy["test"]) < 0.72
    assert found.details["leaks"] == {}


def test_a_papers_protocol_keeps_its_split_and_says_what_leaks():
    data = patients(noise=0, domains=by_view)
    found = nudg.train(data, target="1", protocol="swad", out="runs/one", **QUICK).details
    assert (found["targets"]["1"]["images"], found["leaks"]) == (120, {"1": 120})
    assert "The split leaks" in found["warnings"][0]
    assert "120 in 1" in cli("report", "runs").stdout


def test_a_target_that_is_all_needed_for_training_is_refused():
    np.savez(
        "data.npz", features=np.tile(np.eye(4), (2, 1)), labels=np.arange(8) % 4, domains=np.arange(8) // 4
    )
    assert "'1' cannot be scored" in refusal("train", "data.npz", "--target", "1")


def test_evaluate_leaves_out_subjects_from_another_file():
    arrays = dict(np.load(patients(subjects=by_patient)))
    np.savez("first.npz", **{name: array[:200:2] for name, array in arrays.items()})
    np.savez("second.npz", **{name: array[1::2] for name, array in arrays.items()})
    nudg.train("first.npz", out="run", **QUICK)
    found = cli_json("evaluate", "run", "second.npz")
    assert (found["images"], found["left_out"], found["accuracy"] < 0.72) == (70, 80, True)


@pytest.mark.parametrize("altered", [ImageOps.mirror, lambda image: image.resize((40, 40))])
def test_evaluate_leaves_out_altered_copies(photos, altered):
    nudg.train(photos, target="yard", out="run", **TINY)
    for file in photos.glob("*/*/*.png"):
        save(altered(Image.open(file)), Path("again", file.relative_to(photos)))
    found = cli_json("evaluate", "run", "again")
    assert (found["images"], found["left_out"]) == (48, 60)


def test_evaluate_gives_no_figure_of_training_examples_alone():
    data = patients(views=1, splits=lambda patient, _: np.where(patient < 120, "train", "val"))
    nudg.train(data, out="run", **QUICK)
    assert "trained on all of these 120" in refusal("evaluate", "run", data, "--split", "train")
    assert cli_json("evaluate", "run", data, "--split", "validation")["images"] == 30
    assert "Give one" in refusal("evaluate", "run", data, "--target", "test", "--split", "validation")
    Path("run/seen.npz").write_bytes(Path("run/seen.npz").read_bytes()[:-40])
    assert "seen.npz is damaged" in refusal("evaluate", "run", data)
