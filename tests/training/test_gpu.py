"""The GPU's paths against the CPU's. The norm's are in tests/core/test_nuclear.py."""

import dataclasses
from unittest import mock

import numpy as np
import pytest
import torch
from backbones import local_backbone
from samples import (
    TINY,
    TRAINED_METHODS,
    assemble,
    assert_same_weights,
    cli,
    cli_json,
    flags,
    needs_cuda,
    start,
    stopped_at,
    weights,
)
from torch import nn

import nudg
from nudg.base.device import Compute
from nudg.models.classifier import Classifier

needs_mps = [pytest.mark.gpu, pytest.mark.skipif(not torch.backends.mps.is_available(), reason="needs MPS")]
either_gpu = pytest.mark.parametrize(
    "device", [pytest.param("cuda", marks=needs_cuda), pytest.param("mps", marks=needs_mps)]
)
cuda = pytest.mark.parametrize("device", [pytest.param("cuda", marks=needs_cuda)])
RESNET = {"backbone": "resnet10t", "pretrained": False, "image_size": 32, "augment": "full"}


def loss_and_gradient(photos, dtype=torch.float32, **settings):
    """Every device is given the CPU's images, so that only the arithmetic of the step differs."""
    trainer = assemble(photos, "erm-nu", **RESNET | settings)
    images = assemble(photos, **RESNET).batch(5).inputs.to(trainer.compute.device, dtype)
    with trainer.compute.session():
        loss = trainer.method.to(dtype).objective(dataclasses.replace(trainer.batch(5), inputs=images))
        gradients = torch.autograd.grad(loss, trainer.method.parameters_of())
    return loss.item(), torch.cat([gradient.flatten() for gradient in gradients]).cpu()


@pytest.fixture(scope="module")
def errors(photos):
    """Gives the relative errors of the loss and of the gradient, against float64 on the CPU."""
    exact_loss, exact = loss_and_gradient(photos, torch.float64)

    def measure(**settings):
        loss, gradient = loss_and_gradient(photos, **settings)
        return abs(loss / exact_loss - 1), ((gradient - exact).norm() / exact.norm()).item()

    return measure


@either_gpu
def test_a_batch_is_the_cpus(photos, device):
    theirs, ours = (assemble(photos, **RESNET, device=each).batch(3) for each in ("cpu", device))
    torch.testing.assert_close(ours.inputs.cpu(), theirs.inputs, rtol=0, atol=1e-3)
    assert ours.labels.tolist() == theirs.labels.tolist()


@pytest.mark.parametrize(
    ("device", "compile"),
    [
        ("cpu", "off"),
        pytest.param("cuda", "off", marks=needs_cuda),
        pytest.param("cuda", "on", marks=needs_cuda),
        pytest.param("mps", "off", marks=needs_mps),
    ],
)
def test_the_loss_and_gradient_in_float32(errors, device, compile):
    loss_error, gradient_error = errors(device=device, compile=compile)
    assert loss_error < 1e-5
    assert gradient_error < 1e-3  # A CPU errs by 3e-7.


@cuda
@pytest.mark.parametrize("compile", ["off", "on"])
def test_bfloat16_errs_about_as_little_as_on_a_cpu(errors, device, compile):
    loss_error, gradient_error = errors(device=device, precision="bfloat16", compile=compile)
    assert loss_error < 2**-8  # One rounding to bfloat16.
    assert gradient_error < 2 * errors(precision="bfloat16")[1]  # Which is 2 or 3%.


@cuda
@pytest.mark.parametrize("precision", ["float32", "auto"])
def test_two_deterministic_runs_are_equal_to_the_bit(photos, device, precision):
    """Each has a process of its own, since one process would reuse its choice of kernels."""
    settings = RESNET | {"device": device, "precision": precision, "dropout": 0.1, "deterministic": True}
    for out in ("first", "second"):
        with start("train", photos, "--method", "swad-nu", "--out", out, *flags(**settings)) as process:
            _, messages = process.communicate()
        assert process.returncode == 0, messages
    assert_same_weights("first", "second")


@cuda
@pytest.mark.parametrize("is_held", [True, False])
def test_a_step_never_waits_for_the_device(photos, monkeypatch, device, is_held):
    if not is_held:
        monkeypatch.setattr(Compute, "room_for_data", 0)
    trainer = assemble(photos, "erm-nu", **RESNET, device=device, precision="auto")
    swad = nudg.SWAD(trainer.network)
    trainer.method.step(trainer.batch(4))
    torch.cuda.set_sync_debug_mode("error")
    try:
        for step in (5, 6):
            trainer.method.step(trainer.batch(step))
            swad.update()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert trainer.method.penalties[-1] > 0


@either_gpu
@pytest.mark.parametrize(
    "name", [name for name, kind in TRAINED_METHODS.items() if "groups" not in kind.needs]
)
def test_every_method_steps(photos, device, name):
    trainer = assemble(photos, f"{name}-nu", **RESNET, device=device, precision="auto")
    before = trainer.network.head.weight.clone()
    assert all(trainer.method.step(trainer.batch(step)).isfinite() for step in (4, 5, 6))
    assert not trainer.network.head.weight.equal(before)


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


@pytest.fixture(scope="module", params=["all", "adapter"])
def model(photos, tmp_path_factory, request):
    settings = TINY | {"tune": request.param, "steps": 61}
    return nudg.train(photos, target="yard", out=tmp_path_factory.mktemp("model"), **settings).model


def on_both(device, *arguments, out=None):
    """A command's result on the CPU and on the device, neither of which may use the other's features."""
    results = []
    for place, each in enumerate(("cpu", device)):
        cli("cache", "--clear")
        results.append(cli_json(*arguments, "--device", each, *(("--out", f"{place}{out}") if out else ())))
    return results


@either_gpu
@pytest.mark.usefixtures("cold_cache")
def test_a_saved_model_answers_as_on_the_cpu(model, photos, device):
    theirs, ours = (each["predictions"] for each in on_both(device, "predict", model, photos))
    assert [each["label"] for each in ours] == [each["label"] for each in theirs]
    np.testing.assert_allclose(*([it["confidence"] for it in each] for each in (ours, theirs)), atol=1e-4)
    theirs, ours = on_both(device, "monitor", model, photos / "yard", out=".html")
    assert ours["labels"] == theirs["labels"]
    assert ours["novel_share"] == pytest.approx(theirs["novel_share"], abs=0.06)
    on_both(device, "embed", photos, "--model", model, out=".npz")
    np.testing.assert_allclose(*(np.load(f"{place}.npz")["features"] for place in (1, 0)), atol=1e-3)


@either_gpu
@pytest.mark.usefixtures("cold_cache")
def test_a_model_is_adapted_as_on_the_cpu(model, photos, device):
    on_both(device, "adapt", model, photos / "yard", "--class-shares", "same", out="-adapted")
    torch.testing.assert_close(weights("1-adapted"), weights("0-adapted"), rtol=0, atol=1e-2)


@either_gpu
def test_a_fit_scores_about_as_on_the_cpu(photos, device):
    settings = TINY | {"tune": "adapter", "adapter_width": 8, "time_limit": 0}
    theirs, ours = (
        nudg.fit(photos, target="yard", out=f"{place}", **settings | {"device": each, "workers": 2})
        for place, each in enumerate(("cpu", device))
    )
    assert ours.target_accuracy["yard"] == pytest.approx(theirs.target_accuracy["yard"], abs=0.06)


@either_gpu
@pytest.mark.usefixtures("cold_cache")
@pytest.mark.parametrize("kind", ["siglip", "dinov2"])
def test_the_default_backbones_answer_in_bfloat16_about_as_in_float32(photos, device, kind):
    settings = TINY | {"backbone": local_backbone(kind), "tune": "adapter", "precision": "auto"}
    model = nudg.train(photos, **settings | {"device": device}).model
    exact, rounded = (
        nudg.load(model, where, precision=precision).embed(photos)
        for where, precision in (("cpu", "float32"), (device, "bfloat16"))
    )
    assert 0 < np.linalg.norm(rounded - exact) / np.linalg.norm(exact) < 0.05


class Rows(nn.LSTM):
    """Reads an image row by row."""

    def __init__(self):
        super().__init__(3 * 16, 8, batch_first=True)

    def forward(self, images):
        return super().forward(images.transpose(1, 2).flatten(2))[0][:, -1]


@either_gpu
def test_a_recurrent_network_has_a_second_derivative_and_heat_maps(photos, device):
    run = nudg.train(photos, method="iga", **TINY | {"backbone": Rows, "device": device, "steps": 3})
    theirs, ours = (
        nudg.load(run.model, each, backbone=Rows).explain(photos / "lab/cup") for each in ("cpu", device)
    )
    np.testing.assert_allclose(*([it.heat for it in each] for each in (ours, theirs)), atol=1e-2)


def test_a_full_gpu_is_explained(model, photos, monkeypatch, cold_cache):
    monkeypatch.setattr(Classifier, "outputs", mock.Mock(side_effect=torch.OutOfMemoryError))
    assert "--device cpu" in cli("predict", model, photos, status=1).stderr
