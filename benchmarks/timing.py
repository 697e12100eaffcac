"""What the benchmarks share. A machine's speed drifts, so only ratios within one run mean anything."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass

NUDG = [sys.executable, "-m", "nudg"]


@dataclass
class Measured:
    seconds: float
    peak_gb: float
    output: dict


def measure(command, **environment):
    """Run a command that prints JSON, in a process of its own."""
    with tempfile.TemporaryFile() as output:
        began = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=output, env=os.environ | environment)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            sys.exit(f"Failed: {command}")
        output.seek(0)
        return Measured(
            seconds, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024), json.load(output)
        )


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
