"""The features of a data set, from a frozen backbone or from a trained model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nudg.base.device import choose_compute
from nudg.base.errors import UsageError, unknown
from nudg.data.cache.store import Reader
from nudg.data.catalog import Catalog
from nudg.data.listing import Listing, file_listing, text_column
from nudg.data.sources.unlabelled import find_images
from nudg.evaluation.model_feed import check_feedable, model_outputs
from nudg.inputs.feature_inputs import cached_features
from nudg.models.backbones.lookup import canonical_name
from nudg.models.backbones.own import find_own
from nudg.models.backbones.small import NO_BACKBONE
from nudg.models.classifier import Classifier
from nudg.models.tuning.adapter import AdapterTuning
from nudg.settings import RunSettings

_SETTINGS = ("backbone", "pretrained", "adapter_blocks", "image_size", "center_crop", "precision", "device")


def backbone_settings(given: Mapping[str, Any]) -> RunSettings:
    """Those of a run with an adapter, so that the features are the very ones that it would read."""
    for name in given.keys() - set(_SETTINGS):
        raise unknown("setting of features", name, _SETTINGS)
    values = {**AdapterTuning.defaults, "tune": AdapterTuning.name, **given}
    values["backbone"] = canonical_name(given.get("backbone") or AdapterTuning.defaults["backbone"])
    if values["backbone"] == NO_BACKBONE:
        raise UsageError("Images need a backbone. --backbone none is for features.")
    return RunSettings.checked(({"precision": "float32"} if find_own(values["backbone"]) else {}) | values)


def backbone_reader(catalog: Catalog, settings: RunSettings) -> Reader:
    if not catalog.form.is_images:
        raise UsageError(f"The data is {catalog.form} already. Give images, or a --model that takes these.")
    rows, compute = np.arange(len(catalog)), choose_compute(settings.device, settings.precision)
    return cached_features(
        catalog, rows, settings, compute, catalog.levels(rows), find_own(settings.backbone)
    )


def model_features(catalog: Catalog, model: Classifier) -> NDArray[np.float32]:
    rows = np.arange(len(catalog))
    check_feedable(model, catalog, rows)
    outputs = model_outputs(model, catalog, rows, np.zeros_like(rows), len(rows))
    return outputs.features[np.argsort(outputs.rows)]


def unlabelled_listing(path: Path, path_column: str | None, image_root: str | None) -> Listing:
    """Whatever images `predict` would find there."""
    found = find_images(path, path_column, image_root)
    if not found:
        raise UsageError(f"There are no images in {path}.")
    files = pd.DataFrame({"path": text_column([str(Path(str(file)).absolute()) for _, file in found])})
    listing = file_listing(
        path.stem, files.assign(label=text_column([""] * len(found))), path, [], "without labels"
    )
    listing.table["path"] = text_column([str(name) for name, _ in found])
    return listing
