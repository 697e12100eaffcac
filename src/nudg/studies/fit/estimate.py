"""Choose among recipes by held-out domains, and say what that choice will give on a new one."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, stdev
from typing import Any

import numpy as np
from scipy.special import ndtri, stdtrit

# Some domains that are held out together.
Fold = frozenset[str]
# One recipe's accuracy on each domain that it did not train on, by the set that it held out.
Scores = Mapping[Fold, Mapping[str, float]]
# How much each domain counts, if not equally.
Weights = Mapping[str, int] | None

COVERAGE = 0.8
# The accuracy of a smaller domain is mostly luck, and fewer domains than this show no quantiles.
_FEWEST_IMAGES, _FEWEST_DOMAINS = 10, 10


def mean_held_out(
    scores: Scores, folds: Sequence[Fold], hidden: Fold = frozenset(), weights: Weights = None
) -> float:
    """Over the domains of each fold in turn, from runs that saw nothing of `hidden`."""
    found = {name: value for fold in folds if fold != hidden for name, value in _own(scores, fold, hidden)}
    return fmean(found.values(), [weights[name] for name in found] if weights else None)


def choose(
    recipes: Sequence[Scores], folds: Sequence[Fold], hidden: Fold = frozenset(), weights: Weights = None
) -> int:
    """The place of the best recipe; the first, in a tie."""
    if len(recipes) == 1:
        return 0
    return max(range(len(recipes)), key=lambda index: mean_held_out(recipes[index], folds, hidden, weights))


def unflattered(
    recipes: Sequence[Scores], folds: Sequence[Fold], merits: Sequence[Scores] = (), weights: Weights = None
) -> dict[str, float]:
    """Each domain's accuracy under the recipe that would have been chosen had the domain not existed.

    The winner's own scores are too high, since luck on them is part of why it won (Varma and Simon, 2006).
    The choice goes by `merits`, such as the worst groups' accuracies, if there are any.
    """
    return {
        name: value
        for fold in folds
        for name, value in _own(recipes[choose(merits or recipes, folds, fold, weights)], fold)
    }


def _own(scores: Scores, fold: Fold, hidden: Fold = frozenset()) -> list[tuple[str, float]]:
    """A small domain has no score if the other domains have none of its classes."""
    return sorted(item for item in scores[fold | hidden].items() if item[0] in fold)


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


def estimate_from_many(accuracies: Mapping[str, float], images: Mapping[str, int]) -> dict[str, Any]:
    """The mean over all images, and the range that held most of the domains, each taken alone."""
    mean = fmean(accuracies.values(), [images[name] for name in accuracies])
    fewest = (
        _FEWEST_IMAGES if sum(images[name] >= _FEWEST_IMAGES for name in accuracies) >= _FEWEST_DOMAINS else 1
    )
    judged = {name: value for name, value in sorted(accuracies.items()) if images[name] >= fewest}
    # Weibull's positions are those between which one more draw falls with the stated chance.
    low, high = np.quantile([*judged.values()], [(1 - COVERAGE) / 2, (1 + COVERAGE) / 2], method="weibull")
    # Small domains that all agree, as at 100%, cannot be surer than their whole count allows.
    total = sum(images[name] for name in accuracies)
    share = (mean * total + 1) / (total + 2)
    noise = float(ndtri((1 + COVERAGE) / 2)) * math.sqrt(share * (1 - share) / total)
    return {
        "mean": mean,
        "low": max(0.0, min(float(low), mean - noise)),
        "high": min(1.0, max(float(high), mean + noise)),
        "worst_domain": min(judged, key=judged.__getitem__),
        "domains": judged,
        "fewest_images": fewest,
    }
