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


def median_seconds(functions, rounds):
    """Time the functions in turn, so that a slow spell falls on all alike. The first round only warms up."""
    times = [[] for _ in functions]
    for _ in range(rounds + 1):
        for function, own in zip(functions, times, strict=True):
            began = time.perf_counter()
            function()
            own.append(time.perf_counter() - began)
    return [statistics.median(own[1:]) for own in times]
