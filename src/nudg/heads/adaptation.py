"""Mend a head for a new site, from the site's unlabelled features and a few labels or the classes' shares.

A site moves all its features one way, which mostly upsets the biases. So both ways start from the old logits
less their mean over the site, and let the labels or the shares say how common each class is. Neither needs
anything of the training data.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp, softmax

from nudg.data.listing import Rows

Array = NDArray[Any]

# The prior's standard deviations, in logits: of what the labels add for a typical example; and of a bias,
# where the classes are even, and for each unit of their unevenness.
_CHANGE, _BIAS, _BIAS_IF_UNEVEN = 5.0, 1.0, 3.0
# The old logits were calibrated elsewhere, so their spread is brought halfway to this.
_USUAL_SPREAD = 2.0
# A few labels are left out one at a time, since each that is missing costs accuracy.
_MOST_ONE_BY_ONE, _FOLDS = 40, 10
# A few labels judge roughly, and a new head that seems no better often is. So part of the way is tried too.
_STEPS = (1.0, 0.75, 0.5, 0.25)
_LEAST_SHARE = 1e-6


class Correction(NamedTuple):
    """The new logits are `scale` times the old, plus a linear function of the features."""

    scale: float
    weight: Array
    bias: Array

    def __call__(self, features: Array, logits: Array) -> Array:
        return self.scale * logits + features @ self.weight.T + self.bias

    def partly(self, step: float) -> "Correction":
        """This share of the way from the old logits to the new."""
        return Correction(1 + step * (self.scale - 1), step * self.weight, step * self.bias)


@dataclass(frozen=True)
class SiteRegression:
    """A logistic regression whose prior is the old head, centred on the site.

    Attributes:
        radius: The root mean square distance of the site's features from their `centre`.
        scale: What the old logits are multiplied by.
    """

    centre: Array
    mean_logits: Array
    radius: float
    scale: float

    @classmethod
    def at(cls, features: Array, logits: Array) -> Self:
        spread = (logits - logits.mean(1, keepdims=True)).var(0).mean() ** 0.5
        radius, scale = features.var(0).sum() ** 0.5, (_USUAL_SPREAD / max(spread, 1e-3)) ** 0.5
        return cls(features.mean(0), logits.mean(0), max(float(radius), 1e-12), float(scale))

    def fit(self, features: Array, logits: Array, labels: Rows) -> Correction:
        count, classes = logits.shape
        targets, stretch = np.eye(classes)[labels], _CHANGE / self.radius
        bias_spread = np.hypot(_BIAS, _BIAS_IF_UNEVEN * _unevenness(targets.sum(0)))
        inputs = np.c_[stretch * (features - self.centre), np.full(count, bias_spread)]
        offsets = self.scale * (logits - self.mean_logits)
        # The solution lies in the span of the examples, which for a few is small.
        basis = np.linalg.qr(inputs.T).Q
        inputs = inputs @ basis

        def objective(flat: Array) -> tuple[float, Array]:
            scores = log_softmax(inputs @ flat.reshape(-1, classes) + offsets, axis=1)
            gradient = inputs.T @ (np.exp(scores) - targets)
            return flat @ flat / 2 - (targets * scores).sum(), flat + gradient.ravel()

        start = np.zeros(basis.shape[1] * classes)
        found = minimize(
            objective, start, jac=True, method="L-BFGS-B", options={"maxiter": 100, "ftol": 1e-6}
        )
        solution = basis @ found.x.reshape(-1, classes)
        weight = stretch * solution[:-1].T
        bias = bias_spread * solution[-1] - weight @ self.centre - self.scale * self.mean_logits
        return Correction(self.scale, weight, bias)

    def held_out(self, features: Array, logits: Array, labels: Rows, subjects: Rows) -> Array:
        """Each example's logits, from a fit without its subject. The rows must be in a random order."""
        folds = pd.factorize(subjects)[0]
        folds = folds if folds.max() < _MOST_ONE_BY_ONE else folds % _FOLDS
        found = np.empty(logits.shape)
        for own in (folds == fold for fold in np.unique(folds)):
            found[own] = self.fit(features[~own], logits[~own], labels[~own])(features[own], logits[own])
        return found


def _unevenness(counts: Array) -> float:
    """Cohen's w between these counts of the classes and even ones, less what chance would give."""
    expected = counts.mean()
    chi_squared = np.square(counts - expected).sum() / expected
    return float(max(0, (chi_squared - len(counts) + 1) / counts.sum()) ** 0.5)


def with_more_classes(rows: Array, classes: int) -> Array:
    """A head's weights or biases, or logits with a row for each class. A new class starts as their mean."""
    return np.concatenate([rows, np.repeat(rows.mean(0, keepdims=True), classes - len(rows), 0)])


def step_worth_taking(new: Array, old: Array, labels: Rows) -> float:
    """The longest from the old logits to the new that gets more right, or as many with truer confidences.

    It is 0 if none does, or if the old logits make no mistake to mend.
    """

    def merit(logits: Array) -> tuple[int, float]:
        errors = softmax(logits, axis=1) - np.eye(logits.shape[1])[labels]
        return int((logits.argmax(1) == labels).sum()), -np.square(errors).sum()

    if (old.argmax(1) == labels).all():
        return 0.0
    return next((step for step in _STEPS if merit(old + step * (new - old)) > merit(old)), 0.0)


def biases_for_shares(logits: Array, shares: Array) -> Array:
    """What to add to a site's logits so that its mean probabilities are these, by Sinkhorn's iteration."""
    wanted, biases = np.log(shares.clip(_LEAST_SHARE)), -logits.mean(0, dtype=np.float64)
    for _ in range(200):
        gap = wanted - logsumexp(log_softmax(logits + biases, axis=1), axis=0, b=1 / len(logits))
        biases += gap
        if np.ptp(gap) < 1e-3:
            break
    return biases - biases.mean()
