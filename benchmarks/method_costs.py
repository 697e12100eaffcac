"""Each method's step time and peak memory, as ratios to ERM's.

A method's steps take turns with ERM's, so that a slow spell of the machine falls on both. Memory is the
peak of live tensors during a step, with the weights, the optimizer's state and the batch.
"""

import argparse
import itertools
import json
import tempfile
from pathlib import Path

import torch
from stepping import Stepper
from timing import in_turn

from nudg.base.machine import keep_freed_memory
from nudg.methods.registry import load_methods


class WeighedStepper(Stepper):
    def peak_bytes(self):
        method = self.trainer.method
        moments = [
            value
            for own in method.optimizers.values()
            for state in own.state.values()
            for value in state.values()
        ]
        held = sum(tensor.nbytes for tensor in [*method.parameters(), *method.buffers(), *moments])
        with torch.profiler.profile(
            activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True
        ) as profile:
            self()
        with tempfile.NamedTemporaryFile(suffix=".json") as trace:
            profile.export_chrome_trace(trace.name)
            events = json.loads(Path(trace.name).read_text())["traceEvents"]
        changes = sorted(
            (event["ts"], event["args"]["Bytes"]) for event in events if event["name"] == "[memory]"
        )
        return held + max(itertools.accumulate(change for _, change in changes))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pacs", type=Path)
    parser.add_argument("--backbone", default="resnet18.a1_in1k")
    parser.add_argument("--image-size", type=int, default=64)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--methods", nargs="*")
    options = parser.parse_args()
    keep_freed_memory()
    settings = {name: getattr(options, name) for name in ("backbone", "image_size", "batch_size")}
    settings |= {"device": "cpu", "precision": "float32", "compile": "off"}

    erm = WeighedStepper(options.pacs, "erm", **settings)
    erm()
    erm_bytes = erm.peak_bytes()
    print(f"ERM holds {erm_bytes / 1e9:.2f} GB.\n\n| Method | Step time | Peak memory |\n|---|---:|---:|")
    # DFR's steps are ERM's.
    for name in options.methods or [
        "erm-nu",
        *(name for name in load_methods() if name not in ("erm", "dfr", "linear", "zero-shot")),
    ]:
        own = WeighedStepper(options.pacs, name, **settings)
        *_, ratio = in_turn(own, erm, options.rounds)
        print(f"| `{name}` | {ratio:.2f} | {own.peak_bytes() / erm_bytes:.2f} |", flush=True)


if __name__ == "__main__":
    main()
