"""Rows of a catalog, as the batches that a saved model takes."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from nudg.base.errors import UsageError
from nudg.data.catalog import Catalog
from nudg.data.checks.problems import announce
from nudg.data.images.views import PlainView, render
from nudg.data.listing import Rows
from nudg.models.backbones.backbone import unit_images
from nudg.models.classifier import Classifier
from nudg.models.image_classifier import ImageClassifier


def view_of(model: Classifier) -> PlainView | None:
    """How it sees an image, if it takes images."""
    if not isinstance(model, ImageClassifier):
        return None
    return PlainView(model.image_size, model.center_crop, model.levels)


def check_feedable(model: Classifier, catalog: Catalog, rows: Rows) -> None:
    if model.form.is_images != catalog.form.is_images or model.form.shape != catalog.form.shape:
        hint = " `nudg embed` makes features of images." * (catalog.form.is_images and model.form.is_vectors)
        raise UsageError(f"This model takes {model.form}, and the data is {catalog.form}.{hint}")
    if view := view_of(model):
        announce(catalog.problems_under(view.levels, rows))


def model_feed(model: Classifier, catalog: Catalog, batches: Iterable[Rows]) -> Iterator[Tensor]:
    view = view_of(model)
    for rows in batches:
        if view:
            yield unit_images(torch.from_numpy(np.stack(list(render(catalog, rows, view)))).to(model.device))
        else:
            features = torch.from_numpy(catalog.features(rows))
            yield features.to(model.device, model.example(0).dtype)
