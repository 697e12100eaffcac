"""The model that users get: pixels in, class names out."""

import itertools
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from nudg.averaging.weights import evaluating
from nudg.base.device import without_tf32
from nudg.base.machine import map_ahead
from nudg.base.progress import log, task
from nudg.data.images.decoding import Encoded, Pixels, UnreadableImageError, plain_view
from nudg.data.images.levels import Levels
from nudg.data.sources.unlabelled import find_images
from nudg.models.backbones.backbone import Backbone, Blueprint, Normalise, unit_images
from nudg.models.networks import Network

Source = str | os.PathLike[str] | Image.Image

# Networks that predict from the batch get this many images at once, in evaluation and prediction alike.
CONTEXT_IMAGES = 64
BATCH_CAVEAT = (
    f"This model predicts from batches of up to {CONTEXT_IMAGES} images, so a label depends on the images "
    "given with it. Give it images from one domain at a time, with their classes mixed."
)


@dataclass(frozen=True)
class Prediction:
    """One image's label, or why it has none.

    Attributes:
        path: None for an image that was given in memory.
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


class Classifier(nn.Module):
    """A trained model. Calling it maps n×3×s×s RGB images in [0, 1] to logits; `predict` takes files.

    Attributes:
        classes: The class names, in the order of the logits.
        image_size: The side s.
        levels: The values that are black and white in images of more than 8 bits.
    """

    def __init__(
        self,
        network: Network,
        classes: Sequence[str],
        image_size: int,
        *,
        frozen: Backbone | None = None,
        center_crop: float = 1.0,
        temperature: float = 1.0,
        levels: Levels = None,
    ) -> None:
        super().__init__()
        self.classes = list(classes)
        self.image_size = image_size
        self.center_crop = center_crop
        self.temperature = temperature
        self.levels = levels
        self.frozen = frozen
        self.network = network
        self.normalise = Normalise(self.blueprint)

    @property
    def blueprint(self) -> Blueprint:
        return (self.frozen or self.network.backbone).blueprint

    @property
    def device(self) -> torch.device:
        return self.network.head.weight.device

    def network_inputs(self, images: Tensor) -> Tensor:
        normalised = self.normalise(images)
        return normalised if self.frozen is None else self.frozen(normalised)

    def forward(self, images: Tensor) -> Tensor:
        return self.network(self.network_inputs(images)) / self.temperature

    def predict(
        self,
        images: Source | Iterable[Source],
        top_k: int = 1,
        *,
        path_column: str | None = None,
        image_root: str | os.PathLike[str] | None = None,
    ) -> list[Prediction]:
        """Label files, every image of a folder, archive or manifest, or Pillow images, in order.

        An image that cannot be read, or for which the model's output is not finite, gets a prediction
        with `error` set, and costs nothing else. `path_column` and `image_root` are for a manifest.
        """
        if top_k < 1:
            raise ValueError(f"top_k must be 1 or more, not {top_k}.")
        given = [images] if isinstance(images, str | os.PathLike | Image.Image) else images
        found = [pair for source in given for pair in find_images(source, path_column, image_root)]
        paths, sources = [path for path, _ in found], [source for _, source in found]
        if self.network.predicts_from_batch:
            log.warning(BATCH_CAVEAT)
        size = inference_batch(type(self.network), self.image_size**2, self.device)
        decoded = zip(paths, map_ahead(self._view, sources), strict=True)
        predictions: list[Prediction] = []
        with evaluating(self), without_tf32(), task("Predicting", len(sources)) as advance:
            while batch := list(itertools.islice(decoded, size)):
                predictions += self._predict_batch(batch, min(top_k, len(self.classes)))
                advance(len(batch))
        return predictions

    def _view(self, source: Encoded) -> Pixels | str:
        try:
            return plain_view(source, self.image_size, self.center_crop, self.levels)
        except UnreadableImageError as error:
            return str(error)

    @torch.inference_mode()
    def _predict_batch(
        self, batch: list[tuple[str | None, Pixels | str]], top_k: int
    ) -> Iterator[Prediction]:
        ranked: Iterator[tuple[list[float], list[int]]] = iter(())
        if readable := [view for _, view in batch if not isinstance(view, str)]:
            pixels = torch.from_numpy(np.stack(readable)).to(self.device)
            confidences, indices = self(unit_images(pixels)).softmax(1).topk(top_k)
            ranked = zip(confidences.tolist(), indices.tolist(), strict=True)
        for path, view in batch:
            if isinstance(view, str):
                yield Prediction(path, error=view)
                continue
            top = tuple((self.classes[index], share) for share, index in zip(*next(ranked), strict=True))
            if all(math.isfinite(share) for _, share in top):
                yield Prediction(path, *top[0], top=top)
            else:
                yield Prediction(path, error="the model's output is not a finite number")
