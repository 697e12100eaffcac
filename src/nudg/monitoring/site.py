"""What a model makes of a site's inputs, and of any labels for them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from nudg.base.sampling_error import Interval, accuracy_interval
from nudg.data.listing import Rows

# A permutation test of so many rows, whose statistic must be this many times the largest that chance gave.
_SITE_ROWS, _LABELLED_ROWS, _PERMUTATIONS, _CLEARLY = 2000, 200, 200, 1.5


@dataclass(frozen=True)
class Labelled:
    """Labelled examples, in a random order.

    Attributes:
        by_input: The label and the subject of those that are among the site's inputs, by their names.
        classes: The model's, and then any that only the labels have. `labels` are places in it.
        subjects: For each example, a number that it shares with its copies and its subject's others.
        is_new: Whether the model has not learnt from it. Only these can score the model.
        record: What tells these examples again, as in `models/seen.py`.
    """

    by_input: dict[str, tuple[str, str]]
    features: Tensor
    logits: Tensor
    classes: list[str]
    labels: Rows
    subjects: Rows
    is_new: NDArray[np.bool_]
    record: Mapping[str, NDArray[Any]]

    def accuracy(self, logits: NDArray[Any], worth: float = 1.0) -> Interval:
        right = logits.argmax(1) == self.labels
        return accuracy_interval(right[self.is_new], self.subjects[self.is_new], worth)


@dataclass(frozen=True)
class Site:
    """The usable inputs, in a random order.

    Attributes:
        inputs: The name of each, or its place if it has none, and the input or its file.
        distinct: The place of one from each set of near-copies.
        notes: What was left out, and what limits the labels.
        is_sampled_fairly: False if the labelled examples are plainly no random sample of the inputs.
    """

    inputs: Sequence[tuple[str | int, Any]]
    features: Tensor
    logits: Tensor
    distinct: Rows
    unusable: int
    notes: list[str]
    labelled: Labelled | None = None
    is_sampled_fairly: bool = True


def could_be_sample(labelled: Tensor, site: Tensor) -> bool:
    """Whether these features' means are as near as chance would put them. Both are in a random order."""
    count, random = min(len(labelled), _LABELLED_ROWS), np.random.default_rng(0)
    pooled = np.concatenate([labelled[:count].numpy(), site[:_SITE_ROWS].numpy()])
    is_labelled = np.arange(len(pooled)) < count
    choices = np.stack([is_labelled, *(random.permutation(is_labelled) for _ in range(_PERMUTATIONS))])
    gaps = np.square(choices.astype(np.float32) @ (pooled - pooled.mean(0))).sum(1)
    return bool(gaps[0] <= _CLEARLY * gaps[1:].max())
