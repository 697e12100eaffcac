from pathlib import Path

import numpy as np
import pytest
import torch
from backbones import TRANSFORMER, local_backbone
from PIL import Image
from samples import TINY, cli_json, save
from torch import nn

import nudg
from nudg.cli import explain
from nudg.models.backbones.backbone import Backbone, BackboneConfig
from nudg.models.featurizers import TunedBackbone
from nudg.models.heat_maps import _as_maps, _token_evidence, heat_maps
from nudg.models.image_classifier import ImageClassifier
from nudg.models.networks import Network
from nudg.models.tuning.all_weights import AllWeights


def marked(seed, channel, corner):
    """Dark noise, in which only a square in one corner tells the class."""
    pixels = np.random.default_rng(seed).integers(0, 40, (32, 32, 3), np.uint8)
    top, left = (20 * part for part in divmod(corner, 2))
    pixels[top : top + 12, left : left + 12] = 255 * np.eye(3)[channel]
    return Image.fromarray(pixels)


@pytest.fixture(scope="module")
def squares(tmp_path_factory):
    root = tmp_path_factory.mktemp("squares")
    for index in range(120):
        save(marked(index, index % 3, index % 4), root / "rgb"[index % 3] / f"{index}.png")
    return root


def own_network():
    return nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU(True), nn.AdaptiveAvgPool2d(1), nn.Flatten())


@pytest.mark.parametrize(
    ("kind", "tune"),
    [
        ("small-cnn", "all"),
        ("own", "all"),
        *((kind, tune) for kind in ("dinov2", "siglip") for tune in ("adapter", "last")),
        ("vit", "all"),
        ("swin", "adapter"),
        ("dinov3_vit", "adapter"),
    ],
)
def test_the_heat_lies_on_what_tells_the_class(squares, kind, tune):
    changes = {} if kind == "swin" else {"image_size": 32, "num_hidden_layers": 2}
    changes = {"vision_config": {**TRANSFORMER, **changes}} if kind == "siglip" else changes
    backbone = {"small-cnn": kind, "own": own_network}.get(kind) or local_backbone(kind, **changes)
    settings = TINY | {"backbone": backbone, "tune": tune, "image_size": 32, "augment": "none", "steps": 41}
    result = nudg.train(squares, method="erm", out="run", **settings)
    model = nudg.load(result.model, backbone=own_network if kind == "own" else None)
    images = [marked(1000 + index, index % 3, index % 4) for index in range(12)]
    with torch.inference_mode():
        explained = model.explain(images)
    assert [each.label for each in explained] == [each.label for each in model.predict(images)]
    corners = [each.heat.reshape(2, 16, 2, 16).sum((1, 3)).argmax() for each in explained]
    assert (
        np.mean(corners == np.arange(12) % 4) > 0.55
    )  # Chance is a quarter, and one class may be told by absence.
    assert all(parameter.grad is None for parameter in model.parameters())


def test_under_a_linear_head_it_is_the_class_activation_map():
    torch.manual_seed(0)
    body = nn.Sequential(nn.Conv2d(3, 5, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    backbone = Backbone(BackboneConfig("plain", "nudg", mean=(0, 0, 0), std=(1, 1, 1)), body, [])
    backbone.width = 5
    model = ImageClassifier(Network(TunedBackbone(backbone), 2, 1), "ab", 8, tuning=AllWeights())
    images = torch.rand(3, 3, 8, 8)
    sign = 2 * model(images).argmax(1) - 1
    maps = torch.einsum("n,c,nchw->nhw", sign, model.network.head.weight.diff(dim=0)[0], body[0](images))
    maps = (maps - maps.mean((1, 2), keepdim=True)).relu()
    torch.testing.assert_close(heat_maps(model, images)["heat"], maps / maps.amax((1, 2), keepdim=True))


def test_a_patch_that_serves_as_a_register_gets_no_heat():
    maps = torch.ones(2, 1, 2, 14, 14)
    maps[:, :, 0, 4:10, 4:10] = 4  # An object may be long too, but it covers many patches.
    maps[1, :, 0, 0, 13] = 50  # It grows only in the second layer.
    expected = torch.zeros(1, 14, 14)
    expected[:, 4:10, 4:10] = 2 * (4 - (36 * 4 + 159) / 195)
    torch.testing.assert_close(_token_evidence(maps, torch.ones_like(maps)), expected)


def test_tokens_and_channels_last_become_maps():
    maps = torch.rand(2, 5, 3, 3)
    tokens = torch.cat([torch.zeros(2, 2, 5), maps.flatten(2).mT], 1)
    assert all(_as_maps(each).equal(maps) for each in (maps, tokens, maps.permute(0, 2, 3, 1)))


@pytest.mark.parametrize(("kind", "method"), [("timm", "mdsdi"), ("resnet", "arm")])
def test_the_page(photos, kind, method, monkeypatch):
    nudg.train(photos, method=method, out="run", **TINY | {"backbone": local_backbone(kind), "steps": 3})
    monkeypatch.setattr(explain, "_MOST_ON_A_PAGE", 6)
    Path("<i>.png").write_text("no image")
    found = cli_json("explain", "run", "<i>.png", photos / "lab", "--out", "seen.html")["predictions"]
    assert [Path(each["path"]).parent.name for each in found] == ["", "cup", "cup", "mug", "mug", "pot"]
    page = Path("seen.html").read_text()
    assert (page.count("<img"), "<i>" in page, "No answer: it is not an image" in page) == (10, False, True)
