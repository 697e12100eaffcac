"""Is NU more than a limit on the size of the features? This sets it against a plain L2 penalty on them.

    python examples/nu_against_l2.py digits --target unrelated --out runs/control-digits
    python examples/nu_against_l2.py features.npz --target a --target b --out runs/control

Each trial holds out one of the targets, in turn, and chooses each penalty's weight by its own validation
accuracy. All the runs of a trial share their split, initial weights and batches. The command resumes.
"""

import argparse
from pathlib import Path

import loky
import pandas as pd
import torch
from scipy import stats
from torch.nn.functional import cross_entropy

import nudg

DELAY = 100
# Each L2 weight makes a penalty of about the size of the NU weight above it.
WEIGHTS = {"none": [0], "nu": [0.01, 0.03, 0.1, 0.3], "l2": [0.0003, 0.001, 0.003, 0.01]}


class FeatureL2(nudg.Method):
    """Penalise the features' mean squared length, after the same delay as NU's."""

    name = "l2"

    class Settings(nudg.Method.Settings):
        l2_weight: float = nudg.setting(0.001, "Weight of the penalty")

    def loss(self, features, batch):
        penalty = self.settings.l2_weight * features.square().sum(1).mean() * (batch.step > DELAY)
        return cross_entropy(self.network.head(features), batch.labels) + penalty


def run(data, target, trial, penalty, weight, out):
    torch.set_num_threads(1)
    method = {
        "none": {"method": "swad"},
        "nu": {"method": "swad-nu", "nu": weight, "nu_delay": DELAY},
        "l2": {"method": "swad-l2", "plugin": FeatureL2, "l2_weight": weight},
    }[penalty]
    folder = Path(out, f"{trial}-{penalty}-{weight}")
    # The L2 penalty has no such rule, so NU must do without it too.
    result = nudg.train(data, target=target, trial=trial, out=folder, select_after_nu=False, **method)
    return {
        "trial": trial,
        "penalty": penalty,
        "weight": weight,
        "validation": 100 * result.validation_accuracy,
        "target": 100 * result.target_accuracy[target],
        "stable rank": result.stable_rank,
    }


def summarise(runs):
    print("Each weight alone. To pick one from this table is to choose on the target.")
    print(runs.drop(columns="trial").groupby(["penalty", "weight"]).mean().round(2))
    # In a tie, the smaller weight wins.
    chosen = runs.loc[runs.groupby(["trial", "penalty"])["validation"].idxmax()]
    scores = chosen.pivot(index="trial", columns="penalty", values="target")
    print(f"\nWith the weights that validation chose:\n{scores.agg(['mean', 'sem']).round(2)}\n")
    for first, second in (("nu", "none"), ("l2", "none"), ("nu", "l2")):
        low, high = stats.ttest_rel(scores[first], scores[second]).confidence_interval()
        print(
            f"{first} less {second}: {(low + high) / 2:+.2f} points (95% interval {low:+.2f} to {high:+.2f})"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--target", action="append", required=True)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--out", required=True)
    options = parser.parse_args()
    with loky.ProcessPoolExecutor() as pool:
        futures = [
            pool.submit(
                run,
                options.data,
                options.target[trial % len(options.target)],
                trial,
                penalty,
                weight,
                options.out,
            )
            for trial in range(options.trials)
            for penalty, weights in WEIGHTS.items()
            for weight in weights
        ]
        runs = pd.DataFrame([future.result() for future in futures])
    runs.to_csv(Path(options.out, "runs.csv"), index=False, float_format="%.5g")
    summarise(runs)


if __name__ == "__main__":
    main()
