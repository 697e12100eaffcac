"""A trained model of images."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from nudg.base.device import Compute
from nudg.base.errors import UsageError
from nudg.base.machine import map_ahead
from nudg.data.altered.view import SquareView
from nudg.data.cache.features import FeatureCache, feature_key
from nudg.data.cache.store import Keys
from nudg.data.checks.facts import FACTS
from nudg.data.form import IMAGES
from nudg.data.images.decoding import Encoded, Pixels, UnreadableImageError
from nudg.data.images.levels import Levels
from nudg.data.images.views import PlainView
from nudg.data.sources.feature_arrays import is_feature_file
from nudg.data.sources.unlabelled import find_images
from nudg.models.backbones.backbone import Normalise, unit_images
from nudg.models.classifier import Classifier, Found, Prediction, StrPath, inputs_of
from nudg.models.heat_maps import heat_maps
from nudg.models.networks import Network

# A backward pass holds every activation. A network that predicts from its batch needs some company.
_EXPLAINED_AT_ONCE, _EXPLAINED_TOGETHER = 4, 16


@dataclass(frozen=True)
class Explanation(Prediction):
    """A prediction, and where in the image its evidence lies. Both arrays are None if it has an `error`.

    Attributes:
        image: s×s×3 bytes, as the model saw it.
        heat: s×s values from 0 to 1, where 1 is the place that speaks most for the label.
    """

    image: Pixels | None = field(default=None, repr=False, compare=False)
    heat: NDArray[np.float32] | None = field(default=None, repr=False, compare=False)


class ImageClassifier(Classifier):
    """Calling it maps n×3×s×s RGB images in [0, 1] to logits; `predict` and `embed` take files.

    Attributes:
        image_size: The side s.
        levels: The values that are black and white in images of more than 8 bits.
    """

    form = IMAGES

    def __init__(
        self,
        network: Network,
        classes: Sequence[str],
        image_size: int,
        *,
        center_crop: float = 1.0,
        levels: Levels = None,
        **common: Any,
    ) -> None:
        super().__init__(network, classes, **common)
        self.image_size, self.center_crop, self.levels = image_size, center_crop, levels
        self.normalise = Normalise(self.backbone_config)

    @property
    def view(self) -> PlainView:
        return PlainView(self.image_size, self.center_crop, self.levels)

    def use_cache(self, view: SquareView) -> None:
        """For images in this view, from now on. Its weights and its arithmetic must then stay as they are."""
        if self.backbone_identity and (self.frozen or not self.network.predicts_from_batch):
            precision = Compute(self.device, self.autocasts).precision
            key = feature_key(self.backbone_identity, view.name, precision)
            self.feature_cache = FeatureCache(key, (self.frozen or self.network).width)

    def preprocess(self, inputs: Tensor) -> Tensor:
        return self.normalise(inputs)

    def preprocessing(self) -> dict[str, Any]:
        return {"image_size": self.image_size, "center_crop": self.center_crop, "levels": self.levels}

    def explain(
        self, images: Any, *, path_column: str | None = None, image_root: StrPath | None = None
    ) -> list[Explanation]:
        """A prediction with a heat map, for each of whatever `predict` takes."""

        def outputs(batch: Tensor, _: object) -> dict[str, Tensor]:
            pixels = (255 * batch).round().byte().permute(0, 2, 3, 1)
            return heat_maps(self, batch) | {"image": pixels}

        size = _EXPLAINED_TOGETHER if self.network.predicts_from_batch else _EXPLAINED_AT_ONCE
        explanations = []
        for path, row in self._each(outputs, self._find(images, path_column, image_root), "Explaining", size):
            found = Explanation(**vars(self._prediction(path, row)))
            if not (isinstance(row, str) or found.error):
                found = replace(found, image=row["image"].numpy(), heat=row["heat"].numpy())
            explanations.append(found)
        return explanations

    def _find(self, given: Any, path_column: str | None, image_root: StrPath | None) -> Found:
        found = []
        for source in [given] if isinstance(given, str | os.PathLike | Image.Image) else inputs_of(given):
            if not isinstance(source, str | os.PathLike | Image.Image):
                raise UsageError(f"This model takes files or Pillow images, not a {type(source).__name__}.")
            if not isinstance(source, Image.Image) and is_feature_file(Path(source)):
                raise UsageError(f"This model takes images, and {source} is a file of features.")
            found += find_images(source, path_column, image_root)
        return found

    def _read(self, sources: Iterator[Any]) -> Iterator[Any]:
        return map_ahead(self._decode, sources, ahead=self.batch_size)

    def _decode(self, source: Encoded) -> tuple[Pixels, int] | str:
        try:
            return self.view.with_key(source) if self.feature_cache else (self.view(source), 0)
        except UnreadableImageError as error:
            return str(error)

    def _looks(self, inputs: Tensor) -> dict[str, Tensor]:
        small = adaptive_avg_pool2d(inputs.cpu(), FACTS["thumbnail"].shape[:2])
        return {"thumbnail": (255 * small).round().byte().permute(0, 2, 3, 1)}

    def _stack(self, examples: list[Any]) -> tuple[Tensor, Keys]:
        pixels, keys = zip(*examples, strict=True)
        return unit_images(torch.from_numpy(np.stack(pixels)).to(self.device)), np.array(keys, np.uint64)
