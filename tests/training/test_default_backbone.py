"""The real SigLIP, if the Hugging Face cache has it, as after one run on photos. No server is asked."""

import os
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers
from PIL import Image, ImageDraw
from samples import save

import nudg

REPOSITORY = "google/siglip-base-patch16-224"
SIDES = {"circle": 90, "square": 4, "triangle": 3}


@pytest.fixture
def siglip():
    for name in ("config.json", "preprocessor_config.json", "tokenizer_config.json", "model.safetensors"):
        if not isinstance(file := huggingface_hub.try_to_load_from_cache(REPOSITORY, name), str):
            pytest.skip(f"needs SigLIP in the Hugging Face cache: hf download {REPOSITORY}")
    return Path(file).parent


def offline(*arguments):
    """In a process of its own, since huggingface_hub reads that variable only once."""
    command = [sys.executable, "-m", "nudg", *arguments]
    done = subprocess.run(command, env=os.environ | {"HF_HUB_OFFLINE": "1"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def draw(shape, ink, paper, circle):
    image = Image.new("RGB", (224, 224), paper)
    ImageDraw.Draw(image).regular_polygon(circle, SIDES[shape], fill=ink)
    return image


def test_siglip_gives_its_published_features_reads_names_and_trains(siglip):
    places = {"red": (112, 112, 90), "green": (70, 80, 55), "blue": (150, 150, 60)}
    for shape in SIDES:
        for ink, circle in places.items():
            for domain, paper in {"day": "white", "night": "black"}.items():
                save(draw(shape, ink, paper, circle), Path("shapes", domain, shape, f"{circle[0]}.png"))
    offline("embed", "shapes", "--out", "shapes.npz", "--set", "precision=float32")

    stored = np.load("shapes.npz")
    images = [Image.open(Path("shapes", path)) for path in stored["paths"][[0, -1]]]
    pixels = transformers.AutoImageProcessor.from_pretrained(siglip)(images, return_tensors="pt")
    with torch.no_grad():
        expected = transformers.SiglipVisionModel.from_pretrained(siglip)(**pixels).pooler_output
    np.testing.assert_allclose(stored["features"][[0, -1]], expected, atol=0.01)

    # Chance is a third. This method learns from no image, so only the folders' names can tell it.
    assert nudg.train("shapes.npz", method="zero-shot", target="night").target_accuracy["night"] > 0.85

    offline(
        "train", "shapes", "--steps", "21", "--set", "views=1", "--set", "precision=float32", "--out", "run"
    )
    unseen = [draw(shape, "purple", "yellow", (105, 120, 75)) for shape in SIDES]
    assert [each.label for each in nudg.load("run").predict(unseen)] == list(SIDES)
