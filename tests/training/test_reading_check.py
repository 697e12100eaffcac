"""Folders whose upper level holds the classes."""

from pathlib import Path

import numpy as np
import pytest
from samples import TINY, draw_photos, refusal, stopped_at

import nudg
from nudg.studies import reading_check

THINGS, STYLES = ("dog", "horse", "house"), ("photo", "cartoon", "art_painting")


def tree(upper, lower):
    draw_photos(Path("data"), domains=upper, classes=lower, count=4)
    return "data"


@pytest.mark.parametrize("command", ["train", "fit", "compare"])
def test_styles_below_things_are_a_question_with_any_backbone(command):
    message = refusal(command, tree(THINGS, STYLES), "--backbone", "small-cnn")
    assert "--layout class/domain  classes dog, horse, house" in message
    assert "--layout domain/class  classes art_painting, cartoon, photo" in message
    assert not Path("runs").exists()


def test_a_named_layout_and_a_run_that_has_begun_go_on(monkeypatch):
    data = tree(THINGS, STYLES)
    assert nudg.load(nudg.train(data, layout="domain/class", **TINY).model).classes == sorted(STYLES)
    with monkeypatch.context() as earlier, stopped_at(2):
        earlier.setattr("nudg.api.training.check_reading", lambda *_: None)
        nudg.train(data, out="run", **TINY)
    assert nudg.train(data, out="run", **TINY).resumed_from_step == 3


@pytest.mark.parametrize(
    ("upper", "lower", "known", "is_asked"),
    [
        (THINGS, STYLES, THINGS + STYLES, True),
        (THINGS, ("on grass", "in water"), (*THINGS, "on grass", "in water"), True),
        (THINGS, ("north", "south"), THINGS, True),
        (STYLES, THINGS, THINGS + STYLES, False),
        (STYLES, ("k1", "k2"), STYLES, False),
        (("north", "south"), STYLES, STYLES, False),
        (("north", "south"), ("k1", "k2"), (), False),
        (THINGS, ("good", "k2"), THINGS, False),
        (THINGS, ("brown", "white"), (*THINGS, "brown", "white"), False),
    ],
)
def test_the_pictures_say_which_names_are_of_things(monkeypatch, upper, lower, known, is_asked):
    """The backbone here has an axis for each name, sees only the `known` ones, and a little of any photo."""
    axes = dict(zip([*upper, *lower, "a picture of something."], np.eye(7), strict=False))

    def features(catalog, rows, *_):
        seen = catalog.table[["domain", "label"]].to_numpy()[rows]
        anything = axes["a picture of something."] / 2
        return lambda _: np.stack(
            [sum((axes[name] for name in two if name in known), anything) for two in seen]
        )

    def texts(_, groups):
        return np.stack([axes.get(each[-1], axes.get(each[-1].replace(" ", "_"))) for each in groups])

    monkeypatch.setattr(reading_check, "has_class_vectors", lambda *_: True)
    monkeypatch.setattr(reading_check, "cached_features", features)
    monkeypatch.setattr(reading_check, "cached_texts", texts)
    if is_asked:
        with pytest.raises(ValueError, match="what the pictures are of"):
            nudg.train(tree(upper, lower), **TINY)
    else:
        assert nudg.load(nudg.train(tree(upper, lower), **TINY).model).classes == sorted(lower)
