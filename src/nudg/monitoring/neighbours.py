"""What an older model has in place of centroids: single training examples (Sun et al., ICML 2022)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from nudg.monitoring.centroids import unsaved


class Neighbours(nn.Module):
    """
    Attributes:
        directions: Of the examples, from their `centre`.
        spacings: Each direction's own distance from its neighbours.
        count: How many neighbours a distance is the mean over.
    """

    def __init__(self, centre: Tensor, directions: Tensor, spacings: Tensor, count: int) -> None:
        super().__init__()
        self.centre, self.directions, self.spacings = map(unsaved, (centre, directions, spacings))
        self.neighbours, self.count = unsaved(torch.tensor(count)), count

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """As `Centroids` does, by the cosine, and with all the examples as one group."""
        cosines, nearest = (normalize(features - self.centre) @ self.directions.T).topk(self.count)
        distances = 1 - cosines.mean(1)
        multiples = distances / self.spacings[nearest].mean(1).clamp_min(1e-4)
        return distances, multiples, torch.zeros_like(nearest[:, 0])
