"""Many domains: some validate whole, and the rest are dealt into a few pools that stand in for domains."""

import math

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nudg.base.errors import UsageError
from nudg.base.seeds import seed_hash
from nudg.data.listing import Rows

Mask = NDArray[np.bool_]


def whole_domain_holdout(
    table: pd.DataFrame, rows: Mask, trial: int, fraction: float, keep: int, covers_classes: bool
) -> Mask:
    """Random domains with about that share of these rows. `keep` domains, and every class, still train.

    If it `covers_classes`, a few more are added for the classes that those lack.
    """
    counts = table[rows].groupby(["domain", "label"]).size()
    by_domain = {name: own.droplevel("domain").to_dict() for name, own in counts.groupby("domain")}
    left, room = counts.groupby("label").sum().to_dict(), fraction * counts.sum()
    # Beside one large domain, that share of the rows could be nearly all the small ones.
    most = min(len(by_domain) - keep, math.ceil(2 * fraction * len(by_domain)))
    held: list[str] = []

    def can_be_spared(name: str) -> bool:
        return all(left[label] > count for label, count in by_domain[name].items())

    def hold(name: str) -> None:
        held.append(name)
        left.update({label: left[label] - count for label, count in by_domain[name].items()})

    order = sorted(by_domain, key=lambda name: seed_hash(trial, name))
    for name in order:
        size = sum(by_domain[name].values())
        if size / 2 <= room and len(held) < most and can_be_spared(name):
            hold(name)
            room -= size
    covered = {label for name in held for label in by_domain[name]}
    for name in order if covers_classes and held else ():
        is_small = sum(by_domain[name].values()) <= fraction * counts.sum()
        if by_domain[name].keys() - covered and is_small and len(held) < most and can_be_spared(name):
            hold(name)
            covered |= by_domain[name].keys()
    if not held:  # Every domain is over twice the share.
        held = sorted(filter(can_be_spared, by_domain), key=lambda name: sum(by_domain[name].values()))[:1]
    if not held:
        raise UsageError(
            "No domain can be held out to validate on, since each has a class that no other has. Check what "
            "is read as the domain, or validate on a part of each with --set pools=0."
        )
    return rows & table["domain"].isin(held).to_numpy()


def balanced_pools(table: pd.DataFrame, rows: Mask, count: int) -> dict[str, Rows]:
    """Pools of whole domains, as even in size as they can be."""
    sizes = table["domain"][rows].value_counts().sort_index().sort_values(ascending=False, kind="stable")
    if len(sizes) < count:
        raise UsageError(
            f"Only {len(sizes)} domains can train, too few for {count} pools. Lower --set pools."
        )
    totals, pool_of = np.zeros(count, int), {}
    for name, size in sizes.items():
        pool_of[name] = lightest = totals.argmin()
        totals[lightest] += size
    pools = table["domain"].map(pool_of).to_numpy()
    return {f"pool {index + 1}": np.flatnonzero(rows & (pools == index)) for index in range(count)}
