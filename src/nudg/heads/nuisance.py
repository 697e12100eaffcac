"""What altered views show of features: which directions are nuisance, and which alterations are not."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy.special import ndtri
from torch import Tensor
from torch.nn.functional import one_hot

from nudg.data.listing import Rows
from nudg.data.pools import Mask

# A direction is halved if the views vary along it so many times as much as along the mean direction.
_HALVED_AT, _MOST_DIRECTIONS = 10, 256
_FOLDS, _RIDGE, _FEWEST_OF_A_CLASS = 5, 0.3, 4
# The regressions take the square of this in memory.
_MOST_ROWS = 2000
# A view is always somewhat harder, which is what it is for. The share is of the way down to chance.
_TOLERATED_SHARE, _TOLERATED_LOSS, _SIGNIFICANCE = 0.35, 0.1, 0.05


def nuisance_directions(differences: Tensor) -> Tensor:
    """The r×d matrix M for which x − MᵀMx shrinks each principal direction of these (view − image) rows.

    One of variance v is multiplied by 1 / (1 + v / (10 · the mean variance)). That is the linear map nearest
    to the identity, among those that leave the same squared distance between images and their views.
    """
    _, values, directions = torch.linalg.svd(differences.double(), full_matrices=False)
    variances = values.square()
    removed = variances / (variances + _HALVED_AT * variances.sum() / differences.shape[1] + 1e-12)
    return (removed.sqrt()[:, None] * directions)[:_MOST_DIRECTIONS].float()


def label_changing(features: Tensor, labels: Rows, subjects: Rows, made: Mapping[str, Mask]) -> list[str]:
    """The alterations after which two classes can hardly be told apart, even by a head that trains on them.

    The rows are images and their views, and `made` says which rows each alteration was made to. Since that
    was drawn at random, the views without it are its control. A view has several alterations, so the surest
    culprit's rows are set aside before the others are judged.
    """
    is_kept = np.random.default_rng(0).permutation(len(labels)) < _MOST_ROWS
    is_view, found = np.any([*made.values()], 0), list[str]()
    while left := [name for name in made if name not in found]:
        own = pd.factorize(labels[is_kept])[0]
        wins = _wins(features[torch.from_numpy(is_kept)], own, subjects[is_kept])
        evidence = {
            name: _evidence_of_harm(wins, own, made[name][is_kept], is_view[is_kept]) for name in left
        }
        if not evidence[worst := max(left, key=evidence.__getitem__)]:
            break
        found.append(worst)
        is_kept &= ~made[worst]
    return [name for name in made if name in found]


def _wins(features: Tensor, labels: Rows, subjects: Rows) -> NDArray[np.float64]:
    """For each row and class, whether its own class outscores that one, by a ridge regression without it."""
    centred, targets = (features - features.mean(0)).double(), one_hot(torch.from_numpy(labels)).double()
    targets = targets / targets.mean(0) - 1  # So that no class wins by its size.
    gram, scores = centred @ centred.T, torch.zeros_like(targets)
    ridge, folds = _RIDGE * gram.diagonal().mean() + 1e-9, pd.factorize(subjects)[0] % _FOLDS
    for fold in np.unique(folds):
        own = torch.from_numpy(folds == fold)
        rest = gram[~own][:, ~own] + ridge * torch.eye(int((~own).sum()))
        scores[own] = gram[own][:, ~own] @ torch.linalg.solve(rest, targets[~own])
    return (scores[np.arange(len(labels)), labels, None] > scores).double().numpy()


def _evidence_of_harm(wins: NDArray[np.float64], labels: Rows, is_altered: Mask, is_view: Mask) -> float:
    """The largest z-score by which a loss between two classes surely exceeds what is tolerated. Or else 0.

    To be sure of some loss is not enough. The alterations that make a hard task harder teach the most.
    """
    members, pairs = np.eye(wins.shape[1])[labels], np.triu_indices(wins.shape[1], 1)

    def by_pair(rows: Mask) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The accuracy between each two classes, and their number of rows, or 0 if either has too few."""
        right, counts = members[rows].T @ wins[rows], members[rows].sum(0)
        totals = np.add.outer(counts, counts)[pairs]
        is_shown = np.minimum.outer(counts, counts)[pairs] >= _FEWEST_OF_A_CLASS
        return (right + right.T)[pairs] / np.maximum(totals, 1), totals * is_shown

    # Unaltered images are no control, since they would lay the other alterations' cost at this one's door.
    (altered, count), (control, others) = by_pair(is_altered), by_pair(is_view & ~is_altered)
    is_shown = (count > 0) & (others > 0) & (control > 0.5)
    altered, count, control, others = (each[is_shown] for each in (altered, count, control, others))
    control = (control * others + 1) / (others + 2)  # A few rows that are all right are no certainty.
    tolerated = control - _TOLERATED_LOSS
    errors = np.sqrt(tolerated * (1 - tolerated) / count + control * (1 - control) / others)
    scores = (tolerated - altered) / errors
    is_large = control - altered > _TOLERATED_SHARE * (control - 0.5)
    is_sure = scores > -ndtri(_SIGNIFICANCE / max(1, len(scores)))
    return float(scores[is_large & is_sure].max(initial=0))
