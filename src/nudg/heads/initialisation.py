"""Fit a head to features. A random one's gradients would distort them (Kumar et al., ICLR 2022)."""

from typing import NamedTuple

import pandas as pd
import torch
from torch import Tensor

from nudg.base.seeds import digest
from nudg.data.listing import Rows
from nudg.heads.logistic import PENALTIES, Regression

_FOLDS, _MOST_REMEMBERED = 3, 16


class Head(NamedTuple):
    """A linear layer, and the strengths of the penalty and of the names that it was fitted with."""

    weight: Tensor
    bias: Tensor
    l2: float
    prior: float


# The methods and recipes of one trial start from the same head, and a worker trains them in turn.
_fitted: dict[int, Head] = {}


def fit_head(
    features: Tensor,
    labels: Tensor,
    classes: int,
    subjects: Rows,
    *,
    domains: Rows | None = None,
    names: Tensor | None = None,
    l2: float | None = None,
    prior: float | None = None,
    class_balanced: bool = False,
) -> Head:
    """A logistic regression. The rows must be in a random order.

    Args:
        subjects: For each row, a number that it shares with its copies and its subject's other examples.
        domains: Each row's, if there are several. They are then what is held out.
        names: The `zero_shot_weights` that the head is drawn towards.
        l2: The penalty. If None, it is cross-validated over the domains, or without any is the usual one.
        prior: The strength of the names. If None, it is cross-validated.
    """
    if names is None:
        names, prior = torch.zeros(classes, features.shape[1]), 0.0
    if domains is None:  # Images of the same domain would ask for a weaker penalty than a new domain does.
        folds, l2 = pd.factorize(subjects)[0] % _FOLDS, l2 or PENALTIES[0]
    else:
        folds = domains % _FOLDS
    arrays = features.numpy(), labels.numpy(), names.numpy(), folds
    key = digest(repr((l2, prior, class_balanced, [digest(each.tobytes()) for each in arrays])))
    if key not in _fitted:
        if len(_fitted) >= _MOST_REMEMBERED:
            _fitted.clear()
        weights = 1 / labels.bincount(minlength=classes).clamp_min(1) if class_balanced else None
        regression = Regression(features, labels, names, weights)
        l2, prior = regression.choose(folds, l2, prior)
        _fitted[key] = Head(*regression.fit(l2, prior), l2, prior)
    return _fitted[key]
