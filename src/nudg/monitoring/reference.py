"""What a model remembers of its data, to set new inputs against. It holds no single example."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from nudg.monitoring.centroids import Centroids, squared_distances, unsaved
from nudg.monitoring.neighbours import Neighbours
from nudg.monitoring.shift import Shift
from nudg.monitoring.validation import Validation, margins, share_below, smooth_quantiles

_FEWEST_ROWS, _MOST_ROWS, _ROWS_FOR_A_CLASS, _MOST_NUMBERS = 1024, 4096, 40, 2**23
# A batch is as remote as the input at this quantile, so that a small part from elsewhere counts.
_REMOTE = 0.9
# A batch lies where this share of it does.
_BULK = 0.9
# In few dimensions some examples lie close by chance, so the spacing is that of this share of them.
_CLOSEST = 0.02


class Check(NamedTuple):
    """How the estimate did on a source that was held out. `error` is its accuracy less the estimate."""

    remoteness: float
    sureness: float
    error: float


class Survey(NamedTuple):
    """Where a batch of inputs lies.

    Attributes:
        distances: Each input's, from the training data.
        remoteness: The distance of the batch's far end, as a multiple of validation's.
        sureness: Its median margin, as a multiple of validation's.
        swayed: The share of its answers that change if its mean logits are moved to validation's.
        support: How many validation examples lie where it does.
    """

    distances: Tensor
    shift: Shift
    remoteness: float
    sureness: float
    swayed: float
    support: int


class Reference(nn.Module):
    """Calling it maps features to their novelty.

    Attributes:
        distances: Quantiles of the validation examples' distances from the training data.
        spacing: The squared distance between the closest training examples that are no copies.
    """

    def __init__(
        self,
        training: Centroids | Neighbours,
        distances: Tensor,
        validation: Validation,
        spacing: float,
        checks: Sequence[Check] = (),
    ) -> None:
        super().__init__()
        self.training_data, self.distances = training, unsaved(distances)
        self.validation, self.spacing, self.checks = validation, spacing, [*checks]

    @classmethod
    def of(cls, training: Tensor, subjects: Tensor, features: Tensor, logits: Tensor, labels: Tensor) -> Self:
        """From some training features and their subjects, and the validation examples' outputs and labels."""
        centroids = Centroids.among(training, subjects)
        distances, outlyingness, groups = centroids(features)
        validation = Validation.of(
            logits, labels, outlyingness, groups.bincount(minlength=len(centroids.means))
        )
        points = training - centroids.centre
        gaps = squared_distances(points[:256], points).masked_fill(
            subjects[:256, None] == subjects, torch.inf
        )
        spacing = gaps.amin(1).nan_to_num(posinf=0).quantile(_CLOSEST).item()
        return cls(centroids, smooth_quantiles(distances), validation, spacing)

    def forward(self, features: Tensor) -> Tensor:
        return share_below(self.distances, self.training_data(features)[0])

    def survey(self, features: Tensor, logits: Tensor) -> Survey:
        """Of any number of inputs, on the CPU."""
        known = self.validation
        parts = [self.training_data(part.to(self.distances)) for part in features.split(1024)]
        distances, outlyingness, groups = (torch.cat(column).cpu() for column in zip(*parts, strict=True))
        counts, fullest = groups.bincount(minlength=len(known.support)).sort(descending=True)
        bulk = fullest[counts.cumsum(0) - counts < _BULK * len(groups)]
        centred = logits - logits.mean(0) + known.mean_logits
        return Survey(
            distances,
            Shift.between(known.outlyingness, outlyingness, int(known.count)),
            remoteness=_ratio(distances, self.distances.cpu(), _REMOTE),
            sureness=_ratio(margins(logits), known.margins, 0.5),
            swayed=(centred.argmax(1) != logits.argmax(1)).float().mean().item(),
            support=int(known.support[bulk].sum()),
        )

    def stored(self) -> dict[str, Tensor]:
        return {
            **dict(self.training_data.named_buffers()),
            "distances": self.distances,
            "spacing": torch.tensor(self.spacing),
            "checks": torch.tensor(self.checks).reshape(-1, len(Check._fields)),
            **vars(self.validation),
        }

    @classmethod
    def from_stored(cls, stored: Mapping[str, Tensor]) -> Self:
        training = (
            Neighbours(stored["centre"], stored["directions"], stored["spacings"], int(stored["neighbours"]))
            if "directions" in stored
            else Centroids(stored["centre"], stored["means"], stored["spreads"])
        )
        validation = Validation(*(stored[each.name] for each in fields(Validation)))
        checks = [Check(*row) for row in stored["checks"].tolist()]
        return cls(training, stored["distances"], validation, stored["spacing"].item(), checks)


def rows_to_summarise(classes: int, width: int) -> int:
    """How many training features a reference is made from."""
    wanted = min(max(_FEWEST_ROWS, _ROWS_FOR_A_CLASS * classes), _MOST_ROWS)
    return max(2, min(wanted, _MOST_NUMBERS // width))


def _ratio(new: Tensor, known: Tensor, level: float) -> float:
    return (new.quantile(level) / known.quantile(level).clamp_min(1e-6)).item()
