"""What the network is fed for some rows of the catalog: images, or a frozen backbone's features."""

import numpy as np
from torch import Tensor

from nudg.base.device import Compute
from nudg.data.augment import augment
from nudg.data.catalog import Catalog
from nudg.data.draws import draw
from nudg.data.listing import Rows
from nudg.data.splits import Splits, union
from nudg.data.views import CropView, PlainView, cached_pixels
from nudg.models.backbone import Blueprint, Normalise, unit_images
from nudg.training.features import cached_features
from nudg.training.feed import open_feed
from nudg.training.settings import RunSettings


class FeatureInputs:
    """Features have no augmentation, so the random stream goes unused."""

    def __init__(self, catalog: Catalog, splits: Splits, settings: RunSettings, compute: Compute) -> None:
        rows = splits.all_rows
        self.training_feed = open_feed(cached_features(catalog, rows, settings, compute), rows, compute)

    def __call__(self, rows: Rows, random: np.random.Generator | None = None) -> Tensor:
        return self.training_feed(rows)


class ImageInputs:
    """Normalised images: augmented if a random stream is given, and plain otherwise."""

    def __init__(
        self, catalog: Catalog, splits: Splits, settings: RunSettings, compute: Compute, blueprint: Blueprint
    ) -> None:
        self._catalog, self._settings, self._compute = catalog, settings, compute
        self._normalise = Normalise(blueprint).to(compute.device)
        self._plain_view = PlainView(settings.image_size, settings.center_crop)
        self._plain_rows = np.empty(0, np.intp)
        if settings.augment == "none":
            self.add_plain(splits.all_rows)
            self.training_feed = self._plain
            return
        rows = splits.source_rows if settings.protocol == "domainbed" else union(splits.train)
        # Sized by the sources alone, so that no target has any say in training.
        view = CropView.serving(settings.image_size, catalog.sizes[splits.source_rows])
        self.training_feed = open_feed(cached_pixels(catalog, rows, view), rows, compute)
        self.add_plain(union(splits.validation, splits.target, splits.oracle))

    def add_plain(self, rows: Rows) -> None:
        """Make these rows available without augmentation too."""
        if len(new := np.setdiff1d(rows, self._plain_rows)):
            self._plain_rows = np.union1d(self._plain_rows, new)
            pixels = cached_pixels(self._catalog, self._plain_rows, self._plain_view)
            self._plain = open_feed(pixels, self._plain_rows, self._compute)

    def __call__(self, rows: Rows, random: np.random.Generator | None = None) -> Tensor:
        sizes, settings = self._catalog.sizes[rows], self._settings
        if random is None or settings.augment == "none":
            return self._normalise(unit_images(self._plain(rows)))
        images = augment(
            self.training_feed(rows),
            sizes,
            draw(sizes, random),
            settings.image_size,
            self._compute,
            colours=settings.augment == "full",
        )
        return self._normalise(images)


Inputs = FeatureInputs | ImageInputs
