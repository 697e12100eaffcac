"""The model that users get: inputs in, class names out."""

import itertools
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass
from numbers import Number
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils.data import Dataset

from nudg.averaging.weights import evaluating
from nudg.base.device import without_tf32
from nudg.base.errors import UsageError
from nudg.base.progress import log, task
from nudg.data.form import Form
from nudg.models.backbones.backbone import Backbone, Blueprint
from nudg.models.networks import Network

StrPath = str | os.PathLike[str]
# A name for each example, if it has one; and each example, or why it cannot be read.
Examples = tuple[Sequence[str | None], Iterable[Any]]

# Networks that predict from the batch get this many images at once, in evaluation and prediction alike.
CONTEXT_IMAGES = 64
BATCH_CAVEAT = (
    f"This model predicts from batches of up to {CONTEXT_IMAGES} images, so a label depends on the images "
    "given with it. Give it images from one domain at a time, with their classes mixed."
)


@dataclass(frozen=True)
class Prediction:
    """One input's label, or why it has none.

    Attributes:
        path: None for one that was given in memory.
        top: The `top_k` likeliest labels with their confidences, the likeliest first.
    """

    path: str | None
    label: str | None = None
    confidence: float | None = None
    error: str | None = None
    top: tuple[tuple[str, float], ...] = ()


def inference_batch(network: type[Network], example_size: int, device: torch.device) -> int:
    """A CPU is quickest when the activations fit its cache, and a GPU when it is full."""
    if network.predicts_from_batch:
        return CONTEXT_IMAGES
    pixels = 800_000 if device.type == "cpu" else 6_500_000
    return max(1, min(512, pixels // example_size))


def inputs_of(given: Any) -> Iterator[Any]:
    """The items of any iterable or Dataset, without the labels that a Dataset pairs them with."""
    # A Dataset need not raise IndexError past its end.
    is_dataset = isinstance(given, Dataset) and isinstance(given, Sized) and not isinstance(given, Iterable)
    for item in map(given.__getitem__, range(len(given))) if is_dataset else given:
        yield item[0] if isinstance(item, tuple) and not isinstance(item[0], Number) else item


class Classifier(nn.Module, ABC):
    """A trained model. Calling it maps a batch of inputs to logits.

    Attributes:
        classes: The class names, in the order of the logits.
    """

    form: Form

    def __init__(
        self, network: Network, classes: Sequence[str], frozen: Backbone | None, temperature: float
    ) -> None:
        super().__init__()
        self.classes = list(classes)
        self.temperature = temperature
        self.frozen = frozen
        self.network = network

    @property
    def blueprint(self) -> Blueprint:
        return (self.frozen or self.network.backbone).blueprint

    @property
    def device(self) -> torch.device:
        return self.network.head.weight.device

    @property
    def batch_size(self) -> int:
        """How many inputs it takes at once."""
        return inference_batch(type(self.network), self.form.size(self.example(1).shape[-1]), self.device)

    @abstractmethod
    def example(self, count: int) -> Tensor:
        """A batch of zeros, such as it takes."""

    @abstractmethod
    def preprocess(self, inputs: Tensor) -> Tensor:
        """From what it takes to what its backbone does."""

    @abstractmethod
    def preprocessing(self) -> dict[str, Any]:
        """Its part of config.json."""

    @abstractmethod
    def _read(self, given: Any, path_column: str | None, image_root: StrPath | None) -> Examples: ...

    @abstractmethod
    def _stack(self, examples: list[Any]) -> Tensor:
        """Some of those that `_read` gave, as a batch on the model's device."""

    def network_inputs(self, images: Tensor) -> Tensor:
        prepared = self.preprocess(images)
        return prepared if self.frozen is None else self.frozen(prepared)

    def forward(self, images: Tensor) -> Tensor:
        return self.network(self.network_inputs(images)) / self.temperature

    def predict(
        self,
        images: Any,
        top_k: int = 1,
        *,
        path_column: str | None = None,
        image_root: StrPath | None = None,
    ) -> list[Prediction]:
        """Label some inputs, in order.

        One that cannot be read, or for which the model's output is not finite, gets a prediction with
        `error` set, and costs nothing else.

        Args:
            images: For a model of images: files, folders, archives, manifests or Pillow images. For any
                other: a file of features, or an array or tensor with an example in each row. Or a Dataset.
            path_column: A manifest's column of paths.
            image_root: Where a manifest's images are.
        """
        if top_k < 1:
            raise ValueError(f"top_k must be 1 or more, not {top_k}.")
        if self.network.predicts_from_batch:
            log.warning(BATCH_CAVEAT)
        most, predictions = min(top_k, len(self.classes)), []
        for path, logits in self._each(self, self._read(images, path_column, image_root), "Predicting"):
            if isinstance(logits, str):
                predictions.append(Prediction(path, error=logits))
            elif (shares := logits.softmax(0)).isfinite().all():
                confidences, indices = (part.tolist() for part in shares.topk(most))
                top = tuple(zip((self.classes[index] for index in indices), confidences, strict=True))
                predictions.append(Prediction(path, *top[0], top=top))
            else:
                predictions.append(Prediction(path, error="the model's output is not a finite number"))
        return predictions

    def embed(
        self, images: Any, *, path_column: str | None = None, image_root: StrPath | None = None
    ) -> NDArray[np.float32]:
        """The n×d features that the last layer reads, of whatever `predict` takes, in the same order.

        Raises:
            ValueError: If an input cannot be read.
        """
        rows: list[Tensor] = []
        for path, row in self._each(self.features, self._read(images, path_column, image_root), "Embedding"):
            if isinstance(row, str):
                raise UsageError(f"Cannot embed {path or f'input {len(rows)}'}: {row}.")
            rows.append(row)
        if not rows:
            raise UsageError("There is nothing to embed.")
        return torch.stack(rows).numpy()

    def features(self, inputs: Tensor) -> Tensor:
        return self.network.features(self.network_inputs(inputs))

    def _each(
        self, function: Callable[[Tensor], Tensor], examples: Examples, doing: str
    ) -> Iterator[tuple[str | None, Tensor | str]]:
        """Each example's name, with its row of the function's output, or why it has none."""
        named, size = zip(*examples, strict=True), self.batch_size
        with task(doing, len(examples[0])) as advance:
            while batch := list(itertools.islice(named, size)):
                readable = [each for _, each in batch if not isinstance(each, str)]
                with evaluating(self), torch.no_grad(), without_tf32():
                    rows = iter(function(self._stack(readable)).cpu() if readable else ())
                yield from ((name, each if isinstance(each, str) else next(rows)) for name, each in batch)
                advance(len(batch))
