"""The one place that chooses between CPU, CUDA and MPS, and the precision on each."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from numpy.typing import NDArray

from nudg.base.errors import UsageError, unknown


@dataclass(frozen=True)
class Compute:
    """Where tensors live, and whether backbones run in bfloat16 there."""

    device: torch.device
    bfloat16: bool = False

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
    def session(self, threads: int | None = None) -> Iterator[None]:
        """Tune torch for a run, and hand the caller's settings and random state back afterwards."""
        before = torch.get_num_threads(), torch.backends.cudnn.benchmark
        torch.set_num_threads(threads or before[0])
        torch.backends.cudnn.benchmark = True
        gpus = [self.device] if self.device.type == "cuda" else []
        try:
            with torch.random.fork_rng(gpus), torch.cuda.device(self.device if gpus else -1):
                yield
        finally:
            torch.set_num_threads(before[0])
            torch.backends.cudnn.benchmark = before[1]


def choose_compute(device: str = "auto", precision: str = "auto") -> Compute:
    chosen = _choose_device(device)
    return Compute(chosen, _has_fast_bfloat16(chosen) if precision == "auto" else precision == "bfloat16")


def _choose_device(name: str) -> torch.device:
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    present = ["cuda"] * bool(gpus) + ["mps"] * torch.backends.mps.is_available() + ["cpu"]
    if name == "auto":
        name = present[0]
    if name in present or name in [f"cuda:{index}" for index in range(gpus)]:
        return torch.device("cuda", torch.cuda.current_device()) if name == "cuda" else torch.device(name)
    if name.partition(":")[0] in ("cuda", "mps"):
        raise UsageError(f"This machine has no device '{name}'. Use --device {' or '.join(present)}.")
    raise unknown("device", name, ["auto", "cpu", "cuda", "mps"])


def _has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    if device.type == "cpu":
        # Elsewhere bfloat16 is emulated, and slower than float32.
        return bool(torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported())
    return False
