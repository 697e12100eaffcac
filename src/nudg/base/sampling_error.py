"""How far sampling error moves an accuracy that was measured on a sample."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

# A `mean`, with a 95% interval from `low` to `high`.
Interval = dict[str, float]
_Z = 1.96
# Chance exceeds so many standard errors one time in twenty.
ONE_SIDED_5_PERCENT = 1.645


def accuracy_variance(accuracy: float, examples: int) -> float:
    """The binomial variance. One imagined hit and one miss keep a few examples at 100% from seeming sure.

    >>> accuracy_variance(1.0, 2)
    0.09375
    """
    share = (accuracy * examples + 1) / (examples + 2)
    return share * (1 - share) / examples


def accuracy_interval(right: NDArray[Any], subjects: NDArray[Any], worth: float = 1.0) -> Interval:
    """Wilson's, at the number of independent examples that these amount to, times `worth`."""
    mean, count = float(right.mean()), worth * effective_count(right, subjects)
    pull = _Z**2 / count
    reach = math.sqrt(pull * mean * (1 - mean) + pull**2 / 4)
    low, high = ((mean + pull / 2 + side * reach) / (1 + pull) for side in (-1, 1))
    return {"mean": mean, "low": min(max(low, 0.0), mean), "high": max(min(high, 1.0), mean)}


def difference_interval(gains: NDArray[Any], subjects: NDArray[Any]) -> Interval:
    """Of two models on the same examples, each of which gains 1, 0 or -1.

    Half an imagined example in each of the four outcomes keeps a few from seeming sure.
    """
    mean, count = float(gains.mean()), effective_count(gains, subjects)
    centre, differing = mean * count / (count + 2), (np.abs(gains).mean() * count + 1) / (count + 2)
    reach = _Z * math.sqrt((differing - centre**2) / (count + 2))
    return {"mean": mean, "low": max(centre - reach, -1.0), "high": min(centre + reach, 1.0)}


def effective_count(values: NDArray[Any], subjects: NDArray[Any]) -> float:
    """Copies and a subject's examples tend to go wrong together, so they tell less than their number.

    It comes from the variance between subjects. Where that shows nothing, each subject counts as one.
    """
    _, places, sizes = np.unique(subjects, return_inverse=True, return_counts=True)
    count, errors = len(values), values - values.mean()
    fewest, between = count**2 / np.square(sizes).sum(), np.square(np.bincount(places, errors)).sum()
    if len(sizes) == 1 or not errors.any():
        return float(fewest)
    variance = max(between, 1e-12) * len(sizes) / (len(sizes) - 1) / count**2
    variance *= (stdtrit(len(sizes) - 1, 0.975) / _Z) ** 2  # A few subjects show it only roughly.
    return float(np.clip(np.square(errors).mean() / variance, fewest, count))


def examples_to_settle(accuracy: float, bar: float) -> float:
    """How many independent examples at this accuracy would have the bar outside their interval."""
    return _Z**2 * bar * (1 - bar) / (accuracy - bar) ** 2 if accuracy != bar and bar < 1 else math.inf


def describe_interval(interval: Interval) -> str:
    return "{mean:.1%} (95% interval {low:.1%} to {high:.1%})".format_map(interval)
