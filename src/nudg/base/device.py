"""The one place that chooses between CPU, CUDA and MPS, and the precision on each."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray

from nudg.base.errors import RunError, UsageError, first_line, unknown
from nudg.base.progress import log


@dataclass(frozen=True)
class Compute:
    """Where tensors live, and whether backbones run in bfloat16 there."""

    device: torch.device
    bfloat16: bool = False

    def __str__(self) -> str:
        return f"{self.device.type}, {self.precision}"

    @property
    def precision(self) -> str:
        return "bfloat16" if self.bfloat16 else "float32"

    @property
    def room_for_data(self) -> int:
        """The bytes of a cache that may be held in the device's memory, rather than read at each step."""
        return torch.cuda.mem_get_info(self.device)[0] // 4 if self.device.type == "cuda" else 2**27

    def send(self, array: NDArray[Any] | torch.Tensor) -> torch.Tensor:
        """Move host data to the device, without waiting for the work already queued there."""
        tensor = torch.as_tensor(array)
        if self.device.type == "cuda" and tensor.device.type == "cpu":
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)

    def seed(self, seed: int) -> None:
        """Seed the generators that dropout and initialisation use, and no other device's."""
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        elif self.device.type == "mps":
            torch.mps.manual_seed(seed)

    @contextmanager
    def session(self, threads: int | None = None, deterministic: bool = False) -> Iterator[None]:
        """Tune torch for a run, and hand the caller's settings and random state back afterwards."""
        gpus = [self.device] if self.device.type == "cuda" else []
        with ExitStack() as undo:
            undo.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(threads or torch.get_num_threads())
            if deterministic and not torch.are_deterministic_algorithms_enabled():
                os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS needs it to repeat.
                undo.callback(torch.use_deterministic_algorithms, False)
                torch.use_deterministic_algorithms(True)
            undo.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
            torch.backends.cudnn.benchmark = not torch.are_deterministic_algorithms_enabled()
            with without_tf32(), torch.random.fork_rng(gpus), torch.cuda.device(self.device if gpus else -1):
                yield


@contextmanager
def without_tf32() -> Iterator[None]:
    """By default, CUDA's float32 convolutions keep only 10 of the 23 bits. Matrix products do if asked to."""
    backends: Any = torch.backends
    cudnn, products = backends.cudnn, (backends.cuda.matmul, backends.mkldnn.matmul)
    # torch has two sets of switches, and refuses to go on if they disagree. The older one sets both.
    with ExitStack() as undo:
        if cudnn.conv.fp32_precision == "tf32":
            undo.callback(setattr, cudnn, "allow_tf32", True)
            cudnn.allow_tf32, cudnn.conv.fp32_precision = False, "ieee"
        if any(each.fp32_precision in ("tf32", "bf16") for each in products):
            for each in products:
                undo.callback(setattr, each, "fp32_precision", each.fp32_precision)
            with suppress(RuntimeError):  # The caller has used only the newer switches.
                undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        yield


@contextmanager
def fully_differentiable(network: torch.nn.Module) -> Iterator[None]:
    """cuDNN's recurrent layers have no second derivative, and in evaluation mode no first one."""
    cudnn: Any = torch.backends.cudnn
    with ExitStack() as undo:
        if any(isinstance(layer, torch.nn.RNNBase) for layer in network.modules()):
            undo.callback(setattr, cudnn, "enabled", cudnn.enabled)
            cudnn.enabled = False
        yield


@contextmanager
def explaining_a_full_gpu() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise RunError("The GPU ran out of memory. Stop what else uses it, or add --device cpu.") from error


def memory_format(device: torch.device) -> torch.memory_format:
    """Channels-last is the quickest for convolutions, but on MPS it can crash or give wrong gradients."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def choose_compute(device: str = "auto", precision: str = "auto") -> Compute:
    """This takes no memory on a GPU, so a process that only hands out jobs may call it."""
    chosen = _choose_device(device)
    return Compute(chosen, _has_fast_bfloat16(chosen) if precision == "auto" else precision == "bfloat16")


def device_kind(name: str) -> str:
    """`cuda`, `mps` or `cpu`."""
    return _choose_device(name).type


def _choose_device(name: str) -> torch.device:
    kind = name.partition(":")[0]
    fault = _cuda_fault() if kind in ("auto", "cuda") else None
    gpus = torch.cuda.device_count() if torch.cuda.is_available() and not fault else 0
    offered = {"cuda": gpus, "mps": torch.backends.mps.is_available(), "cpu": True}
    present = [each for each in offered if offered[each]]
    if name == "auto":
        name = present[0]
        if fault:
            log.warning("%s Using the CPU.", fault)
    if name == "cuda" and gpus:
        return torch.device("cuda", torch.cuda.current_device() if torch.cuda.is_initialized() else 0)
    if name in present or name in [f"cuda:{index}" for index in range(gpus)]:
        return torch.device(name)
    if kind in ("cuda", "mps"):
        cause = fault or f"This machine has no device '{name}'."
        raise UsageError(f"{cause} Use --device {' or '.join(present)}.")
    raise unknown("device", name, ["auto", "cpu", "cuda", "mps"])


@cache
def _cuda_fault() -> str | None:
    """Why torch cannot use a GPU that is there."""
    cannot = "This machine has an NVIDIA GPU, but"
    if torch.cuda.is_available():
        built = [int(name[3:].rstrip("af")) for name in torch.cuda.get_arch_list() if name[:3] == "sm_"]
        major, minor = torch.cuda.get_device_capability(0)
        if 10 * major + minor >= min(built, default=0):
            return None
        return f"{cannot} this torch has no code for one so old. Install a build for an older CUDA."
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if is_hidden or not shutil.which("nvidia-smi"):
        return None
    if torch.version.cuda is None:
        return f"{cannot} this torch was built without CUDA. Install a CUDA build, as pytorch.org describes."
    try:
        torch.cuda.init()
    except RuntimeError as error:
        return f"{cannot} torch, built for CUDA {torch.version.cuda}, cannot use it: {first_line(error)}"
    return None


def _has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    # Without these instructions bfloat16 is emulated, and slower than float32.
    facts = Path("/proc/cpuinfo")
    is_able = device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return is_able and facts.exists() and "avx512_bf16" in facts.read_text()
