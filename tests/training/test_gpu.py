"""The GPU's paths against the CPU's. The norm's are in tests/core/test_nuclear.py."""

import pytest
import torch
from samples import TINY, assemble, cli, cli_json, flags, needs_cuda, stopped_at

import nudg
from nudg.base.device import Compute
from nudg.methods.registry import load_methods
from nudg.training.feed import HeldFeed

needs_mps = [pytest.mark.gpu, pytest.mark.skipif(not torch.backends.mps.is_available(), reason="needs MPS")]
either_gpu = pytest.mark.parametrize(
    "device", [pytest.param("cuda", marks=needs_cuda), pytest.param("mps", marks=needs_mps)]
)
cuda = pytest.mark.parametrize("device", [pytest.param("cuda", marks=needs_cuda)])
RESNET = {"backbone": "resnet10t", "pretrained": False, "image_size": 32, "augment": "full"}


def loss_and_gradient(photos, **settings):
    parts = assemble(photos, "erm-nu", **RESNET | settings)
    loss = parts.method.objective(parts.batch(5))
    gradients = torch.autograd.grad(loss, parts.method.parameters_of())
    return loss.item(), torch.cat([gradient.flatten() for gradient in gradients]).cpu()


@either_gpu
def test_a_batch_is_the_cpus(photos, device):
    theirs, ours = (assemble(photos, **RESNET, device=each).batch(3) for each in ("cpu", device))
    torch.testing.assert_close(ours.inputs.cpu(), theirs.inputs, rtol=0, atol=1e-3)
    assert ours.labels.tolist() == theirs.labels.tolist()


@cuda
@pytest.mark.parametrize("compile", ["off", "on"])
@pytest.mark.parametrize(("precision", "error"), [("float32", 0.05), ("bfloat16", 0.3)])
def test_the_loss_and_gradient_are_the_cpus(photos, device, compile, precision, error):
    expected_loss, expected = loss_and_gradient(photos)
    loss, gradient = loss_and_gradient(photos, device=device, precision=precision, compile=compile)
    assert loss == pytest.approx(expected_loss, rel=0.01)
    assert (gradient - expected).norm() < error * expected.norm()


@cuda
@pytest.mark.parametrize("is_held", [True, False])
def test_a_step_never_waits_for_the_device(photos, monkeypatch, device, is_held):
    if not is_held:
        monkeypatch.setattr(Compute, "room_for_data", 0)
    parts = assemble(photos, "erm-nu", **RESNET, device=device, precision="auto")
    assert isinstance(parts.inputs.training_feed, HeldFeed) is is_held
    swad = nudg.SWAD(parts.network)
    parts.method.step(parts.batch(4))
    torch.cuda.set_sync_debug_mode("error")
    try:
        for step in (5, 6):
            parts.method.step(parts.batch(step))
            swad.update()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert parts.method.penalties[-1] > 0


@cuda
@pytest.mark.parametrize(
    "name", [name for name, kind in load_methods().items() if "groups" not in kind.needs]
)
def test_every_method_steps(photos, device, name):
    parts = assemble(photos, f"{name}-nu", **RESNET, device=device, precision="auto")
    before = parts.network.head.weight.clone()
    assert all(parts.method.step(parts.batch(step)).isfinite() for step in (4, 5, 6))
    assert not parts.network.head.weight.equal(before)


@either_gpu
@pytest.mark.parametrize("tune", ["all", "adapter"])
def test_a_run_resumes_and_loads_on_the_cpu(photos, device, tune):
    settings = TINY | {"device": device, "precision": "auto", "tune": tune, "augment": "full", "steps": 61}
    with stopped_at(9):
        nudg.train(photos, target="yard", out="run", **settings)
    result = nudg.train(photos, target="yard", out="run", **settings)
    assert result.resumed_from_step == 10
    on_cpu = cli_json("evaluate", "run", photos, "--target", "yard", "--device", "cpu")
    assert on_cpu["accuracy"] == pytest.approx(result.target_accuracy["yard"], abs=0.06)


@cuda
def test_a_batch_that_does_not_fit_names_the_setting(photos, device):
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(2**30 / torch.cuda.mem_get_info()[1])
    try:
        too_large = RESNET | {"device": device, "image_size": 512, "batch_size": 128}
        assert "--batch-size" in cli("train", photos, *flags(**too_large), status=1).stderr
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
