"""A saved model opens as plain PyTorch under any version of its library, or is refused by name."""

import copy
import json
import shutil
import subprocess
import sys
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from backbones import local_backbone
from PIL import Image
from released.transformers.write import IMAGES, MODELS
from safetensors.torch import load_file, save_file
from samples import PROJECT, TINY, cli_json, read_json, refusal, weights
from torch import nn

import nudg
from nudg.base.errors import UsageError
from nudg.models.backbones import backbone as backbone_module
from nudg.models.backbones.lookup import fetch_backbone
from nudg.models.backbones.plain_transformer import plain_transformer
from nudg.models.saving import save_model

STORED = PROJECT / "tests/released/transformers"


@pytest.fixture(scope="module")
def trained(photos, tmp_path_factory):
    settings = {"backbone": "resnet10t", "pretrained": False, "steps": 3}
    return nudg.train(photos, out=tmp_path_factory.mktemp("run"), **TINY | settings).model


@pytest.fixture
def model(trained):
    return Path(shutil.copytree(trained, "model"))


def change_config(model, change):
    config = read_json(model / "config.json")
    change(config)
    (model / "config.json").write_text(json.dumps(config))


def drop_checksums(model):
    """A model of format 1 has none."""
    change_config(model, lambda config: config["sha256"].clear())


def zero_a_stretch(file):
    content = file.read_bytes()
    file.write_bytes(content[:-64] + bytes(32) + content[-32:])


class LowRank(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer
        self.update = nn.Conv2d(layer.in_channels, layer.out_channels, 1, layer.stride, bias=False)
        nn.init.zeros_(self.update.weight)

    def forward(self, maps):
        return self.layer(maps) + self.update(maps)


@pytest.mark.parametrize("change", ["hook", "wrapper", "fx"])
def test_a_loaded_model_is_plain_pytorch(trained, change):
    model, images = nudg.load(trained), torch.rand(16, 3, 64, 64)
    body = model.network.backbone.body
    for layer in body.modules():
        if isinstance(layer, nn.BatchNorm2d):  # Far from the identity, so that a second pass would show.
            nn.init.constant_(layer.weight, 1.5)
    expected, block = model(images), body.layer1[0]
    if change == "hook":
        block.conv1.register_forward_hook(lambda layer, inputs, maps: maps + 0)
    elif change == "wrapper":
        block.conv1 = LowRank(block.conv1)
    else:
        model = torch.fx.symbolic_trace(model)
    torch.testing.assert_close(model(images), expected, atol=1e-3, rtol=1e-3)
    assert not [layer for layer in body.modules() if type(layer).__module__.startswith("nudg")]


def test_the_layout_of_images_follows_the_device(trained, monkeypatch):
    normalise, images = nudg.load(trained).normalise, IMAGES.contiguous(memory_format=torch.channels_last)
    assert not normalise(images).is_contiguous()
    monkeypatch.setattr(backbone_module, "memory_format", lambda device: torch.contiguous_format)
    assert normalise(images).is_contiguous()


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("version", ["5.0.0", "5.27.1"])
def test_a_released_model_from_any_version_of_transformers_predicts_as_it_did(version, name):
    expected = torch.tensor(read_json(STORED / version / name / "logits.json"))
    found = nudg.load(STORED / version / name)(IMAGES)
    torch.testing.assert_close(found, expected, atol=1e-3 * expected.abs().max().item(), rtol=0)


@pytest.mark.parametrize(
    ("kind", "changes", "method"),
    [
        ("dinov2", {"use_swiglu_ffn": True}, "erm"),
        ("dinov3_vit", {"use_gated_mlp": True}, "erm"),
        ("vit_mae", {}, "arm"),
        ("swin", {}, "mdsdi"),
        ("siglip2", {}, "erm"),
    ],
)
def test_weights_are_saved_under_the_names_of_the_librarys_checkpoints(photos, kind, changes, method):
    settings = TINY | {"backbone": local_backbone(kind, **changes), "steps": 5}
    result = nudg.train(photos, method=method, target="yard", out="run", **settings)
    prefix, own = "network.featurizer.backbone.body.", load_file("backbone/model.safetensors")
    tower = [name.removeprefix("vision_model.") for name in own if name.startswith("vision_model.")]
    assert {name.removeprefix(prefix) for name in weights("run") if name.startswith(prefix)} == {
        *(tower or own)
    }
    assert cli_json("evaluate", "run", photos, "--target", "yard")["domains"] == result.target_accuracy


def test_the_librarys_checkpoint_loads_as_the_library_loads_it():
    name = local_backbone("dinov2", use_swiglu_ffn=True)
    backbone, stored = fetch_backbone(name, 16, pretrained=False), load_file("backbone/model.safetensors")
    stored = {f"body.{key}": tensor for key, tensor in stored.items()}
    copied = copy.deepcopy(backbone)
    copied.load_state_dict(stored)
    torch.testing.assert_close(
        copied(IMAGES), transformers.AutoModel.from_pretrained(name)(IMAGES).pooler_output
    )
    torch.testing.assert_close(copied.portable_state(), stored, atol=0, rtol=0)


def test_a_checkpoint_whose_parameters_come_in_another_order_is_refused():
    backbone = fetch_backbone(local_backbone("vit"), 16)
    state = backbone.state_dict()
    backbone.load_state_dict(state)
    reordered = OrderedDict(reversed(state.items()))
    reordered._metadata = state._metadata
    with pytest.raises(UsageError, match="Finish the run under that version"):
        backbone.load_state_dict(reordered)


def test_a_model_keeps_its_levels_for_deep_images(trained):
    model, grey = nudg.load(trained), np.arange(256, dtype=np.uint8).reshape(16, 16)
    model.levels = {"16-bit": [0, 2550]}
    save_model(model, Path("deep"), "")
    deep, plain = nudg.load("deep").predict([Image.fromarray(grey * np.uint16(10)), Image.fromarray(grey)])
    assert deep.confidence == pytest.approx(plain.confidence, abs=1e-6)


def test_a_zeroed_stretch_of_the_weights_is_refused(model, photos):
    with (model / "model.safetensors").open("r+b") as file:
        file.seek(-(10**6), 2)
        file.write(bytes(4096))
    assert "model.safetensors is damaged" in refusal("predict", model, photos)


def test_weights_that_are_not_finite_are_refused(model, photos):
    drop_checksums(model)
    save_file(weights(".") | {"network.head.bias": torch.full([3], torch.nan)}, "changed")
    shutil.move("changed", model / "model.safetensors")
    assert "network.head.bias" in refusal("predict", model, photos)


def test_an_output_that_is_not_finite_is_no_label(trained, photos):
    model = nudg.load(trained)
    model.network.head.register_forward_hook(lambda *call: call[2] * torch.tensor([[1], [torch.inf]]))
    sound, broken = model.predict([photos / "lab/cup/00.png", photos / "lab/cup/01.png"])
    assert sound.label in model.classes
    assert (broken.label, broken.confidence, broken.top) == (None, None, ())
    assert "not a finite number" in broken.error


def test_every_key_of_the_configuration_is_checked(model):
    whole = read_json(model / "config.json")
    places = [[key] for key in whole.keys() - {"format_version"}]
    places += [[part, key] for part in ("backbone", "preprocessing", "network") for key in whole[part]]
    for *parents, key in places:
        for wrong in ({}, {key: [[]]}):
            config = copy.deepcopy(whole)
            holder = config[parents[0]] if parents else config
            del holder[key]
            holder |= wrong
            (model / "config.json").write_text(json.dumps(config))
            with pytest.raises(UsageError, match=rf"config\.json is damaged \(.*{key}"):
                nudg.load(model)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda config: config.update(temperature=0), "temperature"),
        (lambda config: config.update(classes="abc"), "classes"),
        (lambda config: config["preprocessing"].update(levels={"float": [1, 1]}), "levels"),
        (lambda config: config["classes"].pop(), "head"),
        (lambda config: config["network"].update(kind="other"), "other"),
        (lambda config: config["backbone"]["arguments"].clear(), "model_name"),
    ],
)
def test_a_configuration_that_cannot_be_right_is_refused(model, photos, change, named):
    change_config(model, change)
    message = refusal("predict", model, photos)
    assert "config.json" in message
    assert named in message


@pytest.mark.parametrize(
    ("kind", "size", "blocks"),
    [("dinov2", 16, 1), ("dinov2", 26, 4), ("dinov2", 12, 9), ("siglip", 16, 4), ("siglip", 24, 4)],
)
def test_the_default_backbones_in_torch_alone_give_the_librarys_features(kind, size, blocks):
    library = fetch_backbone(local_backbone(kind), size, blocks=blocks)
    for parameter in library.parameters():  # Biases and scales start out alike, which would hide a swap.
        nn.init.normal_(parameter, std=0.4)
    plain, images = plain_transformer(library.config), torch.randn(3, 3, size, size)
    plain.load_state_dict(library.portable_state())
    plain.load_state_dict(plain.state_dict())
    assert plain.width == library.width
    torch.testing.assert_close(plain(images), library(images), atol=1e-4, rtol=1e-4)


def test_predicting_with_a_default_backbone_imports_no_model_library(photos):
    settings = {"backbone": local_backbone("siglip"), "tune": "adapter", "steps": 3}
    nudg.train(photos, out="run", **TINY | settings)
    script = f"import sys, nudg; nudg.load('run').predict({str(photos / 'lab')!r}); print(*sys.modules)"
    imported = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert {"torch", "transformers", "timm", "sklearn"} & set(imported.split()) == {"torch"}


def test_what_a_layer_derived_from_earlier_weights_is_forgotten(photos):
    """In evaluation mode, LeViT keeps its attention biases from its first pass."""
    settings = TINY | {"backbone": local_backbone("levit"), "image_size": 64, "lr": 0.03, "steps": 9}
    model = nudg.load(nudg.train(photos, method="erm", **settings).model)
    images = torch.rand(4, 3, 64, 64)
    as_loaded = model.features(images)
    torch.testing.assert_close(as_loaded, model.train().eval().features(images), rtol=0, atol=0)
