"""The few facts about a data set from which runs are planned."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from nudg.base.errors import UsageError, unknown
from nudg.data.benchmarks.known import Benchmark
from nudg.data.form import IMAGES, Form
from nudg.data.listing import SOLE_DOMAIN, Listing

TEST_SPLIT = "test"
# More domains than this would swell a batch and a table, so they are pooled and held out in folds.
_MANY_DOMAINS = 16
# From this many, domains are pooled as soon as several are too small to validate on.
_SEVERAL_DOMAINS = 8
_FOLDS = 5


@dataclass(frozen=True)
class Outline:
    """
    Attributes:
        domains: In the order of their indices in DomainBed.
        trainable: Those with images that a split column, if there is one, gives to training.
        trains_without_groups: Whether any training image lacks a group, as it may where validation has them.
        too_small: The domains that have no two examples of any class, if the data has no validation split.
    """

    name: str
    benchmark: Benchmark | None
    domains: tuple[str, ...]
    trainable: tuple[str, ...]
    has_test_split: bool = False
    has_groups: bool = False
    trains_without_groups: bool = False
    has_subjects: bool = False
    too_small: frozenset[str] = frozenset()
    form: Form = IMAGES

    @classmethod
    def of(
        cls, listing: Listing, benchmark: Benchmark | None, usable: pd.DataFrame | None = None
    ) -> "Outline":
        """Of the `usable` rows if those are known, so that no run is planned on images that are not there."""
        table = listing.table if usable is None else usable
        domains = sorted(set(table["domain"]))
        if benchmark and sorted(benchmark.domains) == domains:
            domains = list(benchmark.domains)
        training = table.loc[table["split"].isin(["", "train"]), ["domain", "label", "subject"]]
        sources, ungrouped = set(training["domain"]), table["group"] == ""
        return cls(
            listing.name,
            benchmark,
            tuple(domains),
            tuple(name for name in domains if name in sources),
            bool((table["split"] == TEST_SPLIT).any()),
            not ungrouped.all(),
            bool(ungrouped.any()),
            bool((table["subject"] != "").any()),
            frozenset() if (table["split"] == "validation").any() else _too_small(training),
            listing.form,
        )

    @classmethod
    def official(cls, benchmark: Benchmark) -> "Outline":
        domains = tuple(benchmark.domains) or (SOLE_DOMAIN,)
        is_waterbirds = benchmark.name == "waterbirds"
        return cls(benchmark.title, benchmark, domains, domains, is_waterbirds, is_waterbirds)

    @property
    def benchmark_name(self) -> str:
        return self.benchmark.name if self.benchmark else ""

    @property
    def domainbed_name(self) -> str:
        return self.benchmark.title if self.benchmark else self.name

    @property
    def possible_targets(self) -> tuple[str, ...]:
        has_own_name = self.has_test_split and TEST_SPLIT not in self.domains
        return (*self.domains, *([TEST_SPLIT] if has_own_name else []), *self.folds)

    def needs_pools(self, domains: Sequence[str]) -> bool:
        return calls_for_pools(len(domains), len(self.too_small.intersection(domains)))

    @cached_property
    def folds(self) -> dict[str, tuple[str, ...]]:
        """Shares of the domains that serve as targets, where there are too many to take turns."""
        if not self.needs_pools(self.domains):
            return {}
        stem = "fold-"
        while any(name.startswith(stem) for name in self.domains):
            stem = f"domain-{stem}"
        return {f"{stem}{index + 1}": self.domains[index::_FOLDS] for index in range(_FOLDS)}

    def members(self, targets: Iterable[str]) -> list[str]:
        """The domains of these targets. The test split has none."""
        known = set(self.domains)
        return [name for target in targets for name in self.folds.get(target, [target]) if name in known]

    def choose(self, targets: Sequence[str], sources: Sequence[str]) -> tuple[list[str], list[str]]:
        """The targets and the sources, in order. With no target named, the data's own test split is one."""
        for names, valid in ((targets, self.possible_targets), (sources, self.domains)):
            for name in names:
                if name not in valid:
                    raise unknown("domain", name, valid)
        held_out, named = set(self.members(targets)), set(sources)
        if both := held_out & named:
            raise UsageError(f"'{min(both)}' cannot be both a target and a source.")
        if idle := named - set(self.trainable):
            raise UsageError(f"The domain '{min(idle)}' has no image in the train split, so it is no source.")
        chosen = [name for name in self.trainable if name in named or not (named or name in held_out)]
        if not chosen:
            raise UsageError(
                "No domain is left to train on. Name fewer targets, or mark some images as train."
            )
        if not targets and self.has_test_split and TEST_SPLIT not in chosen:
            return [TEST_SPLIT], chosen
        return [name for name in self.possible_targets if name in targets], chosen


def calls_for_pools(domains: int, too_small: int) -> bool:
    return domains > _MANY_DOMAINS or (domains >= _SEVERAL_DOMAINS and too_small > 1)


def _too_small(training: pd.DataFrame) -> frozenset[str]:
    rows = training[~(training.duplicated() & (training["subject"] != ""))]
    return frozenset(rows["domain"]) - frozenset(rows["domain"][rows.duplicated(["domain", "label"])])
