"""Choose among recipes by held-out domains, and say what that choice will give on a new one."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, stdev
from typing import Any

from scipy.special import stdtrit

# Some domains that are held out together.
Fold = frozenset[str]
# One recipe's accuracy on each domain that it did not train on, by the set that it held out.
Scores = Mapping[Fold, Mapping[str, float]]

COVERAGE = 0.8


def mean_held_out(scores: Scores, folds: Sequence[Fold], hidden: Fold = frozenset()) -> float:
    """Over the domains of each fold in turn, from runs that saw nothing of `hidden`."""
    return fmean(scores[fold | hidden][name] for fold in folds if fold != hidden for name in sorted(fold))


def choose(recipes: Sequence[Scores], folds: Sequence[Fold], hidden: Fold = frozenset()) -> int:
    """The place of the best recipe; the first, in a tie."""
    if len(recipes) == 1:
        return 0
    return max(range(len(recipes)), key=lambda index: mean_held_out(recipes[index], folds, hidden))


def unflattered(
    recipes: Sequence[Scores], folds: Sequence[Fold], merits: Sequence[Scores] = ()
) -> dict[str, float]:
    """Each domain's accuracy under the recipe that would have been chosen had the domain not existed.

    The winner's own scores are too high, since luck on them is part of why it won (Varma and Simon, 2006).
    The choice goes by `merits`, such as the worst groups' accuracies, if there are any.
    """
    return {
        name: recipes[choose(merits or recipes, folds, fold)][fold][name]
        for fold in folds
        for name in sorted(fold)
    }


def estimate(accuracies: Mapping[str, float], images: Mapping[str, int]) -> dict[str, Any]:
    """The mean, and a t prediction interval for one more domain, stretched to hold all of these."""
    values = list(accuracies.values())
    mean, count = fmean(values), len(values)
    # A few small domains can agree by luck. They cannot be surer than their counts allow.
    doubts = {name: (value * images[name] + 1) / (images[name] + 2) for name, value in accuracies.items()}
    noise = math.sqrt(fmean(share * (1 - share) / images[name] for name, share in doubts.items()))
    reach = (
        float(stdtrit(count - 1, (1 + COVERAGE) / 2)) * max(stdev(values), noise) * math.sqrt(1 + 1 / count)
    )
    return {
        "mean": mean,
        "low": max(0.0, min(mean - reach, *values)),
        "high": min(1.0, max(mean + reach, *values)),
        "worst_domain": min(accuracies, key=accuracies.__getitem__),
        "domains": dict(sorted(accuracies.items())),
    }
