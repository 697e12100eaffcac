"""A whole SWAD-NU run on PACS, from a cold cache, against the plain baseline. Both run on the CPU."""

import argparse
import sys
import tempfile
from pathlib import Path

from timing import NUDG, measure

FLAGS = (
    "--backbone resnet18.a1_in1k --image-size 64 --batch-size 16 --lr 2e-4 --eval-every 50 "
    "--target art_painting"
)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pacs", type=Path)
    parser.add_argument("--steps", type=int, default=601)
    options = parser.parse_args()
    shared = [options.pacs, *FLAGS.split(), "--steps"]
    plain = [sys.executable, Path(__file__).with_name("baseline.py"), *shared]

    workers = measure([*plain, options.steps]).output["workers"]
    with tempfile.TemporaryDirectory() as scratch:
        own = [
            "--protocol",
            "swad",
            "--method",
            "swad-nu",
            "--device",
            "cpu",
            "--json",
            "--out",
            f"{scratch}/run",
        ]
        ours = measure([*NUDG, "train", *shared, options.steps, *own], NUDG_CACHE=f"{scratch}/cache")
    # SWAD may stop early, and the baseline must not do more steps than nudg did.
    theirs = measure([*plain, ours.output["steps_trained"], "--workers", workers])

    for name, run in ((f"baseline, {workers} workers", theirs), ("nudg", ours)):
        print(
            f"{name}: {run.seconds:.0f} s, {run.peak_gb:.2f} GB, validation "
            f"{run.output['validation_accuracy']:.1%}, "
            f"target {run.output['target_accuracy']['art_painting']:.1%}"
        )
    print(f"{ours.output['steps_trained']} steps; nudg is {theirs.seconds / ours.seconds:.2f} times as fast")


if __name__ == "__main__":
    main()
