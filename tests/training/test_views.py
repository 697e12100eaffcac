"""Altered views on a frozen backbone: what they are, who sees them, and what is learnt from them."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from samples import TINY, assemble, catalog_of, draw_photos, picture, refusal, save

import nudg
from nudg.data.altered.alterations import ALTERATIONS
from nudg.data.altered.stresses import STRESSES
from nudg.data.altered.view import AlteredView
from nudg.data.images.views import PlainView
from nudg.data.loading import DataSpec
from nudg.data.splits import union
from nudg.heads.nuisance import label_changing, nuisance_directions
from nudg.inputs import altered_rows
from nudg.inputs.class_vectors import prompts
from nudg.models.backbones.backbone import Backbone
from nudg.models.tuning.adapter import Shrink
from nudg.planning.planner import plan_run

FROZEN = TINY | {"tune": "adapter", "steps": 9, "adapter_width": 8, "augment": "full"}


def viewed(data, **given):
    catalog = catalog_of(data)
    plan = plan_run(DataSpec.of(data), catalog.outline, "erm", FROZEN | given, targets=["yard"])
    splits = plan.split(catalog)
    return splits, *(
        [rows for _, rows in kind(plan.settings, catalog, splits, None)]
        for kind in (altered_rows.training_views, altered_rows.stress_views)
    )


def test_a_view_follows_from_the_image_and_not_from_its_name():
    first, second = (save(picture(1, size=(48, 48)), Path(name)) for name in ("a.png", "b.png"))
    views = [AlteredView(PlainView(32), (*ALTERATIONS,), number) for number in range(2)]
    assert np.array_equal(views[0](first), views[0](second))
    assert not np.array_equal(views[0](first), views[1](first))


def test_each_alteration_is_made_as_often_as_it_says():
    view = AlteredView(PlainView(8), (*ALTERATIONS,))
    made = [view.made_to(identity) for identity in range(500)]
    for name, (share, _) in ALTERATIONS.items():
        assert np.mean([name in each for each in made]) == pytest.approx(share, abs=0.07)


@pytest.mark.parametrize("name", [*ALTERATIONS, *STRESSES])
def test_each_changes_the_pixels_and_leaves_a_monochrome_image_so(name):
    alter = STRESSES.get(name) or ALTERATIONS[name][1]
    colour = Image.fromarray(np.random.default_rng(0).integers(40, 200, (96, 96, 3), np.uint8))
    assert not np.array_equal(alter(colour, np.random.default_rng(0)), colour)
    grey = np.asarray(alter(colour.convert("L").convert("RGB"), np.random.default_rng(0)))
    assert (grey.shape, np.ptp(grey, axis=2).max()) == ((96, 96, 3), 0)


def test_only_training_images_have_views_and_only_validation_images_are_stressed(photos):
    splits, views, stresses = viewed(photos, stress=6)
    assert [rows.tolist() for rows in views] == [union(splits.train).tolist()] * 2
    assert [len(rows) for rows in stresses] == [6] * 6
    assert np.isin(stresses, union(splits.validation)).all()
    assert not ALTERATIONS.keys() & STRESSES.keys()


def test_the_views_are_bounded_and_spread_over_the_classes(photos, monkeypatch):
    monkeypatch.setattr(altered_rows, "_IMAGES_A_VIEW", 12)
    _, (rows,), _ = viewed(photos)
    assert len(rows) == 24
    assert catalog_of(photos).table.iloc[rows].groupby(["domain", "label"]).size().between(3, 5).all()


def test_a_step_sees_an_image_or_one_of_its_own_views(photos):
    inputs = assemble(photos, **FROZEN).inputs
    rows = np.repeat(np.arange(108), 20)
    (plain,), (seen,) = inputs.batches([rows]), inputs.batches([rows], [np.random.default_rng(0)])
    is_altered = (plain != seen).any(1)
    pairs = {row.numpy().tobytes() for row in torch.cat(inputs.pairs, 1)}
    assert all(row.numpy().tobytes() in pairs for row in torch.cat([plain, seen], 1)[is_altered])
    assert 0.2 < is_altered.float().mean() < 1 / 3  # Validation images have none.


def test_views_are_computed_once(photos, cold_cache):
    passes = []

    def count(module, inputs):
        passes.extend([len(inputs[0])] if isinstance(module, Backbone) else [])

    with torch.nn.modules.module.register_module_forward_pre_hook(count):
        nudg.train(photos, out="first", **FROZEN)
        first, passes[:] = sum(passes), []
        nudg.train(photos, out="second", **FROZEN | {"lr": 1e-3})
    assert first > 108 + 2 * 80
    assert sum(passes) < 5


def test_shrinking_is_the_inverse_that_it_is_said_to_be():
    torch.manual_seed(0)
    differences, features = torch.randn(200, 12) * torch.logspace(-1, 1, 12), torch.randn(5, 12)
    moments = differences.T @ differences
    expected = features @ torch.linalg.inv(torch.eye(12) + moments / (10 * moments.trace() / 12))
    found = Shrink(torch.ones(12), nuisance_directions(differences))(features + 1)
    torch.testing.assert_close(found, expected + 1, atol=1e-5, rtol=0)
    assert not nuisance_directions(torch.zeros(4, 12)).any()


def test_the_saved_model_shrinks_as_the_run_did(photos):
    run = nudg.train(photos, target="yard", out="run", **FROZEN)
    model, files = nudg.load("run"), sorted((photos / "yard").glob("*/*"))
    assert model.network.featurizer.shrink.directions.any()
    right = [each.label == file.parent.name for each, file in zip(model.predict(files), files, strict=True)]
    assert np.mean(right) == pytest.approx(run.target_accuracy["yard"])


@pytest.mark.parametrize("swaps", [True, False])
def test_an_alteration_that_swaps_two_classes_of_five_is_found_and_a_large_harmless_one_is_not(swaps):
    random = np.random.default_rng(0)
    labels, made = np.arange(600) % 5, {name: random.random(600) < 0.3 for name in ("flip", "light", "blur")}
    looks = np.where(made["flip"] & (labels < 2) & swaps, 1 - labels, labels)
    features = (
        3 * np.eye(20)[looks] + random.normal(size=(600, 20)) * np.where(made["blur"], 1.0, 0.7)[:, None]
    )
    features[:, 10] += 8 * made["light"]
    found = label_changing(torch.from_numpy(features), labels, np.arange(600) // 3, made)
    assert found == (["flip"] if swaps else [])


@pytest.mark.parametrize(("apart", "found"), [(0.5, []), (0.0, ["mottle"]), (-0.9, ["mottle"])])
def test_an_alteration_that_only_makes_a_hard_task_harder_is_kept(apart, found):
    """The best accuracy is Φ(0.9) = 82% without it. With it, that head's is 69%, 50% or 18%."""
    random = np.random.default_rng(0)
    labels, made = np.arange(1500) % 2, {"mottle": random.random(1500) < 0.15, "crop": np.arange(1500) < 1200}
    features = random.normal(size=(1500, 4))
    features[:, 0] += (2 * labels - 1) * np.where(made["mottle"], apart, 0.9)
    assert label_changing(torch.from_numpy(features), labels, np.arange(1500), made) == found


def test_a_few_controls_that_are_all_right_do_not_convict():
    """Eight of eight against 14 of 20 has a p of 0.1 by Fisher's test."""
    labels, is_cropped = np.arange(28) % 2, np.arange(28) < 20
    features = torch.from_numpy(np.where(np.arange(28) < 6, 1 - labels, labels)[:, None] * 1.0)
    made = {"crop": is_cropped, "light": ~is_cropped}
    assert not label_changing(features, labels, np.arange(28) // 2, made)


def test_mottling_only_darkens_and_leaves_about_half_of_the_image_as_it_was():
    (_, mottle), plain = ALTERATIONS["mottle"], Image.new("RGB", (224, 224), (200, 200, 200))
    for seed in range(5):
        mottled = mottle(plain, np.random.default_rng(seed))
        low, middle, high = np.percentile(mottled, [1, 60, 100])
        assert low < 190
        assert middle == high == 200


def test_grey_views_are_left_out_where_the_colour_is_the_label():
    data = draw_photos(Path("tints"), count=30)
    settings = FROZEN | {"augment": "auto"}
    (note,) = nudg.train(data, out="run", **settings).details["input_notes"]
    assert "grey" in note
    assert not any(name in note for name in ("crop", "flip", "blur"))
    kept, every = (len(assemble(data, **each).inputs.pairs[0]) for each in (settings, FROZEN))
    assert 0 < kept < 0.9 * every


def test_the_baseline_sees_no_views_and_other_tunings_refuse_them(photos):
    assert assemble(photos, "linear", **FROZEN).inputs.pairs is None
    assert assemble(photos, **FROZEN | {"augment": "none"}).inputs.pairs is None
    assert "views needs --tune adapter" in refusal("train", photos, "--tune", "all", "--set", "views=2")


@pytest.mark.parametrize("name", ["usb-wall-plug", "USBWallPlug", "usbWallPlug", "03_usb_wall__plug"])
def test_a_name_is_the_same_words_however_they_are_joined(name):
    assert [each.lower() for each in prompts(name, {})] == prompts("usb wall plug", {})
