from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageFont
from samples import TINY, catalog_of, read_json, save

import nudg
from nudg.base.device import Compute
from nudg.data.images.draws import ALTERATIONS, draw
from nudg.data.images.label_safety import harmful_alterations, label_test
from nudg.data.images.views import CropView, PlainView
from nudg.data.loading import DataSpec
from nudg.inputs.alterations import choose_alterations
from nudg.planning.planner import plan_run
from nudg.training.setup import Setup

SIDE = 48
UNSET = {name: value for name, value in TINY.items() if name != "augment"}


def drawing(kind, label, random):
    """A pale thing on a blotchy ground. `kind` says what tells the two classes apart."""
    ground = Image.fromarray(random.integers(0, 128, (4, 4, 3), np.uint8))
    image = ground.resize((SIDE, SIDE), Image.Resampling.BICUBIC)
    x, y, reach = random.integers((18, 18, 9), (31, 31, 17)).tolist()
    pen, colour = ImageDraw.Draw(image), tuple(random.integers(150, 256, 3).tolist())
    if kind == "colour":
        colour = tuple((random.integers(-25, 25, 3) + [(220, 40, 40), (40, 200, 40)][label]).tolist())
    elif kind == "brightness":
        colour = (int(random.integers(-15, 15)) + (160, 215)[label],) * 3
    elif kind == "size":
        reach = 11 + label
    elif kind == "position":
        y, reach = int(random.integers(-2, 3)) + (21, 27)[label], 6
    elif kind == "mark" and label:
        pen.rectangle((1, 1, 4, 4), colour)

    if kind == "arrows":
        tip = reach * (2 * label - 1)
        pen.line((x - tip, y, x + tip / 2, y), colour, 3)
        pen.polygon([(x + tip, y), (x + tip / 3, y - reach / 2), (x + tip / 3, y + reach / 2)], colour)
    elif kind in ("bd", "37"):
        pen.text((x, y), kind[label], colour, ImageFont.load_default(2 * reach), anchor="mm")
    elif kind == "shapes" and label:
        pen.regular_polygon((x, y, reach), 3, fill=colour)
    else:
        pen.circle((x, y), reach, colour)
    return image


def drawings(kind, count):
    random, labels = np.random.default_rng(0), np.arange(2 * count) % 2
    return [drawing(kind, label, random) for label in labels.tolist()], labels


def harmful(kind, count=60):
    images, labels = drawings(kind, count)
    views = (np.stack([view(image) for image in images]) for view in (PlainView(SIDE), CropView(SIDE)))
    return harmful_alterations(*views, np.full((len(labels), 2), SIDE), labels)


def write(kind, count, domain="lab"):
    for index, (image, label) in enumerate(zip(*drawings(kind, count), strict=True)):
        save(image, Path("data", domain, "ab"[label], f"{index}.png"))


def plan_of(catalog, targets=(), **settings):
    return plan_run(DataSpec.of("."), catalog.outline, "erm", UNSET | settings, targets=targets)


@pytest.mark.parametrize(
    ("kind", "destroyed_by", "survives"),
    [
        ("arrows", {"flip"}, {"crop", "hue", "grey"}),
        ("bd", {"flip"}, {"hue", "grey"}),
        ("37", {"flip"}, {"hue", "grey"}),
        ("colour", {"hue", "grey"}, {"crop", "flip"}),
        ("brightness", {"brightness", "contrast"}, {"crop", "flip"}),
        ("size", {"crop"}, {"flip"}),
        ("position", {"crop"}, {"flip", "hue"}),
        ("mark", {"crop"}, {"hue", "grey"}),
        ("shapes", set(), set(ALTERATIONS)),
    ],
)
def test_what_destroys_the_label_is_found_and_the_rest_is_kept(kind, destroyed_by, survives):
    found = set(harmful(kind))
    assert destroyed_by <= found
    assert not survives & found


@pytest.mark.parametrize(("kind", "count"), [("shapes", 10), ("nothing", 60)])
def test_few_images_or_classes_that_look_alike_are_no_evidence(kind, count):
    assert harmful(kind, count) is None


def test_any_features_serve_and_a_rare_class_counts():
    random, labels = np.random.default_rng(0), np.repeat([0, 1], [200, 20])
    features = random.normal(size=(220, 10)) + 3 * labels[:, None]
    changes_label = label_test(features, labels)
    assert not changes_label(5 - features)  # Every number changes, and the classes are as far apart.
    assert changes_label(features - 3 * labels[:, None])


def test_leaving_out_alterations_changes_no_other_draw():
    sizes = np.full((50, 2), 40)
    full, some = (draw(sizes, np.random.default_rng(0), each) for each in (ALTERATIONS, ["hue"]))
    assert np.array_equal(some.amounts, full.amounts * [0, 0, 0, 1] + [1, 1, 1, 0])
    assert (some.boxes == [0, 0, 40, 40]).all()
    assert not (some.flips | some.greys).any()


def test_left_and_right_arrows_are_learnt():
    write("arrows", 100)
    result = nudg.train(
        "data",
        out="run",
        **UNSET | {"image_size": 32, "batch_size": 32, "steps": 201, "eval_every": 50, "nu": 0.001},
    )
    assert result.validation_accuracy >= 0.9
    assert any("labels: flip" in note for note in read_json("run/result.json")["warnings"])


@pytest.mark.parametrize("settings", [{"augment": "full"}, {"protocol": "swad"}, {"safeguards": False}])
def test_a_users_choice_a_paper_and_a_released_run_keep_every_alteration(settings):
    write("arrows", 20)
    catalog = catalog_of("data")
    assert choose_alterations(plan_of(catalog, **settings), catalog, np.arange(40), {}) == (ALTERATIONS, ())


def test_without_crops_a_long_image_is_trained_on_whole_and_the_target_has_no_say(monkeypatch):
    write("shapes", 20)
    write("arrows", 20, "yard")
    for file in Path("data").rglob("*.png"):
        Image.open(file).resize((3 * SIDE, SIDE)).save(file)
    judged = []
    monkeypatch.setattr(
        "nudg.data.images.label_safety.harmful_alterations",
        lambda plain, *rest: judged.append(len(plain)) or [name for name in ALTERATIONS if name != "flip"],
    )
    catalog = catalog_of("data")
    plan = plan_of(catalog, ["yard"])
    splits = plan.split(catalog)
    inputs = Setup(plan, catalog, splits, Compute(torch.device("cpu"))).inputs
    assert judged == [32]
    inputs.include(rows := splits.train["lab"])
    (plain,), (altered,) = inputs.batches([rows]), inputs.batches([rows], [np.random.default_rng(0)])
    same, mirrored = ((altered - each).abs().amax((1, 2, 3)) < 1e-4 for each in (plain, plain.flip(3)))
    assert (same ^ mirrored).all()
    assert 0 < same.sum() < len(rows)


def test_pacs_keeps_every_alteration(real_data):
    catalog = catalog_of(real_data("PACS"))
    rows = np.flatnonzero(catalog.table["domain"] != "sketch")
    assert choose_alterations(plan_of(catalog, image_size=224), catalog, rows, {}) == (ALTERATIONS, ())
