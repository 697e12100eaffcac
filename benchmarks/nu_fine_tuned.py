"""What is NU worth where the shift is real? Fine-tune a ResNet-18 with SWAD, with NU, and with an L2 control.

    python benchmarks/nu_fine_tuned.py DATA --out runs/nu-fine-tuned

DATA holds the six sets below, whose 18 domains are each held out in turn. The command resumes. Everything is
fixed here, before any run, so nothing is chosen on the results: NU has its default weight, and the control
has the weight that examples/nu_against_l2.py pairs with it.

Steps 0 to 100 move the head alone. Both penalties and SWAD begin after them, so each acts on all 250 steps of
fine-tuning.
"""

import argparse
from pathlib import Path

import pandas as pd
from scipy import stats

import nudg
from nudg.base.machine import keep_freed_memory

# The images that each source gives to a step. NU depends on the batch's size, so every batch has about 32.
BATCH_SIZES = {
    "hard/steel": 32,
    "hard/white-cells": 32,
    "solar-cells/cells.csv": 32,
    "hard/traffic-signs": 16,
    "hard/meter-digits": 16,
    "hard/colon-slides": 6,
}
SETTINGS = {
    "methods": ["swad", "swad-nu", "swad-l2"],
    "plugin": Path(__file__).parents[1] / "examples/nu_against_l2.py",
    "nu": 0.01,
    "l2_weight": 0.0003,
    "trials": 1,
    "backbone": "resnet18.a1_in1k",
    "tune": "all",
    "image_size": 96,
    "precision": "float32",
    "augment": "auto",
    "favour_rare": False,
    "lr": 2e-4,
    "steps": 351,
    "eval_every": 25,
    "nu_delay": 100,
    "warm_start_steps": 101,
    "warm_start_lr": 1e-3,
}


def measure(data, out, batch_sizes=BATCH_SIZES, **changes):
    """Each method's accuracy in percent, by data set and held-out domain."""
    tables = []
    for path, size in batch_sizes.items():
        name = path.removeprefix("hard/").partition("/")[0]
        comparison = nudg.compare(data / path, out=out / name, batch_size=size, **SETTINGS | changes)
        if comparison.failed:
            raise SystemExit("\n".join([*comparison.failed, "Repeat the command to try these again."]))
        tables.append(comparison.to_pandas().query("target != 'average'").assign(dataset=name))
    return 100 * pd.concat(tables).pivot(index=["dataset", "target"], columns="method", values="mean")


def summarise(scores):
    by_set = scores.groupby("dataset").mean()
    print(by_set.round(1))
    print(f"\nPaired over all {len(scores)} held-out domains. The first line is the result.")
    for first, second in (("swad-nu", "swad"), ("swad-l2", "swad"), ("swad-nu", "swad-l2")):
        low, high = stats.ttest_rel(scores[first], scores[second]).confidence_interval()
        lead = (scores[first] - scores[second]).mean()
        print(f"{first} less {second}: {lead:+.1f} points (95% interval {low:+.1f} to {high:+.1f})")
    print("The domains of one set share training images, so these intervals are somewhat too narrow.")
    low, high = stats.ttest_rel(by_set["swad-nu"], by_set["swad"]).confidence_interval()
    print(f"Paired over the sets' means, the first interval is {low:+.1f} to {high:+.1f}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    keep_freed_memory()
    scores = measure(options.data, options.out)
    scores.to_csv(options.out / "accuracies.csv", float_format="%.2f")
    summarise(scores)


if __name__ == "__main__":
    main()
