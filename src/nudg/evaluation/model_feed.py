"""Rows of a catalog, as the batches that a saved model takes."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from nudg.base.errors import UsageError
from nudg.base.progress import Advance
from nudg.data.catalog import Catalog
from nudg.data.checks.problems import announce
from nudg.data.images.views import PlainView, render, row_keys
from nudg.data.listing import Rows
from nudg.models.backbones.backbone import unit_images
from nudg.models.classifier import Classifier
from nudg.models.image_classifier import ImageClassifier


def view_of(model: Classifier) -> PlainView | None:
    """How it sees an image, if it takes images."""
    return model.view if isinstance(model, ImageClassifier) else None


def check_feedable(model: Classifier, catalog: Catalog, rows: Rows) -> None:
    if model.form.is_images != catalog.form.is_images or model.form.shape != catalog.form.shape:
        hint = (
            " `nudg embed` makes features of images."
            if catalog.form.is_images and model.form.is_vectors
            else ""
        )
        raise UsageError(f"This model takes {model.form}, and the data is {catalog.form}.{hint}")
    if view := view_of(model):
        announce(catalog.problems_under(view.levels, rows))


def model_feed(
    model: Classifier, catalog: Catalog, advance: Advance, batches: Iterable[Rows]
) -> Iterator[Tensor]:
    """What its network takes, which is the output of any frozen backbone."""
    view = view_of(model)
    for rows in batches:
        if view:
            pixels = torch.from_numpy(np.stack(list(render(catalog, rows, view)))).to(model.device)
            yield model.network_inputs(unit_images(pixels), row_keys(catalog, rows, view.levels))
        else:
            features = torch.from_numpy(catalog.features(rows))
            yield model.network_inputs(features.to(model.device, model.example(0).dtype))
        advance(len(rows))
