"""The model that users get: inputs in, class names out."""

import itertools
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from numbers import Number
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils.data import Dataset

from nudg.averaging.weights import evaluating
from nudg.base.device import choose_compute
from nudg.base.errors import UsageError
from nudg.base.progress import log
from nudg.data.cache.features import FeatureCache
from nudg.data.cache.store import Keys
from nudg.data.form import Form
from nudg.data.images.views import PlainView
from nudg.data.site_labels import Labels
from nudg.models.backbones.backbone import Backbone, BackboneConfig, example_inputs
from nudg.models.featurizers import TunedBackbone, encode
from nudg.models.inference import CONTEXT_IMAGES, in_batches, infer, inference_batch
from nudg.models.networks import Network
from nudg.models.tuning.tuning import Tuning
from nudg.monitoring.reference import Reference
from nudg.monitoring.verdict import Verdict, judge

StrPath = str | os.PathLike[str]
# Each input's name, if it has one, and the input or its file.
Found = Sequence[tuple[str | None, Any]]

BATCH_CAVEAT = (
    f"This model predicts from batches of up to {CONTEXT_IMAGES} images, so a label depends on the images "
    "given with it. Give it images from one domain at a time, with their classes mixed."
)
NOT_FINITE = "the model's output is not a finite number"
_NO_REFERENCE = (
    "This model holds no reference.safetensors, which novelty, `monitor` and `adapt` need. To add it, repeat "
    "the `nudg train` or `nudg fit` command that made the model, with the same --out; nothing is trained "
    "again. Without that run's folder and data, train a new model."
)


@dataclass(frozen=True)
class Prediction:
    """One input's label, or why it has none.

    Attributes:
        path: None for one that was given in memory.
        top: The `top_k` likeliest labels with their confidences, the likeliest first.
        novelty: The share of the model's validation examples that look more familiar than this input.
    """

    path: str | None
    label: str | None = None
    confidence: float | None = None
    error: str | None = None
    top: tuple[tuple[str, float], ...] = ()
    novelty: float | None = None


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
        folder: Where it was loaded from.
        backbone_identity: What the feature cache knows its backbone by, for as long as that is unchanged.
        precision: `float32` if its training asked for that, and otherwise `auto`.
    """

    form: Form
    reference: Reference | None
    image_size = 0
    folder: Path | None = None
    backbone_identity: str | None = None
    feature_cache: FeatureCache | None = None
    precision: str = "float32"
    autocasts = False

    def __init__(
        self,
        network: Network,
        classes: Sequence[str],
        tuning: Tuning,
        frozen: Backbone | None = None,
        temperature: float = 1.0,
    ) -> None:
        super().__init__()
        self.classes = list(classes)
        self.temperature = temperature
        self.tuning = tuning
        self.frozen = frozen
        self.network = network
        self.reference = None

    @property
    def backbone_config(self) -> BackboneConfig:
        return (self.frozen or self.network.backbone).config

    @property
    def device(self) -> torch.device:
        return self.network.head.weight.device

    @property
    def view(self) -> PlainView | None:
        """How it sees an image, if it takes images."""
        return None

    @property
    def batch_size(self) -> int:
        """How many inputs it takes at once."""
        return inference_batch(type(self.network), self.form.size(self.image_size), self.device)

    def example(self, count: int) -> Tensor:
        """A batch of zeros, such as it takes."""
        return example_inputs(self.form, self.image_size, count)

    @abstractmethod
    def preprocess(self, inputs: Tensor) -> Tensor:
        """From what it takes to what its backbone does."""

    @abstractmethod
    def preprocessing(self) -> dict[str, Any]:
        """Its part of config.json."""

    @abstractmethod
    def _find(self, given: Any, path_column: str | None, image_root: StrPath | None) -> Found: ...

    def _read(self, sources: Iterator[Any]) -> Iterator[Any]:
        """Each of those that `_find` gave, or as text why it cannot be read."""
        return sources

    @abstractmethod
    def _stack(self, examples: list[Any]) -> tuple[Tensor, Keys | None]:
        """Some of those that `_read` gave, as a batch on the model's device, and any keys in the cache."""

    def _looks(self, inputs: Tensor) -> dict[str, Tensor]:
        """The `thumbnail` by which copies are found, if its inputs have one."""
        return {}

    def compute_in(self, precision: str) -> None:
        """Have its backbones run in `float32` or `bfloat16`. With `auto`, that is as `precision` allows."""
        chosen = self.precision if precision == "auto" else precision
        self.autocasts = choose_compute(str(self.device), chosen).bfloat16
        for module in self.network.modules():
            if isinstance(module, TunedBackbone):
                module.autocasts = self.autocasts

    def forward(self, images: Tensor) -> Tensor:
        return self.network.classify(self.features(images)) / self.temperature

    def features(self, inputs: Tensor, keys: Keys | None = None) -> Tensor:
        """With the images' `keys`, the backbone runs only on those that `feature_cache` lacks."""
        if keys is None or self.feature_cache is None:
            found = self._costly_part(inputs)
        else:
            rows = self.feature_cache.get(keys, lambda new: self._costly_part(inputs[new]).cpu().numpy())
            found = torch.from_numpy(rows).to(self.device)
        return found if self.frozen is None else self.network.features(found)

    def _costly_part(self, inputs: Tensor) -> Tensor:
        """What is worth caching: the frozen backbone's features, or without one the network's."""
        prepared = self.preprocess(inputs)
        if self.frozen is None:
            return self.network.features(prepared)
        return encode(self.frozen, prepared, self.autocasts)

    def outputs(self, inputs: Tensor, keys: Keys | None = None) -> dict[str, Tensor]:
        """From one pass: `logits`, `features`, and `novelty` if it has a reference."""
        features = self.features(inputs, keys)
        outputs = {"logits": self.network.classify(features) / self.temperature, "features": features}
        return outputs if self.reference is None else outputs | {"novelty": self.reference(features)}

    def required_reference(self) -> Reference:
        if self.reference is None:
            raise UsageError(_NO_REFERENCE)
        return self.reference

    def predict(
        self,
        inputs: Any,
        top_k: int = 1,
        *,
        unknown_above: float | None = None,
        path_column: str | None = None,
        image_root: StrPath | None = None,
    ) -> list[Prediction]:
        """Label some inputs, in order.

        One that cannot be read, or for which the model's output is not finite, gets a prediction with
        `error` set, and costs nothing else.

        Args:
            inputs: For a model of images: files, folders, archives, manifests or Pillow images. For any
                other: a file of features, or an array or tensor with an example in each row. Or a Dataset.
            unknown_above: An input whose novelty is higher gets no label.
            path_column: A manifest's column of paths.
            image_root: Where a manifest's images are.
        """
        if top_k < 1:
            raise ValueError(f"top_k must be 1 or more, not {top_k}.")
        if unknown_above is not None:
            self.required_reference()
            if not 0 <= unknown_above <= 1:
                raise UsageError(
                    f"unknown_above is a novelty from 0 to 1, such as 0.95, not {unknown_above:g}."
                )
        found = self._find(inputs, path_column, image_root)
        rows = self._each(self.outputs, found, "Predicting")
        limit = 1 if unknown_above is None else unknown_above
        predictions = (self._prediction(path, row, top_k) for path, row in rows)
        return [replace(each, label=None) if (each.novelty or 0) > limit else each for each in predictions]

    def embed(
        self, inputs: Any, *, path_column: str | None = None, image_root: StrPath | None = None
    ) -> NDArray[np.float32]:
        """The n×d features that the last layer reads, of whatever `predict` takes, in the same order.

        Raises:
            ValueError: If an input cannot be read.
        """
        rows: list[Tensor] = []
        found = self._find(inputs, path_column, image_root)
        for path, row in self._each(lambda batch, _: {"features": self.features(batch)}, found, "Embedding"):
            if isinstance(row, str):
                raise UsageError(f"Cannot embed {path or f'input {len(rows)}'}: {row}.")
            rows.append(row["features"])
        if not rows:
            raise UsageError("There is nothing to embed.")
        return torch.stack(rows).numpy()

    def monitor(
        self,
        inputs: Any,
        *,
        to_label: int = 20,
        labels: Labels | None = None,
        columns: Mapping[str, str] | None = None,
        path_column: str | None = None,
        image_root: StrPath | None = None,
    ) -> Verdict:
        """Judge some inputs, of any kind that `predict` takes, as a whole.

        Args:
            to_label: How many to pick for labelling.
            labels: For some of them, as `nudg.adapt` takes them, with their `columns`.

        Raises:
            ValueError: If no input can be read.
        """
        from nudg.models.sites import read_site  # It imports this file.

        if to_label < 0:
            raise UsageError(f"to_label must be 0 or more, not {to_label}.")
        site = read_site(self, inputs, labels, columns, path_column, image_root, "monitor")
        return judge(self.required_reference(), self.classes, site, to_label)

    def _prediction(self, path: str | None, row: dict[str, Tensor] | str, top_k: int = 1) -> Prediction:
        if isinstance(row, str):
            return Prediction(path, error=row)
        if not (shares := row["logits"].softmax(0)).isfinite().all():
            return Prediction(path, error=NOT_FINITE)
        confidences, indices = (part.tolist() for part in shares.topk(min(top_k, len(self.classes))))
        top = tuple(zip((self.classes[index] for index in indices), confidences, strict=True))
        # Rounded, so that a share of exactly 0.95 is not above 0.95.
        novelty = round(row["novelty"].item(), 6) if "novelty" in row else None
        return Prediction(path, *top[0], top=top, novelty=novelty)

    def _each(
        self,
        function: Callable[[Tensor, Keys | None], dict[str, Tensor]],
        found: Found,
        doing: str,
        size: int = 0,
    ) -> Iterator[tuple[str | None, dict[str, Tensor] | str]]:
        """Each input's name, with its row of each of the function's outputs, or why it has none."""
        if self.network.predicts_from_batch:
            log.warning(BATCH_CAVEAT)

        def answers(batch: list[Any]) -> list[dict[str, Tensor] | str]:
            readable = [each for each in batch if not isinstance(each, str)]
            with evaluating(self):
                outputs = function(*self._stack(readable)) if readable else {}
            columns = (column.cpu() for column in outputs.values())
            rows = (dict(zip(outputs, row, strict=True)) for row in zip(*columns, strict=True))
            return [each if isinstance(each, str) else next(rows) for each in batch]

        examples = self._read(source for _, source in found)
        batches = infer(answers, in_batches(examples, size or self.batch_size, doing, len(found)))
        return zip((name for name, _ in found), itertools.chain.from_iterable(batches), strict=True)
