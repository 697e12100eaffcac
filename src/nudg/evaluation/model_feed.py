"""Run a saved model over rows of a catalog."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from nudg.base.errors import UsageError
from nudg.base.progress import task
from nudg.data.altered.view import SquareView
from nudg.data.catalog import Catalog
from nudg.data.checks.problems import announce
from nudg.data.images.views import render, row_keys
from nudg.data.listing import Rows
from nudg.evaluation.outputs import Outputs, compute_outputs
from nudg.models.array_classifier import ArrayClassifier
from nudg.models.backbones.backbone import unit_images
from nudg.models.classifier import Classifier

_ROWS_TO_TELL = 256


def check_feedable(model: Classifier, catalog: Catalog, rows: Rows) -> None:
    if model.form.is_images != catalog.form.is_images or model.form.shape != catalog.form.shape:
        can_embed = catalog.form.is_images and model.form.is_vectors
        hint = " `nudg embed` makes features of images." if can_embed else ""
        raise UsageError(f"This model takes {model.form}, and the data is {catalog.form}.{hint}")
    if model.view:
        announce(catalog.problems_under(model.view.levels, rows))
    elif isinstance(model, ArrayClassifier) and catalog.form.kind == "features":
        model.refuse_other_backbone(catalog.features(rows[:_ROWS_TO_TELL]), catalog.name)


def model_outputs(model: Classifier, catalog: Catalog, rows: Rows, labels: Rows, sample: int = 0) -> Outputs:
    """The logits are calibrated. `labels` has a place among the model's classes for each of these rows."""

    def feed(batches: Iterable[Rows]) -> Iterator[Tensor]:
        for batch in batches:
            yield batch_features(model, catalog, batch, model.view)
            advance(len(batch))

    scored = model.network, feed, rows, labels, catalog.numbered("group", catalog.groups)
    with task("Running the model", len(rows)) as advance:
        return compute_outputs(
            *scored, batch=model.batch_size, sample=sample, temperature=model.temperature, feeds_features=True
        )


def batch_features(model: Classifier, catalog: Catalog, batch: Rows, view: SquareView | None) -> Tensor:
    """Images need a view, which must be the one that any cache of the model's is for."""
    if view is None:
        inputs = torch.from_numpy(catalog.features(batch))
        return model.features(inputs.to(model.device, model.example(0).dtype))
    pixels = torch.from_numpy(np.stack(list(render(catalog, batch, view)))).to(model.device)
    return model.features(unit_images(pixels), row_keys(catalog, batch, view.levels))
