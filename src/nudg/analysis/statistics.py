"""Means over trials, and whether two methods can be told apart."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from statistics import fmean, pstdev, stdev

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr, stdtrit

ALPHA, POWER, MOST_TRIALS = 0.05, 0.8, 1000
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Cell:
    """One figure of a table, with its value in each trial."""

    by_trial: Mapping[int, float]

    @property
    def values(self) -> list[float]:
        return [self.by_trial[trial] for trial in sorted(self.by_trial)]

    @property
    def mean(self) -> float:
        return fmean(self.values)

    @property
    def stderr(self) -> float | None:
        """DomainBed's: the population deviation over √m. It is smaller than the usual one."""
        count = len(self.by_trial)
        return pstdev(self.values) / math.sqrt(count) if count > 1 else None


def average_cell(cells: Sequence[Cell | None]) -> Cell | None:
    """The mean within each trial that has every cell. One that lacks a hard domain would flatter it."""
    present = [cell.by_trial for cell in cells if cell]
    trials = set.intersection(*map(set, present)) if present and len(present) == len(cells) else set()
    return Cell({trial: fmean(cell[trial] for cell in present) for trial in trials}) if trials else None


@dataclass(frozen=True)
class Difference:
    """A method's mean lead over the baseline, with its 95% paired t interval.

    Attributes:
        p_value: After Holm's correction for the number of methods compared.
        more_trials: How many more would probably make it significant, at the same lead and spread.
    """

    mean: float
    trials: int
    low: float | None = None
    high: float | None = None
    p_value: float | None = None
    more_trials: int | None = None

    @property
    def interval(self) -> str | None:
        """In points."""
        if self.low is None or self.high is None:
            return None
        return f"{100 * self.low:+.1f} to {100 * self.high:+.1f}"

    @property
    def verdict(self) -> str:
        if self.p_value is None or self.p_value >= ALPHA:
            return "cannot tell"
        return "better" if self.mean > 0 else "worse"


def paired_differences(leads: Sequence[Sequence[float]]) -> list[Difference]:
    """Judge several methods at once, from each one's lead over the baseline in each trial."""
    testable = [index for index, lead in enumerate(leads) if len(lead) > 1]
    adjusted = dict(zip(testable, holm([_p_value(leads[index]) for index in testable]), strict=True))
    differences = []
    for index, lead in enumerate(leads):
        mean, count = fmean(lead), len(lead)
        if count == 1:
            differences.append(Difference(mean, count))
            continue
        reach = float(stdtrit(count - 1, 1 - ALPHA / 2)) * stdev(lead) / math.sqrt(count)
        more = _more_trials(lead, ALPHA / len(testable)) if adjusted[index] >= ALPHA else None
        differences.append(Difference(mean, count, mean - reach, mean + reach, adjusted[index], more))
    return differences


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's step-down adjustment, which holds the chance of any false verdict at ALPHA."""
    adjusted, floor = [0.0] * len(p_values), 0.0
    for rank, index in enumerate(np.argsort(p_values, kind="stable")):
        floor = adjusted[index] = max(floor, min(1.0, (len(p_values) - rank) * p_values[index]))
    return adjusted


def _p_value(lead: Sequence[float]) -> float:
    mean, spread = fmean(lead), stdev(lead)
    if abs(mean) < _ROUNDING:
        return 1.0
    if spread < _ROUNDING:
        # Accuracies are counts, so leads can tie by chance. A t test would be certain; the sign test is not.
        return 2.0 ** (1 - len(lead))
    return 2 * float(stdtr(len(lead) - 1, -abs(mean) * math.sqrt(len(lead)) / spread))


def _more_trials(lead: Sequence[float], alpha: float) -> int | None:
    if stdev(lead) < _ROUNDING:
        return None if abs(fmean(lead)) < _ROUNDING else max(1, math.floor(2 - math.log2(alpha)) - len(lead))
    needed = _detectable_effects(alpha)[len(lead) - 1 :] * stdev(lead)
    enough = np.flatnonzero(needed < abs(fmean(lead)))
    return int(enough[0]) + 1 if len(enough) else None


@cache
def _detectable_effects(alpha: float) -> NDArray[np.float64]:
    """The lead, in standard deviations, that 2, 3, ... trials would show with a chance of POWER."""
    counts = np.arange(2, MOST_TRIALS + 1)
    return (stdtrit(counts - 1, 1 - alpha / 2) + stdtrit(counts - 1, POWER)) / np.sqrt(counts)
