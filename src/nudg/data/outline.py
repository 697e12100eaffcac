"""The few facts about a data set from which runs are planned."""

from collections.abc import Sequence
from dataclasses import dataclass

from nudg.base.errors import UsageError, unknown
from nudg.data.benchmarks.known import Benchmark
from nudg.data.listing import SOLE_DOMAIN, Listing

TEST_SPLIT = "test"


@dataclass(frozen=True)
class Outline:
    """
    Attributes:
        domains: In the order of their indices in DomainBed.
        trainable: Those with images that a split column, if there is one, gives to training.
        trains_without_groups: Whether any training image lacks a group, as it may where validation has them.
    """

    name: str
    benchmark: Benchmark | None
    domains: tuple[str, ...]
    trainable: tuple[str, ...]
    has_test_split: bool = False
    has_groups: bool = False
    trains_without_groups: bool = False

    @classmethod
    def of(cls, listing: Listing, benchmark: Benchmark | None) -> "Outline":
        table = listing.table
        listed = set(table["domain"])
        domains = tuple(
            benchmark.domains if benchmark and set(benchmark.domains) == listed else sorted(listed)
        )
        training = set(table["domain"][table["split"].isin(["", "train"])])
        trainable = tuple(name for name in domains if name in training)
        has_test_split = bool((table["split"] == TEST_SPLIT).any())
        ungrouped = table["group"] == ""
        return cls(
            listing.name,
            benchmark,
            domains,
            trainable,
            has_test_split,
            not ungrouped.all(),
            bool(ungrouped.any()),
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
        return (*self.domains, TEST_SPLIT) if has_own_name else self.domains

    def choose(self, targets: Sequence[str], sources: Sequence[str]) -> tuple[list[str], list[str]]:
        """The targets and the sources, in order. With no target named, the data's own test split is one."""
        for names, valid in ((targets, self.possible_targets), (sources, self.domains)):
            for name in names:
                if name not in valid:
                    raise unknown("domain", name, valid)
        if both := set(targets) & set(sources):
            raise UsageError(f"'{min(both)}' cannot be both a target and a source.")
        if idle := set(sources) - set(self.trainable):
            raise UsageError(f"The domain '{min(idle)}' has no image in the train split, so it is no source.")
        chosen = [name for name in self.trainable if name in sources or not (sources or name in targets)]
        if not chosen:
            raise UsageError(
                "No domain is left to train on. Name fewer targets, or mark some images as train."
            )
        if not targets and self.has_test_split and TEST_SPLIT not in chosen:
            return [TEST_SPLIT], chosen
        return [name for name in self.possible_targets if name in targets], chosen
