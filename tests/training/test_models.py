import shutil
import socket
from pathlib import Path

import pytest
import torch
from backbones import local_backbone
from PIL import Image
from samples import TINY, assemble, cli_json, flags, refusal
from torch import nn

import nudg
from nudg.models.backbones.lookup import fetch_backbone


@pytest.mark.parametrize("tune", ["all", "adapter"])
@pytest.mark.parametrize("kind", ["timm", "dinov2", "vit", "resnet"])
def test_a_model_loads_offline_and_scores_as_it_did(photos, monkeypatch, kind, tune):
    result = nudg.train(
        photos,
        target="yard",
        out="run",
        **TINY | {"backbone": local_backbone(kind), "tune": tune, "steps": 9},
    )
    shutil.rmtree("backbone")
    shutil.move(result.model, "elsewhere")
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda *address, **options: pytest.fail("It used the network.")
    )
    figures = cli_json("evaluate", "elsewhere", photos, "--target", "yard", "--device", "cpu")
    assert figures["domains"] == result.target_accuracy
    model, file = nudg.load("elsewhere"), photos / "yard/cup/00.png"
    by_path, in_memory = model.predict([file, Image.open(file)])
    assert isinstance(model, nn.Module)
    assert (by_path.label, by_path.confidence) == (in_memory.label, pytest.approx(in_memory.confidence))


def test_a_timm_transformer_takes_any_image_size(photos):
    result = nudg.train(
        photos, **TINY | {"backbone": "test_vit", "pretrained": False, "image_size": 32, "steps": 4}
    )
    assert nudg.load(result.model)(torch.rand(2, 3, 32, 32)).shape == (2, 3)
    assert "convolutional stages" in refusal(
        "train", photos, "--method", "miro", *flags(backbone="test_vit", pretrained=False)
    )


def test_an_adapter_reads_the_last_four_class_tokens_and_the_mean_patch():
    backbone, images = fetch_backbone(local_backbone("dinov2"), 16, blocks=4), torch.randn(2, 3, 16, 16)
    body, tokens = backbone.body, []
    states = body.embeddings(images)
    for layer in body.encoder.layer:
        states = layer(states)
        tokens.append(body.layernorm(states))
    torch.testing.assert_close(
        backbone(images), torch.cat([*(block[:, 0] for block in tokens[1:]), tokens[-1][:, 1:].mean(1)], 1)
    )


@pytest.mark.parametrize("frozen", [True, False])
def test_frozen_batch_norm_keeps_its_statistics_but_learns_its_scale(photos, frozen):
    trainer = assemble(photos, backbone="test_resnet", pretrained=False, freeze_bn=frozen)
    trainer.method.step(trainer.batch(0))
    layer = trainer.network.backbone.body.bn1
    assert bool((layer.running_mean == 0).all()) is frozen
    assert (layer.weight != 1).any()


def test_a_missing_or_damaged_model(photos):
    assert "no model" in refusal("predict", photos, photos)
    nudg.train(photos, out="run", **TINY | {"steps": 4})
    Path("run/model/model.safetensors").write_bytes(b"cut")
    assert "damaged" in refusal("predict", "run", photos)
