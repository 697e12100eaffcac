"""Which images train, which validate, and which are held out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nudg.base.errors import UsageError
from nudg.base.seeds import seed_hash
from nudg.data.catalog import Catalog
from nudg.data.listing import Rows


@dataclass(frozen=True)
class Splits:
    """Rows of the catalog, by domain.

    Attributes:
        target: The part of each held-out domain whose accuracy is reported.
        oracle: The part of it that the oracle selects on.
        classes: The classes that the sources have. A target may have others.
    """

    train: dict[str, Rows]
    validation: dict[str, Rows]
    target: dict[str, Rows]
    oracle: dict[str, Rows]
    classes: list[str]

    @property
    def source_rows(self) -> Rows:
        """Those that train or choose a model."""
        return union(self.train, self.validation)

    @property
    def all_rows(self) -> Rows:
        return union(self.train, self.validation, self.target, self.oracle)


def union(*parts: Mapping[str, Rows]) -> Rows:
    """The rows of every domain of these parts, in order."""
    return np.unique(np.concatenate([rows for part in parts for rows in part.values()]))


def split_catalog(
    catalog: Catalog,
    targets: Sequence[str],
    sources: Sequence[str],
    *,
    trial: int,
    holdout_fraction: float,
    stratified: bool,
    is_fold: bool = False,
) -> Splits:
    """Split as the nudg protocol does if `stratified`, and otherwise as DomainBed does.

    A fold of `fit` holds out some of another run's sources. It reads no domain but those named, and no
    test split, since either could be that run's target.
    """
    table = catalog.table
    in_domain = {name: (table["domain"] == name).to_numpy() for name in catalog.outline.domains}
    given = {name: (table["split"] == name).to_numpy() for name in ("", "train", "validation", "test")}
    in_sources = table["domain"].isin(sources).to_numpy()
    in_targets = table["domain"].isin(targets).to_numpy()

    def held_out(rows: np.ndarray) -> np.ndarray:
        if stratified or not given[""].all():
            return rows & stratified_holdout(catalog, np.flatnonzero(rows), trial, holdout_fraction)
        return rows & _domainbed_holdout(catalog, trial, holdout_fraction)

    train = in_sources & (given[""] | given["train"])
    # A domain that is only in the validation split, as in WILDS, validates without being a source.
    only_validates = ~table["domain"].isin(set(table["domain"][given["train"]])).to_numpy()
    validation = given["validation"] & ~in_targets & (in_sources | (only_validates & (not is_fold)))
    if not validation.any():
        validation = held_out(train)
        train = train & ~validation
        for name in sources:
            if in_domain[name].any() and not (validation & in_domain[name]).any():
                raise UsageError(
                    f"The domain '{name}' is too small to validate on: it has {in_domain[name].sum()} "
                    "images. Add images, or leave it out by naming the others with --source."
                )

    target, oracle = {}, {}
    for name in targets:
        rows = in_domain[name] if name in in_domain else given["test"] & ~in_targets
        if is_fold:
            rows = rows & ~given["test"]
        out = held_out(rows)
        whole = stratified or not given[""].all()
        target[name], oracle[name] = np.flatnonzero(rows if whole else rows & ~out), np.flatnonzero(out)

    for name, rows in [
        *((name, np.flatnonzero(train & in_domain[name])) for name in sources),
        *target.items(),
    ]:
        if not len(rows):
            raise UsageError(
                f"'{name}' has no readable image to {'train on' if name in sources else 'score'}."
            )
    classes = sorted(set(table["label"][train | validation]))
    if len(classes) < 2:
        raise UsageError(f"The sources have only one class, '{classes[0]}'. A classifier needs at least two.")
    for name, rows in target.items():
        if not table["label"].iloc[rows].isin(classes).any():
            raise UsageError(f"The target '{name}' has none of the sources' classes, so it cannot be scored.")
    return Splits(
        {name: np.flatnonzero(train & in_domain[name]) for name in sources},
        {
            name: rows
            for name, inside in in_domain.items()
            if len(rows := np.flatnonzero(validation & inside))
        },
        target,
        oracle,
        classes,
    )


def domainbed_permutation(size: int, trial: int, domain_index: int) -> Rows:
    """The first part is the out split, and the rest the in split."""
    return np.random.RandomState(seed_hash(trial, domain_index)).permutation(size)


def _domainbed_holdout(catalog: Catalog, trial: int, fraction: float) -> np.ndarray:
    """Split ImageFolder's listing, so that unreadable files and joined spellings shift nothing."""
    held = np.zeros(len(catalog), bool)
    positions = catalog.table["position"].to_numpy()
    for index, name in enumerate(catalog.outline.domains):
        rows = (catalog.table["domain"] == name).to_numpy()
        size = catalog.listing.listed[name]
        held |= rows & np.isin(positions, domainbed_permutation(size, trial, index)[: int(size * fraction)])
        # Formats that ImageFolder passes over, such as HEIC, are split among themselves.
        others = np.flatnonzero(rows & (positions < 0))
        held[others[domainbed_permutation(len(others), trial, index)[: int(len(others) * fraction)]]] = True
    return held


def stratified_holdout(catalog: Catalog, rows: Rows, trial: int, fraction: float) -> np.ndarray:
    """Hold out that share of each class in each domain, with copies of an image on one side.

    The order comes from the images' content, so it does not depend on their names or on other domains.
    """
    table = catalog.table.iloc[rows][["domain", "label", "cluster"]]
    table["luck"] = _scramble(catalog.digests[rows], trial)
    table["size"] = table.groupby("cluster")["luck"].transform("size")
    clusters = table.sort_values("luck").drop_duplicates("cluster")
    strata = clusters.groupby(["domain", "label"])["size"]
    total, through = strata.transform("sum"), strata.cumsum()
    quota = np.maximum(1, np.floor(total * fraction + 0.5))
    # A cluster is taken if most of it fits the quota, or if it is the first. The last one always trains.
    taken = ((through - clusters["size"] / 2 <= quota) | (strata.cumcount() == 0)) & (through < total)
    held = np.zeros(len(catalog), bool)
    held[rows] = table["cluster"].isin(pd.Index(clusters["cluster"][taken])).to_numpy()
    return held


def _scramble(digests: np.ndarray, trial: int) -> np.ndarray:
    """SplitMix64's mixing step: an unrelated order for each trial."""
    mixed = digests ^ np.uint64(seed_hash(trial) * 0x1_0000_0001)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> np.uint64(31))
