"""What `nudg distill` keeps of its teacher's accuracy, and how much faster and smaller the student is.

A quarter of each domain is held back, with its copies. The teacher trains on the rest, and the student is
taught on the same images without their labels. Accuracies are means over the domains.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from timing import in_turn

import nudg
from nudg.base.machine import keep_freed_memory
from nudg.cli.options import pairs
from nudg.data.loading import DataSpec, inspect_data
from nudg.data.splits import stratified_holdout
from nudg.models.saving import load_with_cache

HELD_BACK, TIMED = 0.25, 16


def divided(data, folder):
    """The manifest of the images that teach, and the table of the others."""
    catalog = inspect_data(DataSpec.of(data))
    rows = np.arange(len(catalog))
    table = catalog.table[["label", "domain"]].assign(path=[str(catalog.fetch(row)) for row in rows])
    is_held = stratified_holdout(catalog, rows, 99, HELD_BACK)
    folder.mkdir(parents=True, exist_ok=True)
    table[~is_held].to_csv(manifest := folder / "taught.csv", index=False)
    return manifest, table[is_held]


def accuracy(model, held):
    labels = [each.label for each in load_with_cache(model, "auto", None).predict(held["path"])]
    return 100 * (held["label"] == labels).groupby(held["domain"]).mean().mean()


def times_as_fast(teacher, student, files):
    """From files to labels, without the cache."""
    models = [nudg.load(each, precision="auto") for each in (teacher, student)]
    slow, fast, _ = in_turn(lambda: models[0].predict(files[:TIMED]), lambda: models[1].predict(files), 2)
    return slow / TIMED / (fast / len(files))


def measure(data, options):
    folder = options.out / data.stem
    manifest, held = divided(data, folder)
    teacher = nudg.train(manifest, out=folder / "teacher", **pairs("--set", options.set)).model
    began = time.monotonic()
    student = nudg.distill(teacher, manifest, time_limit=options.time_limit, out=folder / "student")
    sizes = [(each / "model.safetensors").stat().st_size for each in (teacher, student.model)]
    return {
        "minutes": (time.monotonic() - began) / 60,
        "images": student.images,
        "views": student.views,
        "steps": student.steps,
        "held back": len(held),
        "teacher": accuracy(teacher, held),
        "student": accuracy(student.model, held),
        "agreement": 100 * student.agreement,
        "times as small": sizes[0] / sizes[1],
    } | ({"times as fast": times_as_fast(teacher, student.model, [*held["path"]])} if options.timed else {})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+", type=Path, help="Folders or manifests, each with its domains.")
    parser.add_argument("--time-limit", type=float, default=15)
    parser.add_argument("--set", action="append", help="A setting of the teacher.", metavar="KEY=VALUE")
    parser.add_argument("--timed", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--out", type=Path, default=Path("runs/students"), help="Repeat it to resume.")
    options = parser.parse_args()
    keep_freed_memory()
    table = pd.DataFrame({data.stem: measure(data, options) for data in options.data}).T
    print(f"On {torch.get_num_threads()} threads", table.to_csv(float_format="%.1f"), sep="\n")


if __name__ == "__main__":
    main()
