"""How well `monitor`, novelty, `inspect --labels` and `explain` do, on data whose labels are known."""

import argparse
import tempfile
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import roc_auc_score
from timing import NUDG, measure

import nudg
from nudg.base.machine import keep_freed_memory
from nudg.data.loading import DataSpec, inspect_data
from nudg.models.backbones.repository import SIGLIP
from nudg.models.saving import load_with_cache

ANIMALS = ("dog", "elephant", "giraffe", "horse")
PARTS = ("estimates", "labels", "heat")
FLIPPED_SHARE = 0.05
# Given, these keep `fit` from trying other recipes.
DEFAULT_RECIPE = {"nu": 0.01, "lr": 6e-4, "steps": 401, "stress": 0}
# The images for the heat maps' model, and the maps.
TRAINED, EXPLAINED = 300, 48


class DataSet:
    def __init__(self, location, backbone, scratch):
        self.location, self.backbone, self.name = location, backbone, Path(location).stem
        self.folder = Path(tempfile.mkdtemp(dir=scratch))
        self.catalog = inspect_data(DataSpec.of(location))
        self.labels, self.domains = (self.catalog.table[key].to_numpy(str) for key in ("label", "domain"))

    @cached_property
    def arrays(self):
        file = self.folder / "all.npz"
        measure([*NUDG, "embed", self.location, "--backbone", self.backbone, "--out", file, "--json"])
        return dict(np.load(file))

    def images(self, rows):
        return [self.catalog.fetch(row) for row in np.flatnonzero(rows)]

    def model(self, command, rows, name, **settings):
        """Of these images alone. It shares the cache, as a command's does."""
        table = {"path": self.images(rows), "label": self.labels[rows], "domain": self.domains[rows]}
        pd.DataFrame(table).to_csv(file := self.folder / f"{name}.csv", index=False)
        run = command(file, backbone=self.backbone, out=self.folder / name, **settings)
        return load_with_cache(run.model, "cpu", None)

    def saved(self, rows, **changes):
        arrays = self.arrays | {"labels": self.labels, "domains": self.domains} | changes
        kept = {name: array if name.startswith("class_") else array[rows] for name, array in arrays.items()}
        np.savez(file := self.folder / "part.npz", **kept)
        return file


def estimates(data, strangers):
    """Each domain in turn is the new site."""
    for target in sorted(set(data.domains)):
        new = data.domains == target
        model = data.model(nudg.fit, ~new, target, workers=0, **DEFAULT_RECIPE)
        yield {
            "data": data.name,
            "target": target,
            **_judged(model, data, new),
            "animals AUROC": np.nan if strangers is None else _auroc(model, data.images(new), strangers),
        }


def _judged(model, data, rows):
    truth = np.mean([each.label for each in model.predict(data.images(rows))] == data.labels[rows])
    verdict = model.monitor(data.images(rows), to_label=0)
    estimate = verdict.estimate or dict.fromkeys(("mean", "low", "high"), np.nan)
    return {
        "truth": truth,
        "shifted": float(verdict.shifted),
        "too high by": estimate["mean"] - truth,
        "range holds": float(estimate["low"] <= truth <= estimate["high"]) if verdict.estimate else np.nan,
    }


def _auroc(model, known, strangers):
    novelty = [each.novelty for each in model.predict(known + strangers)]
    return roc_auc_score(np.arange(len(novelty)) >= len(known), novelty)


def labels(data):
    random, classes, given = np.random.default_rng(0), np.unique(data.labels), data.labels.copy()
    flipped = random.permutation(len(given))[: round(FLIPPED_SHARE * len(given))]
    places = np.searchsorted(classes, given[flipped]) + random.integers(1, len(classes), len(flipped))
    given[flipped] = classes[places % len(classes)]
    file = data.saved(slice(None), labels=given, paths=np.arange(len(given)).astype(str))
    found = measure([*NUDG, "inspect", file, "--labels", "--out", data.folder / "labels", "--json"]).output
    first = [int(each["path"]) for each in found["suspects"][: len(flipped)]]
    yield {"data": data.name, "flipped labels found": np.isin(flipped, first).mean()}


def heat(data):
    """The control hides the hottest fifth of another image, so that its patches have the same shapes."""
    target = data.domains[0]
    sources = sorted(set(data.domains) - {target})
    few = {"source": sources, "images_per_class": TRAINED // len(sources) // len(set(data.labels))}
    run = nudg.train(data.location, backbone=data.backbone, **few, out=data.folder / "images")
    rows = np.random.default_rng(0).permutation(np.flatnonzero(data.domains == target))[:EXPLAINED]
    model = nudg.load(run.model)
    explained = model.explain([data.catalog.fetch(row) for row in rows])
    images = torch.from_numpy(np.stack([each.image for each in explained])).permute(0, 3, 1, 2) / 255
    maps = torch.from_numpy(np.stack([each.heat for each in explained]))
    answers = torch.tensor([[model.classes.index(each.label)] for each in explained])
    torch.manual_seed(0)
    squares = torch.nn.functional.interpolate(torch.rand(len(maps), 1, 7, 7), maps.shape[1:])[:, 0]

    @torch.no_grad()
    def confidences(maps):
        hidden = maps.flatten(1).argsort(dim=1, stable=True).argsort(dim=1) >= 0.8 * maps[0].numel()
        covered = torch.where(hidden.view_as(maps)[:, None], images.mean((2, 3), keepdim=True), images)
        return torch.cat([*map(model, covered.split(8))]).softmax(1).gather(1, answers)

    hottest, control = confidences(maps), confidences(maps.roll(1, 0))
    yield {
        "data": data.name,
        "whole": np.mean([each.confidence for each in explained]),
        "hottest fifth hidden": hottest.mean().item(),
        "another's hottest": control.mean().item(),
        "their gap's standard error": (hottest - control).std().item() / len(maps) ** 0.5,
        "random squares": confidences(squares).mean().item(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pacs")
    parser.add_argument("others", nargs="*", help="Further images with domains.")
    parser.add_argument("--backbone", default=SIGLIP)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as scratch:
        pacs, *others = (DataSet(each, options.backbone, scratch) for each in (options.pacs, *options.others))
        animals = np.isin(pacs.labels, ANIMALS)
        parts = {
            "estimates": lambda data: estimates(
                data, pacs.images(animals) if "clothing" in data.name else None
            ),
            "labels": labels,
            "heat": heat,
        }
        for name in options.parts:
            table = pd.DataFrame([row for data in (pacs, *others) for row in parts[name](data)])
            table = table.set_index([key for key in ("data", "target") if key in table]) * 100
            print(table.to_csv(float_format="%.1f"), flush=True)
            if "target" in table.index.names:
                print(table.groupby("data").mean().to_csv(float_format="%.1f"), flush=True)


if __name__ == "__main__":
    main()
