"""What twenty labels, or the classes' shares, gain at a new site, and how often the intervals hold.

Each domain in turn is the new site of a default model of the others. `adapt` sees a random half of it, and
the other half scores. For a skewed site, the first half keeps one class and a quarter as many of the others,
and the second half is weighted to match. `monitor` also judges each whole site without labels.
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from timing import NUDG, measure

import nudg
from nudg.data.loading import DataSpec, inspect_data
from nudg.evaluation.model_feed import model_outputs
from nudg.models.saving import load_with_cache
from nudg.monitoring.picking import pick
from nudg.monitoring.site import Labelled, Site
from nudg.runs.run_folder import slug
from nudg.studies.adapting import from_labels, from_shares

LABELS, MAJORITY, TIMED = 20, 0.8, 1000


def sites(location, runs, draws):
    """Yields the rows of two tables: with labels, which have a `mix`, and without."""
    catalog = inspect_data(DataSpec.of(location))
    for target in catalog.outline.domains:
        run = nudg.train(location, target=target, out=runs / f"{slug(catalog.name)}-{slug(target)}")
        model = load_with_cache(run.model, "auto", None)
        labels, is_new = catalog.numbered("label", model.classes), catalog.table["domain"] == target
        new, old = (
            model_outputs(model, catalog, rows, labels, len(rows))
            for rows in (np.flatnonzero(part & (labels >= 0)) for part in (is_new, ~is_new))
        )
        subjects = catalog.table["cluster"].to_numpy()[new.rows]
        verdict = model.monitor([catalog.fetch(row) for row in new.rows], to_label=0)
        yield {"data": catalog.name, "target": target, **without_labels(verdict, new.accuracy)}
        for draw in range(draws):
            for mix in ("as it is", "skewed"):
                figures = one_draw(model.classes, new, old, subjects, draw, mix == "skewed")
                yield {"mix": mix, "data": catalog.name, "target": target, **figures}


def without_labels(verdict, truth):
    figures = {"truth": truth, "shifted": verdict.shifted}
    if not (estimate := verdict.estimate):
        return figures
    return figures | {
        "too high by": estimate["mean"] - truth,
        "low end too high by": estimate["low"] - truth,
        "range holds": float(estimate["low"] <= truth <= estimate["high"]),
    }


def one_draw(classes, new, old, subjects, draw, is_skewed):
    random, labels = np.random.default_rng([draw, len(subjects)]), new.labels
    distinct = np.unique(subjects)
    is_seen = np.isin(subjects, random.permutation(distinct)[: len(distinct) // 2])
    seen, scored = random.permutation(np.flatnonzero(is_seen)), np.flatnonzero(~is_seen)
    weights = np.ones(len(scored))
    if is_skewed:
        most = random.choice(np.intersect1d(labels[seen], labels[scored]))
        own, is_most = seen[labels[seen] == most], labels[scored] == most
        others = seen[labels[seen] != most][: max(1, round(len(own) * (1 - MAJORITY) / MAJORITY))]
        seen = random.permutation([*own, *others])
        weights = np.where(is_most, MAJORITY / is_most.sum(), (1 - MAJORITY) / (~is_most).sum())

    def score(answers):
        return np.average(answers == labels[scored], weights=weights)

    def accuracy(correction):
        logits = new.logits[scored]
        return score((correction(new.features[scored], logits) if correction else logits).argmax(1))

    features, logits = torch.from_numpy(new.features), torch.from_numpy(new.logits)
    site = Site([], features[seen], logits[seen], np.arange(len(seen)), 0, [])
    picks = seen[pick(site.features, site.logits, LABELS, seed=draw)]
    known = classes, labels[picks], subjects[picks], np.ones(len(picks), bool)
    outcome = from_labels(site, Labelled({}, features[picks], logits[picks], *known, {}))
    shares = np.bincount(labels[seen], minlength=len(classes)) / len(seen)

    chosen = seen[:LABELS]
    training = np.concatenate([old.features, new.features[chosen]])
    centre, regression = training.mean(0), LogisticRegression(C=1 / 3, tol=1e-3, max_iter=300)
    regression.fit(training - centre, np.concatenate([old.labels, labels[chosen]]))
    before, after = accuracy(None), accuracy(outcome.correction)
    return {
        "before": before,
        "twenty labels": after,
        "refitted": score(regression.predict(new.features[scored] - centre)),
        "class shares": accuracy(from_shares(site, shares).correction),
        "measured holds": outcome.before["low"] <= before <= outcome.before["high"],
        "after holds": outcome.after["low"] <= after <= outcome.after["high"],
        "measured too high by": outcome.before["mean"] - before,
        "after too high by": outcome.after["mean"] - after,
        "old head kept": outcome.correction is None,
    }


def seconds(location, runs):
    """Of `adapt` on examples whose features are cached: the command, and the call once torch is imported."""
    catalog = inspect_data(DataSpec.of(location))
    model = nudg.train(location, out=runs / slug(catalog.name)).model
    rows, folder = (
        np.random.default_rng(0).permutation(len(catalog))[:TIMED],
        Path(tempfile.mkdtemp(dir=runs)),
    )
    # A model apart from its run takes its training examples for new ones.
    alone = shutil.copytree(model, folder / "model alone")
    if catalog.form.is_images:
        site, names = folder / "site.csv", [str(catalog.fetch(row)) for row in rows]
        pd.DataFrame({"path": names}).to_csv(site, index=False)
    else:
        site, names = folder / "site.npz", rows.astype(str)
        np.savez(site, features=catalog.features(rows), paths=names)
    labels = pd.DataFrame({"path": names, "label": catalog.table["label"].to_numpy()[rows]})
    labels[:LABELS].to_csv(table := folder / "labels.csv", index=False)
    measure([*NUDG, "monitor", alone, site, "--json"])
    command = measure([*NUDG, "adapt", alone, site, "--labels", table, "--out", folder / "new", "--json"])
    began = time.monotonic()
    nudg.adapt(alone, site, labels=table, out=folder / "new")
    call = time.monotonic() - began
    return f"adapt on {len(rows):,}: {command.seconds:.1f} s as a command, and {call:.1f} s as a call"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*", help="Data with domains: images, or a file from `nudg embed`.")
    parser.add_argument("--timed", help=f"Data of {TIMED:,} examples or more, on which to time `adapt`.")
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--runs", type=Path, default=Path("runs/new-site"), help="Keeps the models.")
    options = parser.parse_args()
    if options.data:
        rows = [row for each in options.data for row in sites(each, options.runs, options.draws)]
        table = pd.DataFrame(row for row in rows if "mix" in row)
        unlabelled = pd.DataFrame(row for row in rows if "mix" not in row).set_index(["data", "target"])
        by_domain = 100 * table.groupby(["mix", "data", "target"]).mean()
        by_data = by_domain.groupby(["mix", "data"]).mean()
        gains = (by_domain["twenty labels"] - by_domain["before"]).rename("least gain of a domain")
        for title, part in (
            ("Without labels", 100 * unlabelled),
            ("By domain", by_domain),
            ("By data set", by_data),
            ("Mean of the data sets", by_data.groupby("mix").mean()),
            ("Mean of the domains", by_domain.groupby("mix").mean().join(gains.groupby("mix").min())),
        ):
            print(title, part.to_csv(float_format="%.1f"), sep="\n")
    if options.timed:
        print(seconds(options.timed, options.runs))


if __name__ == "__main__":
    main()
