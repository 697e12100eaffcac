"""Speed must not change the answer."""

import shutil
import threading

import numpy as np
import pytest
import timm
import torch
from samples import TINY, assemble, assert_same_weights, flags, refusal, stopped_at
from torch import nn

import nudg
from nudg.base.device import Compute
from nudg.inputs.feed import open_feed
from nudg.models.backbones.small_maps import SmallMapConv2d, use_small_map_convolutions

CPU = torch.device("cpu")


def test_a_step_on_a_resnet_equals_plain_pytorch(photos):
    resnet = {"backbone": "resnet10t", "pretrained": False, "image_size": 32}
    trainer = assemble(photos, "erm-nu", **resnet, optimizer="sgd", lr=0.1, nu=0.5)
    plain, head = timm.create_model("resnet10t", num_classes=0).eval(), nn.Linear(512, 3)
    plain.load_state_dict(trainer.network.backbone.body.state_dict())
    head.load_state_dict(trainer.network.head.state_dict())
    optimizer = torch.optim.SGD([*plain.parameters(), *head.parameters()], lr=0.1, momentum=0.9)
    for step in (3, 4):
        batch = trainer.batch(step)
        trainer.method.step(batch)
        optimizer.zero_grad()
        features = plain(batch.inputs.contiguous())
        values = torch.linalg.svdvals(features.double())
        (nn.functional.cross_entropy(head(features), batch.labels) + 0.5 * values.sum() / 18).backward()
        optimizer.step()
    torch.testing.assert_close(
        trainer.network.backbone.body.state_dict(), plain.state_dict(), rtol=0, atol=1e-4
    )


@pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
def test_a_compiled_run_has_the_plain_gradient_and_resumes_exactly(photos):
    found = []
    for choice in ("off", "on"):
        trainer = assemble(photos, "erm-nu", compile=choice)
        features = trainer.network.features(trainer.batch(5).inputs)
        assert ("Compiled" in features.grad_fn.name()) is (choice == "on")
        found.append(
            [features, torch.autograd.grad(features.square().sum(), [*trainer.network.backbone.parameters()])]
        )
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-3)

    nudg.train(photos, out="unbroken", compile="on", **TINY)
    with stopped_at(9):
        nudg.train(photos, out="resumed", compile="on", **TINY)
    assert nudg.train(photos, out="resumed", compile="on", **TINY).resumed_from_step == 10
    assert_same_weights("unbroken", "resumed")


def test_compiling_what_cannot_be_is_refused(photos):
    assert "cannot be compiled" in refusal("train", photos, "--method", "mixstyle", *flags(compile="on"))


@pytest.mark.parametrize("tune", ["all", "adapter"])
def test_a_streamed_run_equals_a_held_one(photos, monkeypatch, tune):
    nudg.train(photos, out="held", **TINY | {"tune": tune})
    monkeypatch.setattr(Compute, "room_for_data", 0)
    nudg.train(photos, out="streamed", **TINY | {"tune": tune})
    assert_same_weights("held", "streamed")


def test_streaming_reads_ahead_and_holds_few_batches(monkeypatch):
    monkeypatch.setattr(Compute, "room_for_data", 0)
    feed, drawn = (
        open_feed(lambda rows: np.array([*rows, threading.get_ident()]), np.arange(100), Compute(CPU)),
        [],
    )
    batches = feed(drawn.append(step) or np.array([step]) for step in range(100))
    for step, (row, thread) in enumerate(batches):
        assert (row, thread != threading.get_ident()) == (step, True)
        assert min(100, step + 2) <= len(drawn) <= step + 8


@pytest.mark.parametrize(
    ("kernel", "stride", "padding", "shape"),
    [(3, 1, 1, (2, 2)), (3, 2, 1, (7, 4)), (1, 2, 0, (4, 4)), ((1, 3), 1, (0, 1), (3, 2)), (3, 1, 1, (9, 9))],
)
def test_a_convolution_over_small_maps(kernel, stride, padding, shape):
    plain = nn.Conv2d(256, 257, kernel, stride, padding).double().to(memory_format=torch.channels_last)
    use_small_map_convolutions(fast := nn.Sequential(plain))
    assert type(fast[0]) is SmallMapConv2d
    maps = torch.randn(3, 256, *shape, dtype=torch.float64, requires_grad=True)
    found = [
        [output, torch.autograd.grad(output.square().sum(), [maps, *plain.parameters()])]
        for output in (fast(maps), plain(maps))
    ]
    torch.testing.assert_close(*found)
