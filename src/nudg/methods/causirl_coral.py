"""CausIRL: any two mixtures of the domains should have features that look alike."""

import numpy as np
from torch import Tensor

from nudg.methods.coral import CORAL
from nudg.methods.erm import ERM
from nudg.methods.method import Batch


class CausIRLCORAL(ERM):
    """Cut each domain's examples in two at random, and match the two mixtures' means and covariances."""

    name = "causirl-coral"
    paper = "Chevalley et al. 2022"
    needs = ("two domains", "two examples")

    class Settings(CORAL.Settings):
        pass

    def loss(self, features: Tensor, batch: Batch) -> Tensor:
        loss, size = super().loss(features, batch), len(features) // batch.domains
        is_first = np.arange(size) < batch.random.integers(size, size=batch.domains)[:, None]
        mixtures = [features[batch.tensor(np.flatnonzero(rows))] for rows in (is_first, ~is_first)]
        if min(map(len, mixtures)) < 2:
            return loss
        return loss + self.settings.mmd_gamma * self.distance(*mixtures)

    def distance(self, first: Tensor, second: Tensor) -> Tensor:
        """CORAL's, between sets of unequal size. Here too no d×d matrix is formed."""
        one, other = ((rows - rows.mean(0)) / (len(rows) - 1) ** 0.5 for rows in (first, second))
        squares = [(a @ b.T).square().sum() for a, b in ((one, one), (other, other), (one, other))]
        covariances = (squares[0] + squares[1] - 2 * squares[2]) / first.shape[1] ** 2
        return (first.mean(0) - second.mean(0)).square().mean() + covariances
