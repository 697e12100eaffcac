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

ANIMALS = ("dog", "elephant", "giraffe", "horse")
PARTS = ("estimates", "labels", "heat")
FRESH_SHARE, FLIPPED_SHARE = 0.1, 0.05
# The images for the heat maps' model, and the maps.
TRAINED, EXPLAINED = 300, 48


class DataSet:
    """Fitting on its file of features gives the model that its images would, and spares their passes."""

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

    @property
    def features(self):
        return self.arrays["features"]

    def saved(self, rows, **changes):
        arrays = self.arrays | {"labels": self.labels, "domains": self.domains} | changes
        kept = {name: array if name.startswith("class_") else array[rows] for name, array in arrays.items()}
        np.savez(file := self.folder / "part.npz", **kept)
        return file


def estimates(data, strangers):
    """A tenth of the sources' images are kept from the fit, to stand for fresh ones."""
    random, clusters = np.random.default_rng(0), data.catalog.table["cluster"].to_numpy()
    for target in sorted(set(data.domains)):
        new = data.domains == target
        fresh = ~new & (random.random(clusters.max() + 1) < FRESH_SHARE)[clusters]
        fitted = nudg.fit(data.saved(~fresh), target=target, out=data.folder / target)
        model, truth = nudg.load(fitted.model), fitted.target_accuracy[target]
        verdict = model.monitor(data.features[new], to_label=0)

        def shifted(rows, model=model):
            batches = (
                random.choice(np.flatnonzero(rows), min(size, rows.sum()), False) for size in (20, 100) * 20
            )
            return np.mean([model.monitor(data.features[each], to_label=0).shifted for each in batches])

        with torch.no_grad():
            known, shares = (model(torch.from_numpy(data.features[rows])).softmax(1) for rows in (fresh, new))
        validation, confidences = fitted.validation_accuracy, shares.amax(1)
        guesses = {
            "monitor": verdict.estimate["mean"],
            "fit": fitted.estimate["mean"] if fitted.estimate else np.nan,
            "validation": validation,
            "confidence": confidences.mean().item(),
            "threshold": (confidences > known.amax(1).quantile(1 - validation)).float().mean().item(),
            "nuclear norm": min(1, validation + _dispersity(shares) - _dispersity(known)),
        }
        low, high = verdict.estimate["low"], verdict.estimate["high"]
        yield {
            "data": data.name,
            "target": target,
            "truth": truth,
            "expected": guesses["monitor"],
            **{f"{name} error": abs(guess - truth) for name, guess in guesses.items()},
            "range holds": float(low <= truth <= high),
            "range width": high - low,
            "target shifted": shifted(new),
            "sources shifted": shifted(fresh),
            "one source shifted": max(
                shifted(fresh & (data.domains == each)) for each in set(data.domains[fresh])
            ),
            "animals AUROC": np.nan if strangers is None else _auroc(model, data.features[new], strangers),
        }


def _dispersity(shares):
    """Deng et al., ICML 2023."""
    return nudg.nuclear_norm(shares).item() / (len(shares) * min(shares.shape)) ** 0.5


def _auroc(model, known, strangers):
    novelty = [each.novelty for each in model.predict(np.concatenate([known, strangers]))]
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
    parser.add_argument("others", nargs="*", help="Further data with domains, and without animals.")
    parser.add_argument("--backbone", default="hf:google/siglip-base-patch16-224")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as scratch:
        pacs, *others = (DataSet(each, options.backbone, scratch) for each in (options.pacs, *options.others))
        animals = np.isin(pacs.labels, ANIMALS)
        parts = {
            "estimates": lambda data: estimates(data, None if data is pacs else pacs.features[animals]),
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
