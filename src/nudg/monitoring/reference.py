"""What a model remembers of its data, to set new inputs against."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Self

import torch
from torch import Tensor, nn

from nudg.monitoring.neighbours import Neighbours, share_below
from nudg.monitoring.shift import Shift

_FEWEST_ROWS, _MOST_ROWS, _ROWS_FOR_A_CLASS, _MOST_NUMBERS = 1024, 4096, 20, 2**22


@dataclass(frozen=True)
class Validation:
    """How the model answered for a sample of its validation examples. The logits are calibrated.

    Attributes:
        outlyingness: The second value that `Neighbours` gives.
        right: 1 for each right answer, and 0 for each wrong one.
    """

    outlyingness: Tensor
    confidences: Tensor
    margins: Tensor
    right: Tensor
    mean_logits: Tensor
    class_shares: Tensor


class Reference(nn.Module):
    """Calling it maps features to their novelty.

    Attributes:
        distances: Of the validation examples from their neighbours.
        errors: For each source that `fit` held out, its accuracy less what was estimated without labels.
    """

    distances: Tensor

    def __init__(
        self, neighbours: Neighbours, distances: Tensor, validation: Validation, errors: Sequence[float]
    ) -> None:
        super().__init__()
        self.neighbours, self.validation, self.errors = neighbours, validation, list(errors)
        self.register_buffer("distances", distances, persistent=False)

    @classmethod
    def of(
        cls, training: Tensor, features: Tensor, logits: Tensor, labels: Tensor, errors: Sequence[float] = ()
    ) -> Self:
        """From some training features, and the outputs and labels of the validation examples."""
        neighbours = Neighbours.among(training, logits.shape[1])
        distances, outlyingness = neighbours(features)
        confidences, answers = logits.softmax(1).max(1)
        right = (answers == labels).float()
        means = logits.mean(0), logits.softmax(1).mean(0)
        validation = Validation(outlyingness, confidences, margins(logits), right, *means)
        return cls(neighbours, distances, validation, errors)

    def forward(self, features: Tensor) -> Tensor:
        return share_below(self.distances, self.neighbours(features)[0])

    def measure(self, features: Tensor) -> tuple[Tensor, Shift]:
        """The distances of any number of features, on the CPU, and whether they have shifted as a whole."""
        parts = [self.neighbours(part.to(self.distances)) for part in features.split(1024)]
        distances, outlyingness = (torch.cat(column).cpu() for column in zip(*parts, strict=True))
        return distances, Shift.between(self.validation.outlyingness, outlyingness)

    def stored(self) -> dict[str, Tensor]:
        return {
            **dict(self.neighbours.named_buffers()),
            "directions": self.neighbours.directions.half(),
            "neighbours": torch.tensor(self.neighbours.count),
            "distances": self.distances,
            "errors": torch.tensor(self.errors),
            **vars(self.validation),
        }

    @classmethod
    def from_stored(cls, stored: Mapping[str, Tensor]) -> Self:
        neighbours = Neighbours(
            stored["centre"], stored["directions"], stored["spacings"], int(stored["neighbours"])
        )
        validation = Validation(*(stored[each.name] for each in fields(Validation)))
        return cls(neighbours, stored["distances"], validation, stored["errors"].tolist())


def rows_to_keep(classes: int, width: int) -> int:
    """How many training features a reference holds. They take at most 8 MB."""
    wanted = min(max(_FEWEST_ROWS, _ROWS_FOR_A_CLASS * classes), _MOST_ROWS)
    return max(2, min(wanted, _MOST_NUMBERS // width))


def margins(logits: Tensor) -> Tensor:
    """The lead of each row's largest logit over the next."""
    first, second = logits.topk(2).values.T
    return first - second
