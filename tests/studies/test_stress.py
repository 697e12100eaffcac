"""What a fit does with stresses, and the page that it writes."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from samples import TINY, cli, draw_photos, flags, read_json

import nudg
from nudg.base.device import choose_compute
from nudg.data.altered.view import AlteredView
from nudg.data.images.views import PlainView
from nudg.evaluation.outputs import Outputs
from nudg.evaluation.stress import stress_figures, stress_warnings
from nudg.inputs import feature_inputs
from nudg.studies.fit.recipes import Recipe
from nudg.studies.fit.stress_choice import choose_by_stress

QUICK = TINY | {"tune": "adapter", "steps": 9, "adapter_width": 8}


def answers(wrong, count=50):
    right = ~np.isin(np.arange(count), wrong)
    return SimpleNamespace(right=right, accuracy=right.mean(), rows=np.arange(count))


def test_a_stress_breaks_a_model_only_by_a_large_and_sure_loss():
    # Sign tests: 8 lost to none gained is 1/256, and 10 to 4 is 0.09.
    stressed = {"glare": answers(range(12)), "tilt": answers(range(4, 14)), "shadow": answers(range(4))}
    figures = stress_figures(answers(range(4)), stressed)
    assert [name for name, test in figures["tests"].items() if test["breaks"]] == ["glare"]
    assert figures["mean"] == pytest.approx((0.76 + 0.8 + 0.92) / 3)
    assert "break the model: glare (76%). Without them it gets 92%" in next(stress_warnings(figures))
    assert not stress_figures(answers([], 500), {"tilt": answers(range(20), 500)})["tests"]["tilt"]["breaks"]


@pytest.mark.parametrize(("rival", "chosen"), [(0.66, "standard"), (0.85, "gentle")])
def test_a_rival_must_bear_the_stresses_clearly_better(rival, chosen):
    def results(accuracy):
        tests = {name: {"accuracy": accuracy} for name in "abcdef"}
        return {frozenset(): {"stress": {"images": 64, "unaltered": 1, "mean": accuracy, "tests": tests}}}

    standard, gentle = (Recipe(style, "swad", {}) for style in ("standard", "gentle"))
    best, rows = choose_by_stress([(standard, results(0.6)), (gentle, results(rival))])
    assert [best.style] == [row["recipe"] for row in rows if row["chosen"]] == [chosen]


@pytest.mark.parametrize("tune", ["adapter", "all"])
def test_the_stress_figures_are_the_saved_models_on_altered_files(tune):
    """The manifest names the validation images, and they are few enough for all to be stressed."""
    files = sorted(draw_photos(Path("photos"), domains=["lab"], count=16, tint=25).glob("*/*/*"))
    parts = ["val" if int(file.stem) >= 8 else "train" for file in files]
    lines = [f"{file},{file.parent.name},{part}" for file, part in zip(files, parts, strict=True)]
    Path("all.csv").write_text("\n".join(["path,label,split", *lines]))
    stress = nudg.train("all.csv", out="run", stress=64, **QUICK | {"tune": tune}).details["stress"]
    model, held = nudg.load("run"), [file for file in files if int(file.stem) >= 8]
    assert stress["images"] == len(held) == 24
    for name, test in stress["tests"].items():
        found = model.predict([Image.fromarray(AlteredView(PlainView(16), (name,))(file)) for file in held])
        right = [each.label == file.parent.name for each, file in zip(found, held, strict=True)]
        assert test["accuracy"] == pytest.approx(np.mean(right))


def test_the_backbone_has_every_thread_for_the_stresses(photos, cold_cache, monkeypatch):
    threads, infer = [], feature_inputs.infer
    monkeypatch.setattr(
        feature_inputs, "infer", lambda *given: threads.append(torch.get_num_threads()) or infer(*given)
    )
    with choose_compute("cpu", "float32").session(threads=2):
        nudg.train(photos / "lab", out="run", stress=4, views=0, **QUICK)
    assert threads == [2] * 7  # The images as they are, and under six stresses.


def test_one_source_is_stressed_and_gets_no_estimate(photos):
    printed = cli("fit", photos / "lab", "--workers", 0, "--out", "fit", *flags(**QUICK)).stdout
    result = read_json("fit/result.json")
    assert (result["estimate"], result["recipes"]) == (None, [])
    assert [row["nu"] for row in result["stressed_recipes"]] == [0.01, 0, 0.1]
    (chosen,) = (row for row in result["stressed_recipes"] if row["chosen"])
    assert chosen["stressed"] == result["stress"]["mean"]
    assert "motion blur" in printed
    assert "expect" not in printed + Path("fit/fit.html").read_text()


def test_the_page_shows_the_held_out_sources_mistakes_and_keeps_names_as_text():
    data = draw_photos(Path("photos"), classes=["<b>cup", "mug"], tint=10)
    found = nudg.fit(data, out="fit", workers=0, nu=0.01, **QUICK)
    review, page = found.details["review"], found.page.read_text()
    wrong = round(24 * sum(1 - accuracy for accuracy in found.estimate["domains"].values()))
    assert 0 < wrong == len(review["mistakes"]) == page.count("</b> taken for")
    assert sum(count for true, said, count in review["confusions"] if true != said) == wrong
    assert page.count("data:image/jpeg") == wrong + 7  # One image, as it is and under each stress.
    assert "&lt;b&gt;cup" in page
    assert "<b><b>" not in page


def test_one_source_says_which_weight_diverged(photos):
    found = nudg.fit(photos / "lab", out="fit", workers=0, nu=[0.01, 1e39], **QUICK).details
    assert [row["nu"] for row in found["stressed_recipes"]] == [0.01]
    assert "A recipe diverged, and was left out: standard, NU weight 1e+39." in found["notes"]


def test_the_right_answers_of_many_classes_leave_room_for_a_confusion():
    labels = np.arange(1000) % 500
    outputs = SimpleNamespace(labels=np.append(labels, 3), predictions=np.append(labels, 4))
    assert ("3", "4", 1) in Outputs.confusions(outputs, [*map(str, range(500))])
