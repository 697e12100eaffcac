"""Features: those of a file, or a frozen backbone's, which are computed once and shared by every run."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nudg.base.device import Compute
from nudg.data.cache.features import Features, feature_key, feature_store
from nudg.data.cache.store import Reader, RowStore
from nudg.data.catalog import Catalog
from nudg.data.images.decoding import Pixels
from nudg.data.images.levels import Levels
from nudg.data.images.views import PlainView, cached_rows, render, row_keys
from nudg.data.listing import Rows
from nudg.inputs.feed import open_feed
from nudg.inputs.inputs import Inputs, Streams
from nudg.models.backbones.backbone import Normalise, placed, unit_images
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


def cached_features(
    catalog: Catalog,
    rows: Rows,
    settings: RunSettings,
    compute: Compute,
    levels: Levels,
    own: OwnNetwork | None = None,
) -> Reader:
    """A reader for any of these rows. The backbone is loaded only if some are not yet known."""
    tuning, view = find_tuning(settings.tune), PlainView(settings.image_size, settings.center_crop, levels)
    key = _key(settings, compute.precision, own)
    frozen: Callable[[], Any] = cache(
        lambda: tuning.frozen_part(settings, tuning.load_backbone(settings, own=own))
    )
    widths, _ = RowStore(_WIDTHS, np.int64).gather(
        np.array([key], np.uint64), lambda _: [np.array(frozen().width)]
    )

    def produce(missing: Rows) -> Iterator[NDArray[Any]]:
        encoder = torch.nn.Sequential(
            Normalise(frozen().config), TunedBackbone(frozen(), bfloat16=compute.bfloat16)
        )
        placed(encoder, compute.device).eval()
        size = inference_batch(Network, settings.image_size**2, compute.device)

        def features(batch: list[Pixels]) -> Features:
            return encoder(unit_images(compute.send(np.stack(batch)))).cpu().numpy()

        views = render(catalog, missing, view)
        for batch in infer(features, in_batches(views, size, "Computing features", len(missing))):
            yield from batch

    read = cached_rows(feature_store(key, widths[0]), catalog, rows, levels, produce)
    # Mend any damage now: later it would load the backbone on a thread, beside the training steps.
    chunk = max(1, _CHECKED_AT_ONCE // int(widths[0]))
    for start in range(0, len(rows), chunk):
        read(rows[start : start + chunk])
    return read


def has_cached_features(
    catalog: Catalog, settings: RunSettings, precision: str, levels: Levels, own: OwnNetwork | None = None
) -> NDArray[np.bool_]:
    """For each row of the catalog."""
    key = _key(settings, precision, own)
    widths, known = RowStore(_WIDTHS, np.int64).gather(np.array([key], np.uint64), lambda _: [None])
    keys = row_keys(catalog, np.arange(len(catalog)), levels)
    return feature_store(key, widths[0]).has(keys) if known[0] else np.zeros(len(catalog), bool)


def backbone_identity(settings: RunSettings, own: OwnNetwork | None = None) -> str:
    """The backbone's part of the key of its features."""
    weights = own.version if own else weights_version(settings.backbone, pretrained=settings.pretrained)
    return f"{weights!r}, {find_tuning(settings.tune).cache_key(settings)!r}"


def _key(settings: RunSettings, precision: str, own: OwnNetwork | None) -> int:
    view = PlainView(settings.image_size, settings.center_crop)
    return feature_key(backbone_identity(settings, own), view.name, precision)
