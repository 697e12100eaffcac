"""A frozen backbone's features, computed once for each image and shared by every run."""

import itertools
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from nudg.base.device import Compute
from nudg.base.progress import task
from nudg.base.seeds import digest
from nudg.data.catalog import Catalog
from nudg.data.levels import Levels
from nudg.data.listing import Rows
from nudg.data.store import Reader, RowStore
from nudg.data.views import PlainView, cached_rows, render
from nudg.models.backbone import Backbone, Normalise, unit_images
from nudg.models.backbones import fetch_backbone, weights_version
from nudg.models.classifier import inference_batch
from nudg.models.featurizers import TunedBackbone
from nudg.models.networks import Network
from nudg.training.settings import RunSettings

_CHECKED_AT_ONCE = 4096


def frozen_backbone(settings: RunSettings) -> Backbone:
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)  # An untrained backbone must be the same one every time.
        return fetch_backbone(
            settings.backbone,
            settings.image_size,
            pretrained=settings.pretrained,
            blocks=settings.adapter_blocks,
        )


def cached_features(
    catalog: Catalog, rows: Rows, settings: RunSettings, compute: Compute, levels: Levels = None
) -> Reader:
    """A reader for any of these rows. The backbone is loaded only if some are not yet known."""
    view = PlainView(settings.image_size, settings.center_crop, levels)
    recipe = (
        weights_version(settings.backbone),
        settings.pretrained,
        settings.adapter_blocks,
        view.name,
        compute.precision,
    )
    key = digest(repr(recipe))
    backbone = cache(lambda: frozen_backbone(settings))
    widths, _ = RowStore("feature-widths", np.int64).gather(
        np.array([key], np.uint64), lambda _: [np.array(backbone().width)]
    )

    def produce(missing: Rows) -> Iterator[NDArray[Any]]:
        encoder = torch.nn.Sequential(
            Normalise(backbone().blueprint), TunedBackbone(backbone(), bfloat16=compute.bfloat16)
        )
        encoder.to(compute.device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
        size = inference_batch(Network, settings.image_size, compute.device)
        decoded = render(catalog, missing, view)
        with task("Computing features", len(missing)) as advance:
            while batch := list(itertools.islice(decoded, size)):
                with torch.inference_mode():
                    features = encoder(unit_images(compute.send(np.stack(batch))))
                yield from features.cpu().numpy()
                advance(len(batch))

    store = RowStore(f"features-{key:016x}", np.float32, (int(widths[0]),))
    read = cached_rows(store, catalog, rows, levels, produce)
    # Mend any damage now: later it would load the backbone on a thread, beside the training steps.
    for start in range(0, len(rows), _CHECKED_AT_ONCE):
        read(rows[start : start + _CHECKED_AT_ONCE])
    return read
