"""How far features lie from the training examples, of which only the means of large groups are kept."""

from collections.abc import Iterator
from typing import Self

import torch
from scipy.cluster.vq import kmeans2
from torch import Tensor, nn

# A mean of fewer examples, or of fewer subjects, would tell too much of each.
FEWEST_EXAMPLES, _FEWEST_SUBJECTS = 20, 5
# A smaller group is not divided.
_DIVISIBLE = 60
# A few examples are strays if their mean lies so many spreads from that of the others.
_ASTRAY = 1.5


class Centroids(nn.Module):
    """
    Attributes:
        means: Of each group, less the `centre` of them all.
        spreads: The median squared distance of each group's examples from its mean.
    """

    def __init__(self, centre: Tensor, means: Tensor, spreads: Tensor) -> None:
        super().__init__()
        self.centre, self.means, self.spreads = map(unsaved, (centre, means, spreads))

    @classmethod
    def among(cls, features: Tensor, subjects: Tensor) -> Self:
        centre = features.mean(0)
        points = features - centre
        members = [*_groups(points, subjects)]
        spreads = torch.stack([*map(_spread, members)])
        least = 1e-3 * points.square().sum(1).mean() + 1e-12
        return cls(centre, torch.stack([own.mean(0) for own in members]), spreads.clamp_min(least))

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each row's squared distance from the nearest mean, that as a multiple of its spread, and its place.

        The multiple is about the same in every class and source, however closely their examples lie.
        """
        distances, nearest = squared_distances(features - self.centre, self.means).min(1)
        return distances, distances / self.spreads[nearest], nearest


def unsaved(tensor: Tensor) -> Tensor:
    """It moves with the model, but is no part of its weights."""
    return nn.Buffer(tensor.float(), persistent=False)


def squared_distances(points: Tensor, others: Tensor) -> Tensor:
    """As `torch.cdist` squared, which ONNX lacks."""
    distances = points.square().sum(1, keepdim=True) - 2 * points @ others.T + others.square().sum(1)
    return distances.clamp_min(0)


def _groups(points: Tensor, subjects: Tensor) -> Iterator[Tensor]:
    """By bisecting k-means. Strays are dropped, so that a few images of a site do not make it familiar."""
    pending = [torch.arange(len(points))]
    while pending:
        own = pending.pop()
        if len(own) <= FEWEST_EXAMPLES or (points[own] == points[own[0]]).all():
            yield points[own]
            continue
        sides = torch.from_numpy(kmeans2(points[own].numpy(), 2, minit="++", seed=0)[1])
        small, large = sorted((own[sides == 0], own[sides == 1]), key=len)
        keeps_large, keeps_small = (
            len(each) >= FEWEST_EXAMPLES and len(subjects[each].unique()) >= _FEWEST_SUBJECTS
            for each in (large, small)
        )
        gap = (points[small].mean(0) - points[large].mean(0)).square().sum()
        is_apart = gap > _ASTRAY * _spread(points[large])
        if keeps_large and keeps_small and (is_apart or len(own) >= _DIVISIBLE):
            pending += [small, large]
        elif keeps_large and is_apart and len(small) < FEWEST_EXAMPLES:
            pending.append(large)
        else:
            yield points[own]


def _spread(points: Tensor) -> Tensor:
    return (points - points.mean(0)).square().sum(1).median()
