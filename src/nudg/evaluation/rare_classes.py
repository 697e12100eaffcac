"""Classes that are so rare that the most accurate model would never name them.

Their logits are raised, as if they were as common as the others (Menon et al., ICLR 2021). Weighting
their examples does not do that: a head on wide features fits a few examples exactly, whatever their weight.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax

from nudg.data.listing import Rows
from nudg.settings import RunSettings

# A class is rare if the mean class is so many times its size. Of two, that is one example in six.
_RARE = 3
# A scarce class has at most so many examples, and at most this share of the median class's.
_MOST_SCARCE, _LARGEST_SCARCE_SHARE = 5, 0.1
# How far validation may be expected to move the offsets' strength and the logarithm of the temperature.
_STRENGTH_SPREAD, _TEMPERATURE_SPREAD = 0.5, 1.0


def are_scarce(counts: Rows) -> NDArray[np.bool_]:
    """These have too few examples to learn from, and a fitted head goes by their names."""
    return counts <= min(_MOST_SCARCE, _LARGEST_SCARCE_SHARE * np.median(counts[counts > 0]))


def rarity(counts: Rows) -> NDArray[np.float64]:
    """For each rare class, how many times larger the other classes are on average; for those, 1.

    >>> rarity(np.array([100, 60, 4, 0])).tolist()
    [1.0, 1.0, 20.0, 1.0]
    """
    present = counts[counts > 0]
    others = (present.sum() - counts) / max(1, len(present) - 1)
    return np.where((counts > 0) & (_RARE * counts <= present.mean()), others / np.maximum(counts, 1), 1.0)


@dataclass(frozen=True)
class RareClasses:
    """
    Attributes:
        weights: The `rarity` of each class.
        drawn: The power of the weights by which training draws the classes. Offsets make up the rest.
    """

    weights: NDArray[np.float64]
    drawn: float

    @classmethod
    def among(cls, counts: Rows, settings: RunSettings) -> Self | None:
        weights = rarity(counts)
        if settings.head_start == "fitted":
            weights[are_scarce(counts)] = 1
        if not settings.favour_rare or settings.head_start == "names" or weights.max() == 1:
            return None
        if settings.class_balanced:
            return cls(weights, 1.0)
        # A network that starts with no head must meet a class often enough to learn its features.
        return cls(weights, 0.5 if settings.head_start == "random" and settings.sampling != "passes" else 0.0)

    @property
    def offsets(self) -> NDArray[np.float64]:
        """What a calibrated network's logits would need."""
        return (1 - self.drawn) * np.log(self.weights)

    def fitted_offsets(self, logits: NDArray[Any], labels: Rows) -> NDArray[np.float64]:
        """At the strength with the least weighted loss on these validation logits, which have `offsets`.

        A network that has learnt its few rare examples by heart needs more than a calibrated one.
        """
        steps, weights = np.log(self.weights), self.weights[labels]
        if weights.max() == 1:
            return self.offsets
        # The evidence is no more than the rare examples' number.
        weights = weights / weights[weights > 1].mean()

        def loss(point: NDArray[np.float64]) -> float:
            more, log_temperature = point
            scores = log_softmax((logits + more * steps) / np.exp(log_temperature), axis=1)
            doubt = (more / _STRENGTH_SPREAD) ** 2 + (log_temperature / _TEMPERATURE_SPREAD) ** 2
            return float(doubt / 2 - weights @ scores[np.arange(len(labels)), labels])

        return self.offsets + minimize(loss, np.zeros(2), bounds=[(self.drawn - 1, 5), (-4, 4)]).x[0] * steps
