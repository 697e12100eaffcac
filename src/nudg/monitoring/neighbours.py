"""How far features lie from those of the training examples (Sun et al., ICML 2022)."""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

_MOST_NEIGHBOURS = 10


class Neighbours(nn.Module):
    """A sample of the training features, as directions from their centre.

    Attributes:
        spacings: Each direction's own distance from its neighbours.
        count: How many neighbours a distance is the mean over.
    """

    centre: Tensor
    directions: Tensor
    spacings: Tensor

    def __init__(self, centre: Tensor, directions: Tensor, spacings: Tensor, count: int) -> None:
        super().__init__()
        for name, tensor in (("centre", centre), ("directions", directions), ("spacings", spacings)):
            self.register_buffer(name, tensor.float(), persistent=False)
        self.count = count

    @classmethod
    def among(cls, features: Tensor, classes: int) -> Self:
        centre = features.mean(0)
        directions = normalize(features - centre).half().float()  # As they are stored.
        # Few enough to be of one class.
        count = max(1, min(_MOST_NEIGHBOURS, len(features) // classes // 2))
        cosines = (directions @ directions.T).fill_diagonal_(-1)
        return cls(centre, directions, 1 - cosines.topk(count).values.mean(1), count)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's cosine distance from its neighbours, and that as a multiple of their own spacing.

        The multiple is about the same in every class and source, however closely their examples lie, as
        the local outlier factor is (Breunig et al., SIGMOD 2000).
        """
        cosines, nearest = (normalize(features - self.centre) @ self.directions.T).topk(self.count)
        distances = 1 - cosines.mean(1)
        return distances, distances / self.spacings[nearest].mean(1).clamp_min(1e-4)


def share_below(known: Tensor, values: Tensor) -> Tensor:
    """For each value, the share of the known ones that are smaller."""
    return torch.gt(values[:, None], known).to(values.dtype).mean(1)
