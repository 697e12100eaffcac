import shutil

import pytest
import torch

from nudg.base import device
from nudg.base.device import Compute, choose_compute, memory_format

CPU = Compute(torch.device("cpu"))


def switches():
    backends = torch.backends
    return [each.fp32_precision for each in (backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul)]


@pytest.mark.parametrize("style", ["none", "older", "newer"])
def test_float32_is_not_tf32_however_the_caller_has_asked_for_it(style):
    matmul = torch.backends.cuda.matmul
    if style != "none":
        setattr(matmul, *{"older": ("allow_tf32", True), "newer": ("fp32_precision", "tf32")}[style])
    before = switches()
    try:
        with CPU.session():
            assert "tf32" not in switches()
            assert not torch.backends.cudnn.allow_tf32
            assert not matmul.allow_tf32
        assert switches() == before
        assert torch.backends.cudnn.allow_tf32
    finally:
        matmul.allow_tf32, matmul.fp32_precision = False, "none"


@pytest.mark.parametrize("precision", ["high", "medium"])
def test_the_callers_precision_of_products_is_set_aside_and_handed_back(precision):
    backends = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul
    torch.set_float32_matmul_precision(precision)
    before = [each.fp32_precision for each in backends]
    try:
        with device.without_tf32():
            assert torch.get_float32_matmul_precision() == "highest"
            assert [each.fp32_precision for each in backends] == ["ieee", "ieee"]
        assert torch.get_float32_matmul_precision() == precision
        assert [each.fp32_precision for each in backends] == before
    finally:
        torch.set_float32_matmul_precision("highest")
        for each in backends:
            each.fp32_precision = "none"


def test_a_deterministic_session_also_stops_timing_kernels():
    with CPU.session(deterministic=True), CPU.session(threads=1):
        assert torch.are_deterministic_algorithms_enabled()
        assert not torch.backends.cudnn.benchmark
    assert not torch.are_deterministic_algorithms_enabled()


def test_mps_gets_no_channels_last():
    assert memory_format(torch.device("mps")) == torch.contiguous_format
    assert memory_format(torch.device("cuda")) == torch.channels_last


@pytest.mark.parametrize(
    ("build", "capability", "cause"),
    [(None, None, "built without CUDA"), ("13.0", None, "driver is too old"), ("13.0", (6, 1), "so old")],
)
def test_a_gpu_that_torch_cannot_use_is_explained(monkeypatch, caplog, build, capability, cause):
    def refuse():
        raise RuntimeError("The NVIDIA driver is too old.")

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(device, "_cuda_fault", device._cuda_fault.__wrapped__)
    monkeypatch.setattr(shutil, "which", lambda name: f"/usr/bin/{name}")
    monkeypatch.setattr(torch.version, "cuda", build)
    monkeypatch.setattr(torch.cuda, "init", refuse)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: capability is not None)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "compute_120"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: capability)
    assert choose_compute().device.type != "cuda"
    assert cause in caplog.text
    with pytest.raises(ValueError, match=cause):
        choose_compute("cuda")
