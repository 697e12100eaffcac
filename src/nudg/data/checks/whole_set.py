"""Faults of a data set as a whole: leaks, conflicts, imbalance and shortcuts."""

from collections.abc import Iterator

import pandas as pd

from nudg.data.checks.problems import Problem

_IMBALANCE = 10
_SHORTCUT = 0.5


def check(table: pd.DataFrame) -> Iterator[Problem]:
    """Examine the catalog's table."""
    classes = table["label"].value_counts()
    if len(classes) == 0:
        yield Problem("no-images", "", "No image could be read, so there is nothing to work with.", "error")
        return
    if len(classes) == 1:
        message = f"There is only one class, '{classes.index[0]}'. A classifier needs at least two."
        yield Problem("one-class", "", message, "error")
    elif classes.iloc[0] >= _IMBALANCE * classes.iloc[-1]:
        message = (
            f"Class '{classes.index[0]}' has {classes.iloc[0]} images and '{classes.index[-1]}' only "
            f"{classes.iloc[-1]}. Add --set class_balanced=true to sample classes equally."
        )
        yield Problem("imbalance", "", message)
    yield from _missing_classes(table)
    yield from _small_domains(table)
    yield from _domain_shortcut(table)
    yield from _copies(table)


def _missing_classes(table: pd.DataFrame) -> Iterator[Problem]:
    classes = set(table["label"])
    for domain, labels in table.groupby("domain")["label"]:
        if absent := sorted(classes - set(labels)):
            names = ", ".join(f"'{name}'" for name in absent[:8]) + ", ..." * (len(absent) > 8)
            message = f"this domain has no image of {names}. Classes go by name, so no label shifts."
            yield Problem("missing-class", str(domain), message, "note")


def _small_domains(table: pd.DataFrame) -> Iterator[Problem]:
    if (table["split"] == "validation").any():
        return
    largest_class = table.groupby(["domain", "label"]).size().groupby("domain").max()
    for domain in largest_class.index[largest_class < 2]:
        message = "this domain is too small to validate on, so it can only be a target. Add images to it."
        yield Problem("small-domain", str(domain), message)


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


def _copies(table: pd.DataFrame) -> Iterator[Problem]:
    faults = [
        ("label", "conflict", "in another class", "Keep the one with the right label."),
        ("domain", "leak", "in another domain", "It flatters held-out accuracy; keep one."),
        ("split", "leak", "in another split", "It flatters held-out accuracy; keep one."),
    ]
    first_of_cluster: dict[int, dict[str, str]] = {}
    columns = ["cluster", "path", "digest", "label", "domain", "split"]
    for copy in table.loc[table["cluster"].duplicated(keep=False), columns].to_dict("records"):
        first = first_of_cluster.setdefault(copy["cluster"], copy)
        if first is copy:
            continue
        likeness = "the same" if copy["digest"] == first["digest"] else "nearly the same"
        found = f"{likeness} image as {first['path']}"
        broken = [fault for fault in faults if copy[fault[0]] != first[fault[0]]]
        for _, kind, where, fix in broken:
            yield Problem(kind, copy["path"], f"{found}, {where}. {fix}")
        if not broken:
            message = f"{found}. The nudg protocol keeps copies on one side of the validation split."
            yield Problem("duplicate", copy["path"], message, "note")
