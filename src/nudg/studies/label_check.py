"""Find wrong labels by predictions that never trained on their examples (Northcutt et al., JAIR 2021)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from nudg.base.errors import UsageError
from nudg.base.progress import task
from nudg.data.catalog import Catalog
from nudg.data.listing import Rows
from nudg.inputs.class_vectors import class_vectors
from nudg.models.featurizers import at_row_length
from nudg.models.scaling import Scaling
from nudg.settings import RunSettings
from nudg.studies.embedding import backbone_reader
from nudg.training.head_start import NAME_SCALE
from nudg.training.logistic import PENALTIES, PRIORS, Regression

_FOLDS, _MOST_ROWS, _ROWS_AT_ONCE = 5, 20_000, 2048


@dataclass(frozen=True)
class Suspect:
    """`confidence` is in the suggestion, and `row` is the example's place in the catalog."""

    path: str
    label: str
    suggested: str
    confidence: float
    row: int


def find_suspects(catalog: Catalog, settings: RunSettings) -> list[Suspect]:
    """Each example for which another label is likelier than its own, the widest margin first.

    One whose class has no example in another fold cannot be judged, and is never a suspect.
    """
    labels, folds = catalog.numbered("label", catalog.classes), _folds(catalog)
    if len(catalog.classes) < 2 or not folds.any():
        raise UsageError("--labels needs two classes, and examples of more than one subject.")
    order = np.random.default_rng(0).permutation(len(catalog))
    read = backbone_reader(catalog, settings) if catalog.form.is_images else catalog.features
    scale: Callable[[Tensor], Tensor] = at_row_length
    if not (catalog.form.is_images or catalog.form.is_embedding):
        scale = Scaling(*catalog.form.shape)
        scale.learn_from(torch.from_numpy(read(order[:_MOST_ROWS])))

    def features(rows: Rows) -> Tensor:
        return scale(torch.from_numpy(read(rows)))

    vectors = class_vectors(catalog, settings, catalog.classes)
    width = features(order[:1]).shape[1]
    names = (
        torch.zeros(len(catalog.classes), width)
        if vectors is None
        else NAME_SCALE * torch.from_numpy(vectors)
    )
    found = []
    with task("Checking labels", folds.max() + 1) as advance:
        for fold in np.unique(folds):
            rest = order[folds[order] != fold][:_MOST_ROWS]
            weight, bias = Regression(features(rest), torch.from_numpy(labels[rest]), names).fit(
                PENALTIES[0], PRIORS[0]
            )
            own = np.flatnonzero((folds == fold) & np.isin(labels, labels[rest]))
            for start in range(0, len(own), _ROWS_AT_ONCE):
                rows = own[start : start + _ROWS_AT_ONCE]
                found += _doubted(catalog, rows, labels[rows], features(rows) @ weight.T + bias)
            advance(1)
    return [suspect for _, suspect in sorted(found, key=lambda pair: -pair[0])]


def _folds(catalog: Catalog) -> Rows:
    """Each class is dealt evenly, and copies and a subject's examples stay together."""
    table = catalog.table[["label", "cluster"]].sample(frac=1, random_state=0)
    clusters = table.drop_duplicates("cluster").sort_values("label", kind="stable")["cluster"]
    return pd.Index(clusters).get_indexer(catalog.table["cluster"]) % _FOLDS


def _doubted(catalog: Catalog, rows: Rows, labels: Rows, logits: Tensor) -> list[tuple[float, Suspect]]:
    confidences, answers = logits.softmax(1).max(1)
    margins = logits.amax(1) - logits[np.arange(len(rows)), labels]
    paths, classes = catalog.table["path"], catalog.classes
    return [
        (
            margins[at].item(),
            Suspect(
                paths[rows[at]],
                classes[labels[at]],
                classes[answers[at]],
                confidences[at].item(),
                int(rows[at]),
            ),
        )
        for at in np.flatnonzero(margins > 0)
    ]
