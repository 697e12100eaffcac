"""Training and the commands that use a model share one pass of a frozen backbone over each image."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from backbones import local_backbone
from PIL import Image
from safetensors.torch import save_file
from samples import TINY, cli, cli_json, draw_photos, picture, read_json, refusal, stopped_at, weights

import nudg
from nudg.base import device
from nudg.base.seeds import digest
from nudg.data.cache import features, upkeep
from nudg.models.backbones.backbone import Backbone
from nudg.models.backbones.lookup import weights_version
from nudg.models.backbones.repository import sha256
from nudg.models.tuning.tuning import find_tuning
from nudg.settings import RunSettings

FROZEN = TINY | {"tune": "adapter", "steps": 3, "adapter_width": 8}


@pytest.fixture
def passes(photos, cold_cache, monkeypatch):
    """Trains `run`. Gives the number of images that have met a backbone since it was last called."""
    counts, forward = [], Backbone.forward

    def counted(self, images):
        counts.append(len(images) if images.any() else 0)  # Zeros measure a backbone as it is built.
        return forward(self, images)

    def taken():
        total = sum(counts)
        counts.clear()
        return total

    nudg.train(photos, out="run", **FROZEN)
    draw_photos(Path("site"), ["new"], count=4, size=(25, 25))
    monkeypatch.setattr(Backbone, "forward", counted)
    return taken


def confidences(model, images):
    return [each["confidence"] for each in cli_json("predict", model, images)["predictions"]]


def uncached(model, images):
    return pytest.approx([each.confidence for each in nudg.load(model).predict(images)], abs=1e-5)


@pytest.mark.parametrize("kind", [None, "siglip"])
def test_a_model_folder_alone_finds_the_features_of_training(photos, passes, kind):
    run = nudg.train(
        photos, out="other", **FROZEN | {"backbone": local_backbone(kind) if kind else "small-cnn"}
    )
    shutil.copytree(run.model, "model")
    shutil.rmtree("backbone", ignore_errors=True)
    passes()
    found = confidences("model", photos)
    assert passes() == 0
    assert found == uncached("model", photos)


def test_new_images_pass_once_for_every_command_and_for_training(passes):
    first = confidences("run", "site")
    assert passes() == 12
    assert confidences("run", "site") == first
    cli("monitor", "run", "site", status=None)
    cli("evaluate", "run", "site/new")
    cli("embed", "site/new", "--model", "run", "--out", "site.npz")
    nudg.train("site/new", out="again", views=0, **FROZEN)
    assert passes() == 0
    assert first == uncached("run", "site")
    assert np.load("site.npz")["features"] == pytest.approx(nudg.load("run").embed("site"), abs=1e-4)


def test_the_key_of_trainings_features_is_the_one_that_releases_used(passes, cold_cache):
    settings = RunSettings.checked(FROZEN)
    parts = weights_version("small-cnn"), find_tuning("adapter").cache_key(settings), "plain-16-1", "float32"
    assert (cold_cache / "2" / f"features-{digest(repr(parts)):016x}").is_dir()


def change_config(change):
    config = read_json("run/model/config.json")
    change(config)
    Path("run/model/config.json").write_text(json.dumps(config))


def test_an_edited_model_shares_no_features(photos, passes):
    before = confidences("run", photos / "lab")
    file = Path("run/model/model.safetensors")
    save_file({name: each * 1.1 if "frozen" in name else each for name, each in weights("run").items()}, file)
    change_config(lambda config: config["sha256"].update({file.name: sha256(file)}))
    assert before != confidences("run", photos / "lab") == uncached("run", photos / "lab")


def test_a_16_bit_image_is_cached_for_the_levels_that_it_was_read_by(passes):
    Image.fromarray(np.asarray(picture(0).convert("L")) * np.uint16(16)).save("deep.png")
    found = []
    for white in (4095, 16383):
        change_config(
            lambda config, white=white: config["preprocessing"].update(levels={"16-bit": [0, white]})
        )
        found.append(confidences("run", "deep.png"))
        assert found[-1] == uncached("run", "deep.png")
    assert found[0] != found[1]


def sizes():
    return {entry.path: entry.size for entry in upkeep.entries()}


def test_new_images_never_push_training_data_out_and_are_the_first_to_go(passes, monkeypatch):
    trained, row = sizes(), 4 * nudg.load("run").frozen.width + 12
    monkeypatch.setenv("NUDG_CACHE_GB", str((sum(trained.values()) + 5.5 * row) / 1e9))
    assert confidences("run", "site") == uncached("run", "site")
    assert [size for _, size in sizes().items() - trained.items()] == [5 * row]
    assert upkeep.make_room(row)
    assert sizes() == trained


def test_a_stream_of_new_images_takes_bounded_room_and_keeps_the_latest(passes, monkeypatch):
    monkeypatch.setattr(features, "_MOST_IMAGES", 9)
    draw_photos(Path("later"), ["new"], count=2, size=(26, 26))
    counts = []
    for images in ("site", "site", "site", "later", "later", "site"):
        confidences("run", images)
        counts.append(passes())
    assert counts == [12, 3, 3, 6, 0, 12]


def test_a_fine_tuned_model_passes_new_images_once_too(photos, passes):
    for trial in (0, 1):
        nudg.train(photos, out=f"tuned{trial}", trial=trial, **TINY | {"steps": 2})
        passes()
        first = confidences(f"tuned{trial}", "site")
        cli("monitor", f"tuned{trial}", "site")
        cli("evaluate", f"tuned{trial}", "site/new")
        assert passes() == 12
        assert first == confidences(f"tuned{trial}", "site") == uncached(f"tuned{trial}", "site")


def test_commands_use_bfloat16_where_it_is_fast_unless_told_not_to(photos, passes, monkeypatch):
    monkeypatch.setattr(device, "_has_fast_bfloat16", lambda _: True)
    assert confidences("run", "site") == uncached("run", "site")  # Its training asked for float32.
    nudg.train(photos, out="fast", **FROZEN | {"precision": "auto"})
    passes()
    rounded = confidences("fast", photos)
    assert passes() == 0
    exact = [
        each["confidence"]
        for each in cli_json("predict", "fast", photos, "--precision", "float32")["predictions"]
    ]
    assert rounded != uncached("fast", photos) == exact
    assert rounded == pytest.approx(exact, abs=0.1)
    assert "bfloat16" in refusal("predict", "fast", photos, "--precision", "half")


def test_a_resumed_run_leaves_its_model_free_to_use_bfloat16_elsewhere(photos, monkeypatch):
    monkeypatch.setattr(device, "_has_fast_bfloat16", lambda _: False)
    with stopped_at(1):
        nudg.train(photos, out="run", **FROZEN | {"precision": "auto"})
    assert (
        nudg.load(nudg.train(photos, out="run", **FROZEN | {"precision": "auto"}).model).precision == "auto"
    )


@pytest.mark.parametrize("fault", ["unwritable", "damaged"])
def test_predictions_do_not_depend_on_the_cache(passes, cold_cache, fault):
    confidences("run", "site")
    if fault == "unwritable":
        shutil.rmtree(cold_cache)
        cold_cache.touch()
    for file in cold_cache.rglob("rows"):
        file.write_bytes(bytes(file.stat().st_size))
    assert confidences("run", "site") == uncached("run", "site")
