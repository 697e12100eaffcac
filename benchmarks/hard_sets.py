"""The default recipe, and what it is without each of its parts, with every domain held out in turn."""

import argparse
from pathlib import Path

import pandas as pd

import nudg
from nudg.base.machine import keep_freed_memory
from nudg.data.loading import DataSpec, inspect_data

RECIPES = {
    "Logistic regression": {"methods": "linear"},
    "No views": {"methods": "swad-nu", "views": 0},
    "SigLIP 2": {"methods": "swad-nu", "backbone": "hf:google/siglip2-base-patch16-224"},
    "The default": {"methods": "swad-nu"},
}


def accuracy(data, recipe, options):
    """The mean over the domains and the trials. No target has a say in any choice."""
    domains = [*inspect_data(DataSpec.of(data)).outline.domains]
    out = options.out / data.stem / recipe.lower().replace(",", "").replace(" ", "-")
    runs = {"target": domains, "trials": options.trials, "workers": options.workers, "out": out}
    (row,) = (row for row in nudg.compare(data, **runs, **RECIPES[recipe]).rows if row["target"] == "average")
    return 100 * row["mean"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+", type=Path, help="Folders or manifests, each with its domains.")
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=[*RECIPES])
    parser.add_argument("--trials", type=int, default=3)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--out", type=Path, default=Path("runs/hard-sets"), help="Repeat it to resume.")
    options = parser.parse_args()
    keep_freed_memory()
    table = pd.DataFrame(
        {
            data.stem: {name: accuracy(data, name, options) for name in options.recipes}
            for data in options.data
        }
    )
    print(table.assign(mean=table.mean(axis=1)).to_csv(index_label="recipe", float_format="%.1f"))


if __name__ == "__main__":
    main()
