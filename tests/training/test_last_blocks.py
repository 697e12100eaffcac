"""`--tune last`."""

from pathlib import Path

import numpy as np
import pytest
import torch
from backbones import local_backbone
from samples import TINY, assemble, assert_same_weights, cli, cli_json, refusal, stopped_at, weights

import nudg
from nudg.models.backbones.cutting import Front
from nudg.models.backbones.lookup import fetch_backbone
from nudg.models.tuning.last_blocks import LastBlocks

LAST = TINY | {"tune": "last", "steps": 9, "lr": 1e-3}


@pytest.mark.parametrize("kind", ["dinov2", "siglip", "clip", "vit", "swin", "resnet", "timm"])
def test_the_two_halves_have_the_wholes_features_and_gradients(kind):
    backbone, images = fetch_backbone(local_backbone(kind), 16, blocks=2), torch.rand(3, 3, 16, 16)
    front = Front(backbone, 2, 16)
    own = {name: backbone.get_parameter(name) for name in front.behind}
    assert 0 < len(own) < len([*backbone.parameters()])
    found, expected = front.back(front(images).detach(), own), backbone(images)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(each.sin().sum(), [*own.values()]) for each in (found, expected))
    )


@pytest.mark.parametrize(
    ("kind", "method"), [("dinov2", "swad-nu"), ("timm", "coral-nu"), ("dinov2", "mdsdi")]
)
def test_it_resumes_exactly_and_the_saved_model_is_the_one_that_was_scored(photos, kind, method):
    options = LAST | {"backbone": local_backbone(kind), "method": method, "target": "yard"}
    result = nudg.train(photos, out="whole", **options)
    with stopped_at(5):
        nudg.train(photos, out="resumed", **options)
    nudg.train(photos, out="resumed", **options)
    assert_same_weights("whole", "resumed")
    model, files = nudg.load("whole"), sorted(photos.glob("yard/*/*"))
    right = [found.label == file.parent.name for found, file in zip(model.predict(files), files, strict=True)]
    assert sum(right) / len(right) == result.target_accuracy["yard"]
    rank = nudg.stable_rank(torch.from_numpy(model.embed(files)))
    assert rank.item() == pytest.approx(result.stable_rank, rel=1e-4)


def test_only_the_last_blocks_move_and_the_model_exports(photos):
    options = LAST | {"backbone": local_backbone("dinov2"), "last_blocks": 1}
    for out, lr in (("slow", 1e-3), ("fast", 1e-2)):
        nudg.train(photos, out=out, **options | {"lr": lr})
    slow, fast = weights("slow"), weights("fast")
    moved = [name for name in slow if not slow[name].equal(fast[name]) and ".head." not in name]
    assert any(".layer.4." in name for name in moved)
    assert all(".layer.4." in name or "body.layernorm" in name for name in moved)
    cli("export", "slow", "--out", "model.onnx")
    assert Path("model.onnx").exists()


def test_a_backbone_without_blocks_is_refused(photos):
    assert "Use --tune all" in refusal(
        "train", photos, "--tune", "last", "--backbone", "small-cnn", "--image-size", 16
    )


def test_a_probe_scores_the_saved_weights(photos):
    result = nudg.train(
        photos, target="yard", out="run", **LAST | {"backbone": local_backbone("dinov2"), "lr": 1e-2}
    )
    trainer = assemble(photos, backbone=str(Path("backbone").resolve()), tune="last")
    network = LastBlocks().for_inputs(nudg.load("run").network, trainer.network)
    outputs = trainer.evaluator.outputs(network, np.arange(72, 108), 36)
    assert nudg.stable_rank(torch.from_numpy(outputs.features)).item() == pytest.approx(
        result.stable_rank, rel=1e-5
    )
    assert cli_json("probe", "run")["images"] == 18
