"""Faults of a data set as a whole: leaks, conflicts, imbalance and shortcuts."""

from collections.abc import Iterator

import pandas as pd

from nudg.data.checks.problems import Problem
from nudg.data.listing import Rows
from nudg.data.outline import calls_for_pools
from nudg.data.spelling import some_of

_IMBALANCE = 10
_SHORTCUT = 0.5
# With more domains than this, a fault that many share is one note.
_FEW_DOMAINS = 8
_MANY_CLASSES = 20
_UNSCORED = "The nudg protocol never scores one side of this while it trains on the other."


def check(table: pd.DataFrame, listed: pd.DataFrame, units: Rows, noun: str) -> Iterator[Problem]:
    """Examine the usable rows of those `listed`, each of which is a `noun`. A unit cannot be split."""
    classes = table["label"].value_counts()
    if len(classes) == 0:
        yield Problem("no-images", "", f"No {noun} could be read, so there is nothing to work with.", "error")
        return
    if len(classes) == 1:
        message = f"There is only one class, '{classes.index[0]}'. A classifier needs at least two."
        yield Problem("one-class", "", message, "error")
    elif classes.iloc[0] >= _IMBALANCE * classes.iloc[-1]:
        message = (
            f"Class '{classes.index[0]}' has {classes.iloc[0]} {noun}s and '{classes.index[-1]}' only "
            f"{classes.iloc[-1]}. The nudg protocol trains so that rare classes are found."
        )
        yield Problem("imbalance", "", message, "note")
    if len(classes) >= max(_MANY_CLASSES, len(table) * 2 / 3):
        message = (
            f"There are {len(classes):,} classes for {len(table):,} {noun}s. Check that the labels are "
            "classes, and not measurements, captions or identifiers."
        )
        yield Problem("many-classes", "", message)
    if lost := set(listed["domain"].unique()) - set(table["domain"].unique()):
        yield Problem("empty-domain", "", f"Domains without a readable image are left out: {some_of(lost)}.")
    if len(classes) > 1:
        yield from _unusable_splits(table)
    yield from _missing_classes(table, noun)
    yield from _small_domains(table, units, noun)
    yield from _divided_subjects(table)
    yield from _domain_shortcut(table)
    yield from _copies(table, noun)


def _unusable_splits(table: pd.DataFrame) -> Iterator[Problem]:
    """What would stop every training, whichever its target."""
    by_split = {split: set(labels) for split, labels in table.groupby("split")["label"].unique().items()}
    training = by_split.get("train", set()) | by_split.get("", set())
    if not training:
        message = (
            f"'{table['domain'].iloc[0]}' has no readable image to train on: the data's splits are "
            f"{some_of(by_split)}. Mark some images as train."
        )
        yield Problem("no-training", "", message, "error")
    elif len(training) == 1:
        message = (
            f"The training split has only one class, '{min(training)}', as in anomaly detection. "
            "A classifier needs at least two: move some images of the others into it."
        )
        yield Problem("one-class", "", message, "error")
    elif "test" in by_split and training.isdisjoint(by_split["test"]):
        message = (
            f"The test split has none of the classes that train: it has {some_of(by_split['test'], 3)}, and "
            f"training {some_of(training, 3)}. Check what is read as the class, or name it with --layout or "
            "--label-column."
        )
        yield Problem("unknown-classes", "", message, "error")


def _missing_classes(table: pd.DataFrame, noun: str) -> Iterator[Problem]:
    classes = set(table["label"].unique())
    present = table.groupby("domain")["label"].unique()
    lacking = {domain: labels for domain, labels in present.items() if len(labels) < len(classes)}
    consequence = "Classes go by name, so no label shifts."
    if len(lacking) > _FEW_DOMAINS:
        message = f"{len(lacking):,} of the {len(present):,} domains lack some of the classes. {consequence}"
        yield Problem("missing-class", "", message, "note")
        return
    for domain, labels in lacking.items():
        message = f"this domain has no {noun} of {some_of(classes - set(labels), 8)}. {consequence}"
        yield Problem("missing-class", str(domain), message, "note")


def _small_domains(table: pd.DataFrame, units: Rows, noun: str) -> Iterator[Problem]:
    if (table["split"] == "validation").any():
        return
    training = table[["domain", "label"]].assign(unit=units)[table["split"].isin(["", "train"])]
    largest_class = training.groupby(["domain", "label"])["unit"].nunique().groupby("domain").max()
    if small := list(largest_class.index[largest_class < 2]):
        what = "subjects" if (table["subject"] != "").any() else f"different {noun}s"
        are_pooled = calls_for_pools(len(largest_class), len(small))
        outcome = (
            "Training pools the domains, and validates on whole ones."
            if are_pooled
            else "Under the nudg protocol all of each trains, and any other domain validates."
        )
        message = (
            f"Domains that are too small to validate on, with no class of two {what}: {len(small):,} of "
            f"{len(largest_class):,} ({some_of(small, 3)}). {outcome}"
        )
        yield Problem("small-domain", "", message, "note")


def _divided_subjects(table: pd.DataFrame) -> Iterator[Problem]:
    named = table.loc[table["subject"] != "", ["subject", "split", "domain"]]
    for column in ("split", "domain"):
        counts = named.groupby("subject")[column].nunique()
        if divided := list(counts.index[counts > 1]):
            message = (
                f"{len(divided):,} subjects are in more than one {column}: {some_of(divided)}. "
                f"{_UNSCORED} Rename any that only share a name."
            )
            yield Problem("subject-leak", "", message)


def _domain_shortcut(table: pd.DataFrame) -> Iterator[Problem]:
    """Warn if knowing the domain removes half the errors of guessing (Goodman and Kruskal's lambda)."""
    blind = table["label"].value_counts().iloc[0] / len(table)
    informed = table.groupby(["domain", "label"]).size().groupby("domain").max().sum() / len(table)
    if blind < 1 and (informed - blind) / (1 - blind) >= _SHORTCUT:
        message = (
            f"The domain gives the class away: guessing from it alone is right {informed:.0%} of the time, "
            f"against {blind:.0%} without it. A model may learn the domain; collect each "
            "class in every domain."
        )
        yield Problem("domain-predicts-class", "", message)


def _copies(table: pd.DataFrame, noun: str) -> Iterator[Problem]:
    faults = [
        ("label", "conflict", "in another class", "Keep the one with the right label."),
        ("domain", "leak", "in another domain", _UNSCORED),
        ("split", "leak", "in another split", _UNSCORED),
    ]
    first_of_cluster: dict[int, dict[str, str]] = {}
    columns = ["cluster", "path", "digest", "label", "domain", "split"]
    for copy in table.loc[table["cluster"].duplicated(keep=False), columns].to_dict("records"):
        first = first_of_cluster.setdefault(copy["cluster"], copy)
        if first is copy:
            continue
        likeness = "the same" if copy["digest"] == first["digest"] else "nearly the same"
        found = f"{likeness} {noun} as {first['path']}"
        broken = [fault for fault in faults if copy[fault[0]] != first[fault[0]]]
        for _, kind, where, fix in broken:
            yield Problem(kind, copy["path"], f"{found}, {where}. {fix}")
        if not broken:
            message = f"{found}. The nudg protocol keeps copies on one side of the validation split."
            yield Problem("duplicate", copy["path"], message, "note")
