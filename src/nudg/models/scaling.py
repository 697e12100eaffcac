"""Bring features of any units to one scale."""

import torch
from torch import Tensor, nn


class Scaling(nn.Module):
    """Standardises each feature as the training examples suggest."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.centre, self.factor = nn.Buffer(torch.zeros(width)), nn.Buffer(torch.ones(width))

    def learn_from(self, features: Tensor) -> None:
        """A feature that never varies in training tells nothing, so it is silenced."""
        exact = features.cpu().double()
        spread = exact.std(0, correction=0)
        self.centre.copy_(exact.mean(0))
        self.factor.copy_(torch.where(spread > 1e-30, 1 / spread, 0))

    def forward(self, features: Tensor) -> Tensor:
        return (features.to(self.centre.dtype) - self.centre) * self.factor
