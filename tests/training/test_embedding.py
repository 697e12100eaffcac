"""`nudg embed` and `model.embed`."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from samples import TINY, cli_json, refusal, save, weights

import nudg

BACKBONE = {"backbone": "small-cnn", "image_size": 16}
FLAGS = "--backbone", "small-cnn", "--image-size", 16


@pytest.mark.parametrize("method", ["swad-nu", "coral"])
def test_training_on_the_file_equals_training_the_adapter(photos, tmp_path, method):
    data = shutil.copytree(photos, tmp_path / "photos")
    for index in range(6):  # Near copies, which only the images can show to be so.
        save(
            Image.open(data / f"lab/cup/{index:02d}.png").resize((40, 40)), data / f"lab/cup/large{index}.png"
        )
    assert cli_json("embed", data, "--out", "x.npz", *FLAGS)["images"] == 114
    options = {"method": method, "target": "yard", "steps": 21, "nu_delay": 2}
    images = nudg.train(data, out="images", views=0, **options, **BACKBONE)
    features = nudg.train("x.npz", out="features", **options)
    assert features.details["targets"] == images.details["targets"]
    trained = {name: value for name, value in weights("images").items() if name.startswith("network.")}
    torch.testing.assert_close(weights("features"), trained, rtol=0, atol=0)


def test_a_trained_model_gives_what_its_last_layer_reads(photos):
    model = nudg.load(nudg.train(photos, out="run", **TINY).model)
    cli_json("embed", photos, "--model", "run", "--out", "x.npz")
    stored = np.load("x.npz")
    files = [photos / path for path in stored["paths"]]
    assert stored["labels"].tolist() == [file.parent.name for file in files]
    np.testing.assert_allclose(model.embed(files), stored["features"], atol=1e-5)
    logits = model.network.head(torch.from_numpy(stored["features"])) / model.temperature
    expected = [found.confidence for found in model.predict(files)]
    np.testing.assert_allclose(logits.softmax(1).amax(1).detach(), expected, atol=1e-5)
    with pytest.raises(ValueError, match=r"Cannot embed missing\.png"):
        model.embed([files[0], "missing.png"])
    assert "is a file of features" in refusal("predict", "run", "x.npz")


def test_unlabelled_images_are_embedded_for_a_model_of_features(photos):
    assert "--unlabelled" in refusal("embed", photos / "lab/cup", "--out", "new.npz", *FLAGS)
    cli_json("embed", photos / "lab/cup", "--out", "new.npz", "--unlabelled", *FLAGS)
    cli_json("embed", photos, "--out", "all.npz", *FLAGS)
    new, everything = np.load("new.npz"), np.load("all.npz")
    assert "labels" not in new
    assert new["paths"][0] == str(photos / "lab/cup/00.png")
    np.testing.assert_array_equal(new["features"], everything["features"][:12])


def test_embed_writes_only_a_new_npz(photos):
    assert ".npz" in refusal("embed", photos, "--out", "x.csv")
    assert "never writes" in refusal("embed", photos, "--out", photos / "x.npz")
    assert "Unknown setting" in refusal("embed", photos, "--out", "x.npz", "--set", "lr=1")
