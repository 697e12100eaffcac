"""Which images train, which validate, and which are held out."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from nudg.base.errors import UsageError
from nudg.base.seeds import seed_hash
from nudg.data.catalog import Catalog
from nudg.data.listing import Rows
from nudg.data.outline import Outline
from nudg.data.pools import Mask, balanced_pools, whole_domain_holdout
from nudg.data.spelling import spelling_key

POOLED_VALIDATION, JOINED_TARGETS = "pooled", "the held-out domains"
VALIDATION = "the validation split"
# If less of a scored part is free of leaks, training gives up this share of what the two have in common.
_LEAST_LEFT, _GIVEN_UP = 0.25, 1 / 3
# A domain that is slight by this number trains whole.
_FEWEST_TO_VALIDATE, _SLIGHT_SHARE = 30, 0.25


@dataclass(frozen=True)
class Splits:
    """Rows of the catalog, by domain or by pool.

    Attributes:
        validation: It lacks a domain that has no example to spare, and so may be empty.
        target: The part of each held-out domain whose accuracy is reported.
        oracle: The part of it that the oracle selects on.
        classes: The classes that the sources have. A target may have others.
        left_out: For `VALIDATION` and each target, how many rows go unscored because they would leak.
        withheld: How many rows of the sources go unused, so that their copies or subjects can be scored.
    """

    train: dict[str, Rows]
    validation: dict[str, Rows]
    target: dict[str, Rows]
    oracle: dict[str, Rows]
    classes: list[str]
    left_out: dict[str, int] = field(default_factory=dict)
    withheld: int = 0

    @property
    def source_rows(self) -> Rows:
        """Those that train or choose a model."""
        return union(self.train, self.validation)

    @property
    def all_rows(self) -> Rows:
        return union(self.train, self.validation, self.target, self.oracle)


def union(*parts: Mapping[str, Rows]) -> Rows:
    """The rows of every domain of these parts, in order."""
    return np.unique(np.concatenate([np.empty(0, np.intp), *(it for part in parts for it in part.values())]))


def split_catalog(
    catalog: Catalog,
    targets: Sequence[str],
    sources: Sequence[str],
    *,
    trial: int,
    holdout_fraction: float,
    stratified: bool,
    keeps_leaks: bool = False,
    pools: int = 0,
    is_fold: bool = False,
    images_per_class: float = 0,
    described: Collection[str] = (),
) -> Splits:
    """Split as the nudg protocol does if `stratified`, and otherwise as DomainBed does.

    No row validates or is scored whose copy or subject the model learns from, unless it `keeps_leaks`, as a
    published split must.

    With `pools`, whole domains validate, and the others train in that many pools. `described` classes are
    the model's even if no source has them.

    A fold of `fit` holds out some of another run's sources. It reads no domain but those named, and no
    test split, since either could be that run's target. With pools, it scores them as one target.
    """
    table, outline = catalog.table, catalog.outline
    domain = catalog.numbered("domain", list(outline.domains))
    place = {name: index for index, name in enumerate(outline.domains)}
    given = {name: (table["split"] == name).to_numpy() for name in ("", "train", "validation", "test")}

    def within(names: Iterable[str]) -> Mask:
        return np.isin(domain, [place[name] for name in names])

    def by_domain(rows: Mask) -> dict[str, Rows]:
        return {outline.domains[at]: np.flatnonzero(rows & (domain == at)) for at in np.unique(domain[rows])}

    def held_out(rows: Mask) -> Mask:
        # DomainBed's shuffle would put a subject on both sides.
        if stratified or not given[""].all() or outline.has_subjects:
            return rows & stratified_holdout(catalog, np.flatnonzero(rows), trial, holdout_fraction)
        return rows & _domainbed_holdout(catalog, trial, holdout_fraction)

    in_sources, in_targets = within(sources), within(outline.members(targets))
    kept = thinned(catalog, images_per_class, trial)
    train = in_sources & (given[""] | given["train"]) & kept
    # A domain that is only in the validation split, as in WILDS, validates without being a source.
    only_validates = ~np.isin(domain, domain[given["train"]])
    validation = given["validation"] & kept & ~in_targets & (in_sources | (only_validates & (not is_fold)))

    is_whole, separation = stratified or not given[""].all(), _Separation(catalog, trial)
    target, oracle = {}, {}
    scored = {JOINED_TARGETS: targets} if is_fold and pools else {name: [name] for name in targets}
    for name, members in scored.items():
        rows = within(domains) if (domains := outline.members(members)) else given["test"] & ~in_targets
        if is_fold:
            rows = rows & ~given["test"] & kept
        if not keeps_leaks:
            rows, used = separation.of(name, rows, train | validation)
            train, validation = train & used, validation & used
        out = held_out(rows)
        target[name], oracle[name] = np.flatnonzero(rows if is_whole else rows & ~out), np.flatnonzero(out)

    if validation.any():
        if not keeps_leaks:
            validation, train = separation.of(VALIDATION, validation, train)
    elif pools:
        validation = whole_domain_holdout(table, train, trial, holdout_fraction, pools, not keeps_leaks)
        validation, rest = separation.of(VALIDATION, validation, train & ~validation)
        train = rest if validation.any() else train
    else:
        validation = held_out(train if keeps_leaks else _able_to_validate(catalog, train))
        if not stratified:
            _require_validation(by_domain(train), validation)
        train = train & ~validation

    if pools:
        training = balanced_pools(table, train, pools)
        validating = {POOLED_VALIDATION: np.flatnonzero(validation)} if validation.any() else {}
    else:
        training = {name: np.flatnonzero(train & within([name])) for name in sources}
        validating = by_domain(validation)
    spellings = {spelling_key(name): name for name in (*described, *catalog.classes)}
    present = {*table["label"][train | validation], *(spellings[spelling_key(name)] for name in described)}
    classes = [name for name in catalog.classes if name in present] + sorted(present - set(catalog.classes))
    splits = Splits(training, validating, target, oracle, classes, separation.left_out, separation.withheld)
    _require_usable(splits, catalog)
    return splits


def thinned(catalog: Catalog, images_per_class: float, trial: int) -> Mask:
    """At most so many of each class or group, in each domain and split. With 2.5, half of them keep three."""
    if not images_per_class:
        return np.ones(len(catalog), bool)
    return shuffled_ranks(catalog, trial) < images_per_class


def shuffled_ranks(catalog: Catalog, trial: int) -> np.ndarray:
    """Each row's place in a random order of its stratum, plus a random fraction."""
    noise = _scramble(~catalog.digests, trial)
    strata = catalog.table.assign(noise=noise).groupby(["domain", "label", "group", "split"])["noise"]
    return strata.rank(method="first").to_numpy() - 1 + noise % np.uint64(2**20) / 2**20


@dataclass
class _Separation:
    """Parts what is scored from what is learnt, and counts the rows that this costs."""

    catalog: Catalog
    trial: int
    left_out: dict[str, int] = field(default_factory=dict)
    withheld: int = 0

    def of(self, name: str, scored: Mask, learnt: Mask) -> tuple[Mask, Mask]:
        """Both, so that no cluster has rows in each.

        The scored side gives way. Where that would leave it little, as when every patient was seen on
        every scanner, the clusters in common are divided between the sides.
        """
        clusters = self.catalog.table["cluster"].to_numpy()
        apart = scored & ~np.isin(clusters, clusters[learnt])
        if apart.sum() < _LEAST_LEFT * scored.sum():
            shared = np.flatnonzero(learnt & np.isin(clusters, clusters[scored]))
            given_up = stratified_holdout(self.catalog, shared, self.trial, _GIVEN_UP)
            self.withheld, learnt = self.withheld + int(given_up.sum()), learnt & ~given_up
            apart = scored & ~np.isin(clusters, clusters[learnt])
            if not apart.any() and name != VALIDATION:
                raise UsageError(
                    f"'{name}' cannot be scored: each of its {self.catalog.form.noun}s has a copy, or a "
                    "subject, that training cannot do without. Add some of other subjects."
                )
        if lost := int(scored.sum() - apart.sum()):
            self.left_out[name] = lost
        return apart, learnt


def slight_below(fewest: int, largest: int) -> float:
    """A domain is slight if it has fewer examples than `fewest`, and than a share of the largest domain's."""
    return min(fewest, _SLIGHT_SHARE * largest)


def _able_to_validate(catalog: Catalog, rows: Mask) -> Mask:
    """Domains weigh the same in validation, so two images of a slight one could decide half of its score."""
    domains, clusters = catalog.table["domain"], catalog.table["cluster"].to_numpy()
    sizes = domains[rows].value_counts()
    is_slight = domains.isin(sizes.index[sizes < slight_below(_FEWEST_TO_VALIDATE, sizes.max())]).to_numpy()
    return rows & ~np.isin(clusters, clusters[rows & is_slight])


def count_leaks(catalog: Catalog, splits: Splits) -> dict[str, int]:
    """For `VALIDATION` and each target, how many of its rows have a copy or a subject that is learnt from."""
    clusters = catalog.table["cluster"].to_numpy()
    pairs = {VALIDATION: (union(splits.validation), union(splits.train))}
    pairs |= {name: (rows, splits.source_rows) for name, rows in splits.target.items()}
    leaks = {name: np.isin(clusters[scored], clusters[learnt]) for name, (scored, learnt) in pairs.items()}
    return {name: int(found.sum()) for name, found in leaks.items() if found.any()}


def _require_validation(sources: Mapping[str, Rows], validation: Mask) -> None:
    for name, rows in sources.items():
        if not validation[rows].any():
            raise UsageError(
                f"The domain '{name}' is too small to validate on, as this protocol must: it has {len(rows)} "
                "examples. Add some, name the other domains with --source, or use --protocol nudg."
            )


def _require_usable(splits: Splits, catalog: Catalog) -> None:
    for parts, purpose in ((splits.train, "train on"), (splits.target, "score")):
        for name, rows in parts.items():
            if not len(rows):
                raise UsageError(f"'{name}' has no readable {catalog.form.noun} to {purpose}.")
    if len(classes := splits.classes) < 2:
        raise UsageError(f"The sources have only one class, '{classes[0]}'. A classifier needs at least two.")
    for name, rows in splits.target.items():
        if not catalog.table["label"].iloc[rows].isin(classes).any():
            raise UsageError(f"The target '{name}' has none of the sources' classes, so it cannot be scored.")


def domainbed_permutation(size: int, trial: int, domain_index: int) -> Rows:
    """The first part is the out split, and the rest the in split."""
    return np.random.RandomState(seed_hash(trial, domain_index)).permutation(size)


def _domainbed_holdout(catalog: Catalog, trial: int, fraction: float) -> np.ndarray:
    """Split ImageFolder's listing, so that unreadable files and joined spellings shift nothing."""
    held = np.zeros(len(catalog), bool)
    positions = catalog.table["position"].to_numpy()
    listed = list(Outline.of(catalog.listing, catalog.benchmark).domains)
    domain = catalog.numbered("domain", listed)
    for index, name in enumerate(listed):
        rows = domain == index
        size = catalog.listing.listed[name]
        held |= rows & np.isin(positions, domainbed_permutation(size, trial, index)[: int(size * fraction)])
        # Formats that ImageFolder passes over, such as HEIC, are split among themselves.
        others = np.flatnonzero(rows & (positions < 0))
        held[others[domainbed_permutation(len(others), trial, index)[: int(len(others) * fraction)]]] = True
    return held


def stratified_holdout(catalog: Catalog, rows: Rows, trial: int, fraction: float) -> np.ndarray:
    """Hold out that share of each class in each domain, with copies, and a subject's images, on one side.

    The order comes from the images' content, so it does not depend on their names or on other domains.
    """
    table = catalog.table.iloc[rows][["domain", "label", "cluster"]]
    if catalog.outline.has_subjects:
        # A subject may span strata. Counted in its rarest, it cannot leave that one out of validation.
        for column in ("domain", "label"):
            by_rarity = table[column].value_counts().sort_index().sort_values(kind="stable").index
            table[column] = by_rarity.get_indexer(table[column])
            table[column] = table.groupby("cluster")[column].transform("min")
    table["noise"] = _scramble(catalog.digests[rows], trial)
    table["size"] = table.groupby("cluster")["noise"].transform("size")
    clusters = table.sort_values("noise").drop_duplicates("cluster")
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
