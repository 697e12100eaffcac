"""How often a student answers as its teacher does, on the images that were held back."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nudg.base.escaping import printable
from nudg.base.sampling_error import Interval, accuracy_interval, describe_interval
from nudg.data.catalog import Catalog
from nudg.data.listing import Rows
from nudg.data.spelling import some_of
from nudg.evaluation.outputs import Outputs

SCOPE = (
    "The student is for the sites of these images. It lacks what lets its teacher hold up at a site that it "
    "never saw, so teach it again for a new one."
)
_GOOD, _POOR_FOR_A_CLASS, _FEWEST_OF_A_CLASS = 0.9, 0.7, 5
_MOST_DOMAINS_SHOWN = 20


@dataclass(frozen=True, repr=False)
class Distillation:
    """What `nudg.distill` made.

    Attributes:
        model: The folder to give to `nudg.load`.
        agreement: The share of the held-back images that get the teacher's answer. It is no accuracy.
        interval: That as `mean`, with a 95% interval from `low` to `high`.
        domains: The same for each domain, with its number of `images`.
        majority_share: The agreement of always giving the teacher's commonest answer.
        images: How many it trained on, beside so many altered `views` of them.
    """

    model: Path
    agreement: float
    interval: Interval
    domains: dict[str, Interval]
    majority_share: float
    held_back: int
    images: int
    views: int
    steps: int
    warnings: list[str]

    def __repr__(self) -> str:
        return "\n".join(map(printable, [*self.findings(), f"Model: {self.model}"]))

    def findings(self) -> Iterator[str]:
        yield f"It took {self.steps:,} steps on {self.images:,} images and {self.views:,} altered views."
        yield (
            f"Agreement with the teacher on {self.held_back:,} images that it never trained on: "
            f"{describe_interval(self.interval)}. One fixed answer would get {self.majority_share:.1%}."
        )
        worst_first = sorted(self.domains.items(), key=lambda item: item[1]["mean"])
        for name, figures in worst_first[:_MOST_DOMAINS_SHOWN] if len(worst_first) > 1 else ():
            yield f"  {name}: {describe_interval(figures)} on {figures['images']:,}"
        yield "Agreement is no accuracy: where the teacher is wrong, so is a student that agrees."
        yield SCOPE
        yield from self.warnings


def agreements(held: Outputs, catalog: Catalog, rows: Rows) -> tuple[Interval, dict[str, Interval]]:
    """In all and by domain. `rows` are the places in the catalog of the images in `held`."""
    table = catalog.table.iloc[rows].assign(right=held.right)
    by_domain = {
        str(name): accuracy_interval(own["right"].to_numpy(), own["cluster"].to_numpy())
        | {"images": len(own)}
        for name, own in table.groupby("domain")
    }
    return accuracy_interval(held.right, table["cluster"].to_numpy()), by_domain


def agreement_warnings(
    held: Outputs, by_domain: dict[str, Interval], catalog: Catalog, classes: Sequence[str], taught: Rows
) -> Iterator[str]:
    """`taught` are the teacher's answers for the images that trained."""
    if poor := [name for name, figures in by_domain.items() if figures["mean"] < _GOOD]:
        yield (
            f"It agrees on under {_GOOD:.0%} of {some_of(poor)}. More images or a longer --time-limit may "
            "help. `nudg evaluate --against` tells from labels whether it is the less accurate there."
        )
    tally = held.tally(classes)
    if missed := [
        f"{name} ({same} of {count})"
        for name, (same, count) in tally.items()
        if count >= _FEWEST_OF_A_CLASS and same < _POOR_FOR_A_CLASS * count
    ]:
        yield f"It finds few of the images that the teacher calls {some_of(missed)}."
    if thin := [
        f"{name} ({tally.get(name, (0, 0))[0]} of {count})"
        for name in classes
        if (count := tally.get(name, (0, 0))[1]) < _FEWEST_OF_A_CLASS
    ]:
        yield f"Too few held-back images tell whether it finds {some_of(thin)}."
    counts = np.bincount(taught, minlength=len(classes))
    if scarce := [name for name, count in zip(classes, counts, strict=True) if count < _FEWEST_OF_A_CLASS]:
        yield f"The teacher called hardly any image {some_of(scarce)}, so the student may never. Add some."
    if untested := set(catalog.table["domain"]) - by_domain.keys():
        yield f"No image of {some_of(untested)} was held back, so its agreement is unknown."
