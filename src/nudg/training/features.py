"""A frozen backbone's features, computed once for each image and shared by every run."""

import itertools
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from nudg.base.device import Compute
from nudg.base.errors import UsageError
from nudg.base.files import read_document, write_document
from nudg.base.progress import task
from nudg.base.seeds import digest
from nudg.data.catalog import Catalog
from nudg.data.listing import Rows
from nudg.data.store import RowStore, store_folder
from nudg.data.views import PlainView, render
from nudg.models.backbone import Backbone, Normalise, unit_images
from nudg.models.backbones import fetch_backbone, weights_version
from nudg.models.classifier import inference_batch
from nudg.models.featurizers import TunedBackbone
from nudg.models.networks import Network
from nudg.training.settings import RunSettings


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
    catalog: Catalog, rows: Rows, settings: RunSettings, compute: Compute
) -> Callable[[Rows], NDArray[Any]]:
    """A reader for any of these rows. The backbone is loaded only if some are not yet known."""
    view = PlainView(settings.image_size, settings.center_crop)
    recipe = (
        weights_version(settings.backbone),
        settings.pretrained,
        settings.adapter_blocks,
        view.name,
        compute.precision,
    )
    name = f"features-{digest(repr(recipe)):016x}"
    backbone = cache(lambda: frozen_backbone(settings))
    about = store_folder(name) / "about.json"
    if not about.exists():
        write_document(about, {"backbone": settings.backbone, "width": backbone().width})
    store = RowStore(name, np.float32, (read_document(about)["width"],))
    if not store.has_room_for(catalog.digests[rows]):
        raise UsageError(
            f"The features need {len(rows) * store.row_bytes / 1e9:.1f} GB, and the disk of {about.parent} "
            "has too little room. Set NUDG_CACHE to a folder on a larger one."
        )

    def produce(missing: Rows) -> Iterator[tuple[int, NDArray[Any]]]:
        encoder = torch.nn.Sequential(
            Normalise(backbone().blueprint), TunedBackbone(backbone(), bfloat16=compute.bfloat16)
        )
        encoder.to(compute.device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
        size = inference_batch(Network, settings.image_size, compute.device)
        decoded = zip(missing.tolist(), render(catalog, rows[missing], view), strict=True)
        with task("Computing features", len(missing)) as advance:
            while batch := list(itertools.islice(decoded, size)):
                indices, pixels = zip(*batch, strict=True)
                with torch.inference_mode():
                    features = encoder(unit_images(compute.send(np.stack(pixels))))
                yield from zip(indices, features.cpu().numpy(), strict=True)
                advance(len(batch))

    slots = np.full(len(catalog), -1)
    slots[rows] = store.fill(catalog.digests[rows], produce)
    return lambda wanted: store.read(slots[wanted])
