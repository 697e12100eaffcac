"""Features: those of a file, or a frozen backbone's, which are computed once and shared by every run."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from nudg.base.device import Compute
from nudg.data.altered.view import AlteredView, SquareView
from nudg.data.cache.features import Features, feature_key, feature_store, keep_for_training, new_image_store
from nudg.data.cache.store import Reader, RowStore
from nudg.data.catalog import Catalog
from nudg.data.images.decoding import Pixels
from nudg.data.images.levels import Levels
from nudg.data.images.views import PlainView, cached_rows, render, row_keys
from nudg.data.listing import Rows
from nudg.inputs.feed import open_feed
from nudg.inputs.inputs import Inputs, Streams
from nudg.models.backbones.backbone import Backbone, Normalise, placed, unit_images
from nudg.models.backbones.lookup import weights_version
from nudg.models.backbones.own import OwnNetwork
from nudg.models.featurizers import TunedBackbone
from nudg.models.inference import in_batches, infer, inference_batch
from nudg.models.networks import Network
from nudg.models.tuning.tuning import find_tuning
from nudg.settings import RunSettings

_WIDTHS = "feature-widths"
_CHECKED_AT_ONCE = 2**23  # Numbers.


class FeatureInputs(Inputs):
    """Features have no augmentation, so the random streams go unused."""

    def __init__(self, read: Reader, rows: Rows, compute: Compute, levels: Levels = None) -> None:
        self._feed, self.levels = open_feed(read, rows, compute), levels
        self.example_size = max(1, read(rows[:1]).size // 2)

    def batches(self, rows: Iterable[Rows], streams: Streams = None) -> Iterator[Tensor]:
        return self._feed(rows)


class BackboneFeatures:
    """A frozen backbone's features of a catalog's images. It is loaded only if some are not yet known."""

    def __init__(
        self, catalog: Catalog, settings: RunSettings, compute: Compute, own: OwnNetwork | None = None
    ) -> None:
        self._catalog, self._settings, self._compute, self._own = catalog, settings, compute, own
        self._identity = backbone_identity(settings, own)

    def reader(self, rows: Rows, view: SquareView) -> Reader:
        """For any of these rows."""
        width = self._width(view, lambda: np.array(self._frozen.width))
        keep_for_training(self._key(view), width, row_keys(self._catalog, rows, view.levels))
        store, produce = feature_store(self._key(view), width), partial(self._compute_rows, view)
        read = cached_rows(store, self._catalog, rows, view.levels, produce)
        # Mend any damage now: later it would load the backbone on a thread, beside the training steps.
        chunk = max(1, _CHECKED_AT_ONCE // width)
        for start in range(0, len(rows), chunk):
            read(rows[start : start + chunk])
        return read

    def missing(self, rows: Rows, view: SquareView) -> Rows:
        if not (width := self._width(view, lambda: None)):
            return rows
        key, keys = self._key(view), row_keys(self._catalog, rows, view.levels)
        return rows[~(feature_store(key, width).has(keys) | new_image_store(key, width).has(keys))]

    @cached_property
    def _frozen(self) -> Backbone:
        tuning = find_tuning(self._settings.tune)
        return tuning.frozen_part(self._settings, tuning.load_backbone(self._settings, own=self._own))

    def _key(self, view: SquareView) -> int:
        return feature_key(self._identity, view.name, self._compute.precision)

    def _width(self, view: SquareView, measure: Callable[[], NDArray[Any] | None]) -> int:
        keys = np.array([self._key(view)], np.uint64)
        return int(RowStore(_WIDTHS, np.int64).gather(keys, lambda _: [measure()])[0][0])

    def _compute_rows(self, view: SquareView, rows: Rows) -> Iterator[NDArray[Any]]:
        compute, frozen = self._compute, self._frozen
        encoder = nn.Sequential(Normalise(frozen.config), TunedBackbone(frozen, bfloat16=compute.bfloat16))
        placed(encoder, compute.device).eval()
        size = inference_batch(Network, self._settings.image_size**2, compute.device)

        def features(batch: list[Pixels]) -> Features:
            return encoder(unit_images(compute.send(np.stack(batch)))).cpu().numpy()

        title = "Computing features" + (" of altered views" if isinstance(view, AlteredView) else "")
        for batch in infer(features, in_batches(render(self._catalog, rows, view), size, title, len(rows))):
            yield from batch


def cached_features(
    catalog: Catalog,
    rows: Rows,
    settings: RunSettings,
    compute: Compute,
    levels: Levels,
    own: OwnNetwork | None = None,
) -> Reader:
    """Of the images as they are."""
    view = PlainView(settings.image_size, settings.center_crop, levels)
    return BackboneFeatures(catalog, settings, compute, own).reader(rows, view)


def backbone_identity(settings: RunSettings, own: OwnNetwork | None = None) -> str:
    """The backbone's part of the key of its features."""
    weights = own.version if own else weights_version(settings.backbone, pretrained=settings.pretrained)
    return f"{weights!r}, {find_tuning(settings.tune).cache_key(settings)!r}"
