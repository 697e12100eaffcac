"""What stands beside every accuracy, since a model that misses a rare class can still score well."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

from nudg.base.sampling_error import ONE_SIDED_5_PERCENT, accuracy_variance

# For each class of some scored examples, how many were labelled correctly and how many there are.
Tally = Mapping[str, Sequence[int]]

_WEAKEST = 3


def class_figures(tallies: Sequence[Tally]) -> dict[str, Any]:
    """The figures of some domains together. Each weighs the same, as it does in their mean accuracy.

    >>> class_figures([{"good": (98, 98), "defect": (0, 2)}])["balanced_accuracy"]
    0.5
    """
    right: dict[str, float] = defaultdict(float)
    shares: dict[str, float] = defaultdict(float)
    sizes = [sum(count for _, count in tally.values()) for tally in tallies]
    for tally, size in zip(tallies, sizes, strict=True):
        for name, (hits, count) in tally.items():
            right[name] += hits / size / len(tallies)
            shares[name] += count / size / len(tallies)
    recalls = {name: right[name] / shares[name] for name in sorted(shares)}
    majority = max(recalls, key=shares.__getitem__)
    weakest = sorted(recalls, key=recalls.__getitem__)[:_WEAKEST]
    accuracy = min(1.0, sum(right.values()))
    margin = ONE_SIDED_5_PERCENT * math.sqrt(
        sum(accuracy_variance(accuracy, size) for size in sizes) / len(sizes) ** 2
    )
    return {
        "images": sum(sizes),
        "balanced_accuracy": fmean(recalls.values()),
        "majority_class": majority,
        "majority_accuracy": shares[majority],
        # With one class there is nothing to beat.
        "beats_majority": accuracy - margin > shares[majority] if len(recalls) > 1 else None,
        "weakest_classes": {name: recalls[name] for name in weakest if recalls[name] < 1},
    }


def joined_tally(tallies: Sequence[Tally]) -> Tally:
    """One in which each example weighs the same."""
    names = dict.fromkeys(name for tally in tallies for name in tally)
    return {name: [sum(tally.get(name, (0, 0))[at] for tally in tallies) for at in (0, 1)] for name in names}


def class_facts(figures: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Rows for a table, to go under the accuracy. There are none without a tally."""
    if "majority_class" not in figures:
        return
    yield "balanced accuracy", f"{figures['balanced_accuracy']:.1%}"
    yield f"always answering '{figures['majority_class']}'", f"{figures['majority_accuracy']:.1%}"
    for name, recall in figures["weakest_classes"].items():
        yield f"recall of '{name}'", f"{recall:.1%}"


def majority_warnings(where: str, figures: Mapping[str, Any] | None) -> list[str]:
    if not figures or figures.get("beats_majority") is not False:
        return []
    return [
        f"On {where}, the model is no better than always answering '{figures['majority_class']}', which "
        f"scores {figures['majority_accuracy']:.1%}, as far as the accuracy on {figures['images']:,} "
        f"examples can tell. Its balanced accuracy is {figures['balanced_accuracy']:.1%}."
    ]
