"""A network's outputs on some images, and the figures that follow from them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import cross_entropy

from nudg.data.listing import Rows
from nudg.models.inference import infer
from nudg.models.networks import Network
from nudg.runs.class_figures import Tally
from nudg.runs.documents import Record
from nudg.runs.review import MOST_MISTAKES

_CALIBRATION_BINS = 15
_MOST_CONFUSIONS = 400


@dataclass(frozen=True)
class Outputs:
    """A row an image, in shuffled order.

    Attributes:
        rows: The images' places in the catalog.
        features: Of the first rows only, which are a random sample. So are `logits`.
    """

    rows: Rows
    labels: Rows
    groups: Rows
    predictions: Rows
    confidences: NDArray[np.float32]
    losses: NDArray[np.float32]
    features: NDArray[np.float32]
    logits: NDArray[np.float32]
    sampled_labels: Rows
    sampled_rows: Rows

    @classmethod
    def joined(cls, parts: Sequence["Outputs"]) -> "Outputs":
        return cls(*(np.concatenate([getattr(part, item.name) for part in parts]) for item in fields(cls)))

    def rescored(self, logits: Tensor) -> "Outputs":
        """The same images, all of them sampled, with other logits."""
        confidences, predictions = logits.softmax(1).max(1)
        losses = cross_entropy(logits, torch.from_numpy(self.labels), reduction="none")
        columns = {"predictions": predictions, "confidences": confidences, "losses": losses, "logits": logits}
        return replace(self, **{name: column.numpy() for name, column in columns.items()})

    def only(self, rows: Rows) -> "Outputs":
        """Of answers that were all sampled."""
        return Outputs(*(getattr(self, item.name)[np.isin(self.rows, rows)] for item in fields(self)))

    @property
    def right(self) -> NDArray[np.bool_]:
        return self.predictions == self.labels

    @property
    def accuracy(self) -> float:
        return float(self.right.mean())

    @property
    def calibration_error(self) -> float:
        """The gap between confidence and accuracy, averaged over bins of confidence (Guo et al., 2017)."""
        bins = np.minimum(self.confidences * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(int)
        return float(np.abs(np.bincount(bins, self.confidences - self.right)).sum() / len(bins))

    def accuracy_by(self, indices: Rows, names: Sequence[str]) -> dict[str, float]:
        means = pd.Series(self.right).groupby(indices).mean()
        return {names[index]: mean for index, mean in means.items() if index >= 0}

    def tally(self, classes: Sequence[str]) -> Tally:
        counts, right = np.bincount(self.labels), np.bincount(self.labels, self.right)
        return {classes[at]: (int(right[at]), int(counts[at])) for at in np.flatnonzero(counts).tolist()}

    def surest_mistakes(self, classes: Sequence[str]) -> list[Record]:
        """The wrong answers that the model was surest of. Many turn out to be wrong labels."""
        wrong = np.flatnonzero(~self.right)
        surest = wrong[np.lexsort((-self.losses[wrong], -self.confidences[wrong]))][:MOST_MISTAKES]
        return [
            {
                "row": int(self.rows[at]),
                "label": classes[self.labels[at]],
                "predicted": classes[self.predictions[at]],
                "confidence": float(self.confidences[at]),
            }
            for at in surest
        ]

    def confusions(self, classes: Sequence[str]) -> list[tuple[str, str, int]]:
        """The commonest (true class, predicted class, count), right answers included."""
        counts = pd.DataFrame({"true": self.labels, "predicted": self.predictions}).value_counts()
        # The right answers of many classes must not crowd out the wrong ones.
        kept = counts.groupby(lambda pair: pair[0] == pair[1]).head(_MOST_CONFUSIONS)
        return [(classes[true], classes[said], int(count)) for (true, said), count in kept.items()]


def weighted_accuracy(by_group: Mapping[str, float], counts: Mapping[str, int]) -> float | None:
    """Waterbirds' "average": group accuracies, weighted by the groups' sizes in training."""
    total = sum(counts.get(group, 0) for group in by_group)
    return sum(value * counts.get(group, 0) for group, value in by_group.items()) / total if total else None


def compute_outputs(
    network: Network,
    feed: Callable[[list[Rows]], Iterable[Tensor]],
    rows: Rows,
    labels: Rows,
    groups: Rows,
    *,
    batch: int,
    sample: int = 0,
    temperature: float = 1.0,
    offsets: Tensor | float = 0.0,
    feeds_features: bool = False,
) -> Outputs:
    """Run a network, which must be in evaluation mode, over these rows of the catalog.

    The order is shuffled: a network that predicts from its batch would read the class off a sorted one.
    """
    rows = np.random.default_rng(0).permutation(rows)
    truth = torch.from_numpy(labels[rows]).to(network.head.weight.device)
    verdicts, samples = [], []
    starts = range(0, len(rows), batch)

    def run(inputs: Tensor) -> tuple[Tensor, Tensor]:
        features = inputs if feeds_features else network.features(inputs)
        return features, network.classify(features) / temperature + offsets

    found = infer(run, feed([rows[start : start + batch] for start in starts]))
    for start, (features, logits) in zip(starts, found, strict=True):
        confidences, predictions = logits.softmax(1).max(1)
        each = cross_entropy(logits, truth[start : start + batch], reduction="none")
        verdicts.append((predictions, confidences, each))
        if start < max(sample, 1):
            samples.append((features[: sample - start], logits[: sample - start]))
    predicted, confidence, losses, kept_features, kept_logits = (
        torch.cat(column).cpu().numpy()
        for table in (verdicts, samples)
        for column in zip(*table, strict=True)
    )
    sampled = kept_features, kept_logits, labels[rows[:sample]], rows[:sample]
    return Outputs(rows, labels[rows], groups[rows], predicted, confidence, losses, *sampled)
