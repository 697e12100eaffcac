"""Speed must not change the answer."""

import copy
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
from nudg.methods.registry import load_methods
from nudg.models import fast_layers
from nudg.models.backbones import fetch_backbone
from nudg.models.fast_layers import FastConv2d, FastLinear
from nudg.training import compiling
from nudg.training.feed import STEPS_AHEAD, StreamedFeed
from nudg.training.settings import RunSettings

CPU = torch.device("cpu")


def assert_same_value_and_gradient(fast, plain, fast_inputs, plain_inputs=None):
    torch.testing.assert_close(fast, plain)
    upstream = torch.randn_like(plain)
    torch.testing.assert_close(
        torch.autograd.grad(fast, fast_inputs, upstream),
        torch.autograd.grad(plain, plain_inputs or fast_inputs, upstream),
    )


@pytest.mark.parametrize(
    ("kernel", "stride", "padding", "shape"),
    [(3, 1, 1, (2, 2)), (3, 2, 1, (7, 4)), (1, 2, 0, (4, 4)), (3, 1, 1, (9, 9))],
)
def test_a_convolution_over_small_maps(kernel, stride, padding, shape, monkeypatch):
    monkeypatch.setattr(fast_layers, "has_slow_blas", lambda: False)
    layer = FastConv2d(256, 257, kernel, stride, padding).double().to(memory_format=torch.channels_last)
    maps = torch.randn(3, 256, *shape, dtype=torch.float64, requires_grad=True)
    assert_same_value_and_gradient(layer(maps), nn.Conv2d.forward(layer, maps), [maps, *layer.parameters()])


@pytest.mark.parametrize("shape", [(3, 100, 8), (300, 8), (2, 8)])
def test_a_linear_layer_as_a_convolution(shape, monkeypatch):
    monkeypatch.setattr(fast_layers, "has_slow_blas", lambda: True)
    layer, rows = FastLinear(8, 5).double(), torch.randn(shape, dtype=torch.float64, requires_grad=True)
    assert_same_value_and_gradient(layer(rows), nn.Linear.forward(layer, rows), [rows, *layer.parameters()])


@pytest.mark.parametrize("is_live", [False, True])
@pytest.mark.parametrize("name", ["resnet10t", "test_resnet", "seresnext26d_32x4d"])
def test_folded_batch_norm(name, is_live):
    plain = timm.create_model(name, num_classes=0).double().train(is_live)
    for layer in plain.modules():
        if isinstance(layer, nn.BatchNorm2d):
            for tensor in (layer.weight, layer.bias, layer.running_mean, layer.running_var):
                nn.init.uniform_(tensor, 0.5, 1.5)
    # A copy, as the averages make, must fold its own layers and not the original's.
    fast = copy.deepcopy(fetch_backbone(name, 48, pretrained=False)).double().train(is_live)
    fast.body.load_state_dict(plain.state_dict())
    images = torch.randn(4, 3, 48, 48, dtype=torch.float64)
    assert_same_value_and_gradient(fast(images), plain(images), [*fast.parameters()], [*plain.parameters()])
    torch.testing.assert_close(fast.body.state_dict(), plain.state_dict())


def test_folding_keeps_fewer_feature_maps():
    def kept(model):
        maps = {}
        hooks = lambda tensor: maps.setdefault(tensor.data_ptr(), tensor), lambda tensor: tensor
        with torch.autograd.graph.saved_tensors_hooks(*hooks):
            model(torch.randn(5, 3, 96, 96))
        return sum(tensor.nbytes for tensor in maps.values() if len(tensor) == 5)

    plain = timm.create_model("test_resnet", num_classes=0).eval()
    assert kept(fetch_backbone("test_resnet", 96, pretrained=False)) < 0.9 * kept(plain)


def test_a_step_on_a_resnet_equals_plain_pytorch(photos):
    resnet = {"backbone": "resnet10t", "pretrained": False, "image_size": 32}
    parts = assemble(photos, "erm-nu", **resnet, optimizer="sgd", lr=0.1, nu=0.5)
    plain, head = timm.create_model("resnet10t", num_classes=0).eval(), nn.Linear(512, 3)
    plain.load_state_dict(parts.network.backbone.body.state_dict())
    head.load_state_dict(parts.network.head.state_dict())
    optimizer = torch.optim.SGD([*plain.parameters(), *head.parameters()], lr=0.1, momentum=0.9)
    for step in (3, 4):
        batch = parts.batch(step)
        parts.method.step(batch)
        optimizer.zero_grad()
        features = plain(batch.inputs.contiguous())
        values = torch.linalg.svdvals(features.double())
        (nn.functional.cross_entropy(head(features), batch.labels) + 0.5 * values.sum() / 18).backward()
        optimizer.step()
    torch.testing.assert_close(
        parts.network.backbone.body.state_dict(), plain.state_dict(), rtol=0, atol=1e-4
    )


@pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
def test_a_compiled_run_has_the_plain_gradient_and_resumes_exactly(photos):
    found = []
    for choice in ("off", "on"):
        parts = assemble(photos, "erm-nu", compile=choice)
        features = parts.network.features(parts.batch(5).inputs)
        assert ("Compiled" in features.grad_fn.name()) is (choice == "on")
        found.append(
            [features, torch.autograd.grad(features.square().sum(), [*parts.network.backbone.parameters()])]
        )
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-3)

    nudg.train(photos, out="unbroken", compile="on", **TINY)
    with stopped_at(9):
        nudg.train(photos, out="resumed", compile="on", **TINY)
    assert nudg.train(photos, out="resumed", compile="on", **TINY).resumed_from_step == 10
    assert_same_weights("unbroken", "resumed")


@pytest.mark.parametrize(
    ("method", "settings", "has_compiler", "expected"),
    [
        ("erm", {}, True, True),
        ("coral", {}, True, True),
        ("erm", {}, False, False),
        ("erm", {"steps": 100}, True, False),
        ("erm", {"compile": "off"}, True, False),
        ("erm", {"tune": "adapter"}, True, False),
        ("mixstyle", {}, True, False),
        ("and-mask", {}, True, False),
    ],
)
def test_only_a_long_plain_run_compiles_by_itself(monkeypatch, method, settings, has_compiler, expected):
    monkeypatch.setattr(compiling, "_has_compiler", lambda device: has_compiler)
    chosen = compiling.should_compile(
        RunSettings(**settings), load_methods()[method], 3, torch.device("cuda")
    )
    assert chosen is expected
    assert not compiling.should_compile(RunSettings(**settings), load_methods()[method], 3, CPU)


def test_compiling_what_cannot_be_is_refused(photos, monkeypatch):
    assert "cannot be compiled" in refusal("train", photos, "--method", "mixstyle", *flags(compile="on"))
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert "C++ compiler" in refusal("train", photos, *flags(compile="on"))


@pytest.mark.parametrize("tune", ["all", "adapter"])
def test_a_streamed_run_equals_a_held_one(photos, monkeypatch, tune):
    nudg.train(photos, out="held", **TINY | {"tune": tune})
    monkeypatch.setattr(Compute, "room_for_data", 0)
    nudg.train(photos, out="streamed", **TINY | {"tune": tune})
    assert_same_weights("held", "streamed")


def test_streaming_reads_ahead_and_holds_few_batches():
    feed = StreamedFeed(lambda rows: np.array([*rows, threading.get_ident()]), Compute(CPU))
    for step in range(100):
        feed.expect(np.array([step]))
    found = [feed(np.array([step])).tolist() for step in range(100)]
    assert [row for row, _ in found] == list(range(100))
    read_ahead = [row for row, thread in found if thread != threading.get_ident()]
    assert read_ahead == list(range(99 - STEPS_AHEAD, 100))
