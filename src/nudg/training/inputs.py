"""What the network is fed for some rows of the catalog: images, or a frozen backbone's features."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nudg.base.device import Compute
from nudg.data.augment import augment
from nudg.data.catalog import Catalog
from nudg.data.draws import draw
from nudg.data.listing import Rows
from nudg.data.splits import Splits
from nudg.data.views import CropView, PlainView, cached_pixels
from nudg.models.backbone import Blueprint, Normalise, unit_images
from nudg.training.features import cached_features
from nudg.training.settings import RunSettings

_LOAD_BYTES = 2**26


class FeatureInputs:
    """Features have no augmentation, so the random stream goes unused."""

    def __init__(self, catalog: Catalog, splits: Splits, settings: RunSettings, compute: Compute) -> None:
        rows = _union(splits.train, splits.validation, splits.target, splits.oracle)
        self._read = _on_device(cached_features(catalog, rows, settings, compute), rows, compute)

    def __call__(self, rows: Rows, random: np.random.Generator | None = None) -> Tensor:
        return self._read(rows)


class ImageInputs:
    """Normalised images: augmented if a random stream is given, and plain otherwise."""

    def __init__(
        self, catalog: Catalog, splits: Splits, settings: RunSettings, compute: Compute, blueprint: Blueprint
    ) -> None:
        self._catalog, self._settings, self._compute = catalog, settings, compute
        self._normalise = Normalise(blueprint).to(compute.device)
        self._plain_view = PlainView(settings.image_size, settings.center_crop)
        plain = [splits.validation, splits.target, splits.oracle]
        self._crops = None
        if settings.augment == "none":
            plain.append(splits.train)
        else:
            rows = _union(splits.train, splits.validation if settings.protocol == "domainbed" else {})
            # Sized by the sources alone, so that no target has any say in training.
            view = CropView.serving(
                settings.image_size, catalog.sizes[_union(splits.train, splits.validation)]
            )
            self._crops = _on_device(cached_pixels(catalog, rows, view), rows, compute)
        self._plain_rows = np.empty(0, np.intp)
        self.add_plain(_union(*plain))

    def add_plain(self, rows: Rows) -> None:
        """Make these rows available without augmentation too."""
        self._plain_rows = np.union1d(self._plain_rows, rows)
        pixels = cached_pixels(self._catalog, self._plain_rows, self._plain_view)
        self._plain = _on_device(pixels, self._plain_rows, self._compute)

    def __call__(self, rows: Rows, random: np.random.Generator | None = None) -> Tensor:
        if random is None or self._crops is None:
            return self._normalise(unit_images(self._plain(rows)))
        sizes, settings = self._catalog.sizes[rows], self._settings
        draws = draw(sizes, random)
        images = augment(
            self._crops(rows),
            sizes,
            draws,
            settings.image_size,
            self._compute,
            colours=settings.augment == "full",
        )
        return self._normalise(images)


Inputs = FeatureInputs | ImageInputs


def _union(*parts: dict[str, Rows]) -> Rows:
    return np.unique(np.concatenate([rows for part in parts for rows in part.values()]))


def _on_device(
    read: Callable[[Rows], NDArray[Any]], rows: Rows, compute: Compute
) -> Callable[[Rows], Tensor]:
    """Hold these sorted rows on the device if it has room, and otherwise read each batch from disk."""
    sample = torch.from_numpy(read(rows[:1]))
    if sample.nbytes * len(rows) > compute.room_for_data:
        return lambda wanted: compute.send(read(wanted))
    held = sample.new_empty((len(rows), *sample.shape[1:]), device=compute.device)
    chunk = max(1, _LOAD_BYTES // sample.nbytes)
    for start in range(0, len(rows), chunk):
        held[start : start + chunk] = torch.from_numpy(read(rows[start : start + chunk]))
    return lambda wanted: held.index_select(0, compute.send(np.searchsorted(rows, wanted)))
