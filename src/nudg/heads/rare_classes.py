"""Classes that are so rare that the most accurate model would never name them.

Their logits are raised, as if they were as common as the others (Menon et al., ICLR 2021). Weighting
their examples does not do that: a head on wide features fits a few examples exactly, whatever their weight.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax
from torch import Tensor

from nudg.data.listing import Rows
from nudg.settings import RunSettings

# A class is rare if the mean class is so many times its size. Of two, that is one example in six.
_RARE = 3
# A scarce class has at most so many examples, and at most this share of the median class's.
_MOST_SCARCE, _LARGEST_SCARCE_SHARE = 5, 0.1
# The shares of the other classes' validation images that one scarce class may claim, and that all may.
_CLAIM, _ALL_CLAIMS = 0.01, 0.03
# How far validation may be expected to move the offsets' strength and the logarithm of the temperature.
_STRENGTH_SPREAD, _TEMPERATURE_SPREAD = 0.5, 1.0


def are_scarce(counts: Rows) -> NDArray[np.bool_]:
    """These have too few examples to learn from, and a fitted head goes by their names."""
    return counts <= min(_MOST_SCARCE, _LARGEST_SCARCE_SHARE * np.median(counts[counts > 0]))


def raised_scarce(
    weight: Tensor,
    bias: Tensor,
    features: Tensor,
    logits: Tensor,
    counts: Rows,
    names: Tensor | None,
    prior: float,
) -> tuple[Tensor, Tensor]:
    """A head in which each scarce class has the standing of its words, or else that of a usual class.

    `features` and `logits` are of the other classes' validation examples.
    """
    usual, is_scarce = np.median(counts[counts > 0]), are_scarce(counts)
    others = torch.from_numpy(~is_scarce)
    weight, bias, top = weight.clone(), bias.clone(), logits[:, others].amax(1)
    claim = min(_CLAIM, _ALL_CLAIMS / float(is_scarce.sum()))
    for index in np.flatnonzero(is_scarce):
        if names is not None and (prior or not counts[index]):
            lean, width = names[index] - names[others].mean(0), names.shape[1]
            weight[index], bias[index] = weight[others].mean(0), bias[others].mean()
            weight[index, :width] += lean
            leads = logits[:, others].mean(1) + features[:, :width] @ lean - top
            by_name = features[:, :width] @ names.T
            wanted = (by_name[:, index] - by_name[:, others].amax(1) - leads).mean().item()
        else:  # As if it were as common as the others (Menon et al., ICLR 2021).
            leads, wanted = logits[:, index] - top, float(np.log(usual / counts[index]))
        bias[index] += min(wanted, -leads.quantile(1 - claim, interpolation="higher").item() - 1e-3)
    return weight, bias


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
