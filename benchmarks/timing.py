"""What the benchmarks share. A machine's speed drifts, so only ratios within one run mean anything."""

import json
import os
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass

import psutil

NUDG = [sys.executable, "-m", "nudg"]


@dataclass
class Measured:
    seconds: float
    peak_gb: float
    output: dict


def measure(command, **environment):
    """Run a command that prints JSON, in a process of its own. Its peak memory includes its workers."""
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        began, together = time.perf_counter(), 0
        process = psutil.Popen(
            list(map(str, command)), stdout=output, stderr=errors, env=os.environ | environment
        )
        while not (ending := os.wait4(process.pid, os.WNOHANG))[0]:
            together = max(together, _memory(process))
            time.sleep(0.1)
        seconds = time.perf_counter() - began
        output.seek(0)
        errors.seek(0)
        if ending[1]:
            sys.exit(f"Failed: {command}\n{errors.read().decode()}")
        largest = ending[2].ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return Measured(seconds, max(largest, together) / 1e9, json.load(output))


def _memory(process):
    """A forked child, such as a DataLoader's, shares most of its parent's pages, and counts for nothing."""
    try:
        spawned = [child for child in process.children() if child.cmdline() != process.cmdline()]
        return sum(each.memory_info().rss for each in [process, *spawned])
    except psutil.Error:
        return 0


def seconds_a_step(step, steps, warm_up, device):
    import torch

    def clock_after(count):
        for _ in range(count):
            step()
        if device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    began = clock_after(warm_up)
    return (clock_after(steps) - began) / steps


def in_turn(first, second, rounds):
    """The median time of each function, and the median ratio of the first's to the second's.

    They take turns, so that a slow spell falls on both. One more round before these warms them up.
    """

    def seconds(function):
        began = time.perf_counter()
        function()
        return time.perf_counter() - began

    pairs = [(seconds(first), seconds(second)) for _ in range(rounds + 1)][1:]
    ratio = statistics.median(one / other for one, other in pairs)
    return *map(statistics.median, zip(*pairs, strict=True)), ratio


def matrix_rate(device="cpu", bfloat16=False):
    """Operations a second, by the faster of torch's two libraries."""
    import torch

    side = 8192 if device == "cuda" else 2048
    square = torch.randn(side, side, device=device, dtype=torch.bfloat16 if bfloat16 else torch.float32)
    maps, kernel = square.view(2, -1, 32, side).permute(0, 3, 1, 2), square[..., None, None]
    products = (lambda: square @ square, lambda: torch.conv2d(maps, kernel))
    seconds = min(seconds_a_step(work, 5, 1, device) for work in products for _ in range(8))
    return 2 * side**3 / seconds
