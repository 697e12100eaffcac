"""Normalised images, decoded once and augmented on the device."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np
from torch import Tensor

from nudg.base.device import Compute
from nudg.data.altered.view import AlteredView
from nudg.data.catalog import Catalog
from nudg.data.images.augment import augment
from nudg.data.images.draws import COLOUR_CHANGES, draw
from nudg.data.images.levels import Levels
from nudg.data.images.views import CropView, PlainView, View, cached_pixels, render
from nudg.data.listing import Rows
from nudg.data.splits import Splits, union
from nudg.inputs.alterations import choose_alterations
from nudg.inputs.feed import Feed, open_feed
from nudg.inputs.inputs import Inputs, Streams
from nudg.models.backbones.backbone import BackboneConfig, Normalise, unit_images
from nudg.planning.plan import Plan


class ImageInputs(Inputs):
    def __init__(
        self,
        plan: Plan,
        catalog: Catalog,
        splits: Splits,
        compute: Compute,
        levels: Levels,
        backbone_config: BackboneConfig,
    ) -> None:
        settings = self._settings = plan.settings
        self._catalog, self._compute, self.levels = catalog, compute, levels
        self.example_size = settings.image_size**2
        self._normalise = Normalise(backbone_config).to(compute.device)
        self._plain_rows = np.empty(0, np.intp)
        self.alterations, self.notes = choose_alterations(plan, catalog, union(splits.train), levels)
        if not self.alterations:
            self.include(splits.all_rows)
            return
        rows = splits.source_rows if plan.protocol.logs_like_domainbed else union(splits.train)
        view: View = PlainView(settings.image_size, settings.center_crop, levels)
        self._sizes = np.full_like(catalog.sizes, settings.image_size)
        if "crop" in self.alterations:
            # Sized by the sources alone, so that no target has any say in training.
            view = CropView.serving(settings.image_size, catalog.sizes[splits.source_rows], levels)
            self._sizes = catalog.sizes
        self._uncropped = open_feed(cached_pixels(catalog, rows, view), rows, compute)
        self.include(union(splits.validation, splits.target, splits.oracle))

    def include(self, rows: Rows) -> None:
        if not np.isin(rows, self._plain_rows).all():
            rows = self._plain_rows = np.union1d(self._plain_rows, rows)
            view = PlainView(self._settings.image_size, self._settings.center_crop, self.levels)
            self._plain = open_feed(cached_pixels(self._catalog, rows, view), rows, self._compute)

    def batches(self, rows: Iterable[Rows], streams: Streams = None) -> Iterator[Tensor]:
        if streams is None or not self.alterations:
            return (self._normalise(unit_images(pixels)) for pixels in self._plain(rows))
        rows, ahead = itertools.tee(rows)
        return map(self._augmented, rows, self._uncropped(ahead), streams)

    def altered(self, rows: Rows, view: AlteredView) -> Feed:
        def batch(own: Rows) -> Tensor:
            pixels = np.stack([*render(self._catalog, own, view)])
            return self._normalise(unit_images(self._compute.send(pixels)))

        return lambda batches: map(batch, batches)

    def _augmented(self, rows: Rows, pixels: Tensor, random: np.random.Generator) -> Tensor:
        sizes, size = self._sizes[rows], self._settings.image_size
        draws = draw(sizes, random, self.alterations)
        colours = any(name in self.alterations for name in COLOUR_CHANGES)
        return self._normalise(augment(pixels, sizes, draws, size, self._compute, colours=colours))
