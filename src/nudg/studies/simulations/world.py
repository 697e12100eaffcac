"""The data of both studies: x = y·z, with coordinates of z that are invariant or spurious."""

from statistics import fmean

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus


def draw_signals(
    count: int, invariant: int, dimensions: int, gamma: float, random: np.random.Generator
) -> Tensor:
    """Rows z = y·x. A linear model w is right on a point exactly when w·z > 0, so y is not needed.

    The first coordinates are U[0, 1]. Each other is that with probability ½ + γ, and otherwise U[−1, 0].
    Out of distribution, γ is negated.
    """
    signs = np.where(random.random((count, dimensions)) < 0.5 + gamma, 1.0, -1.0)
    signs[:, :invariant] = 1
    return torch.from_numpy(signs * random.random((count, dimensions)))


def logistic_loss(margins: Tensor) -> Tensor:
    return softplus(-margins).mean(-1)


def spectrum_factor(signals: Tensor) -> Tensor:
    """A small square R for which R·M has the singular values of X·M/√n, for any linear featurizer M.

    Turning rows by their label's sign changes no singular value, so z serves for x.
    """
    return torch.linalg.qr(signals, mode="r").R / signals.shape[-2] ** 0.5


def accuracy(signals: Tensor, weights: Tensor) -> float:
    """Of one linear model, or the mean over a row of `weights` for each of several."""
    return fmean((signals @ each > 0).double().mean().item() for each in torch.atleast_2d(weights))
