"""Find wrong labels by predictions that never trained on their examples (Northcutt et al., JAIR 2021)."""

import math
from collections.abc import Callable
from functools import cache, partial

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from nudg.base.errors import UsageError
from nudg.base.progress import task
from nudg.data.catalog import Catalog
from nudg.data.listing import Listing, Rows
from nudg.heads.logistic import PENALTIES, PRIORS, Regression
from nudg.heads.zero_shot import zero_shot_weights
from nudg.inputs.class_vectors import class_vectors
from nudg.models.featurizers import l2_normalise
from nudg.models.scaling import Scaling
from nudg.settings import RunSettings
from nudg.studies.embedding import backbone_reader

_FOLDS, _MOST_ROWS, _ROWS_AT_ONCE = 5, 20_000, 2048
# The regression has `_MOST_ROWS` examples in all, and holds a logit of each for each class.
_MOST_CLASSES = 4000
_UNEQUAL = 2
_SIGMAS_PER_MAD = 1.4826


def require_few_classes(listing: Listing) -> None:
    if (count := listing.table["label"].nunique()) > _MOST_CLASSES:
        raise UsageError(
            f"--labels checks up to {_MOST_CLASSES:,} classes, and {listing.name} has {count:,}. Check a "
            "part of them at a time, or see that the labels are classes and not identifiers."
        )


def find_suspects(catalog: Catalog, settings: RunSettings) -> pd.DataFrame:
    """Each example that looks more like another class than its own, the widest margin first.

    They have a `path`, a `label`, a `suggested` one and the `confidence` in that, under their rows of the
    catalog. One whose class has no example in another fold cannot be judged, and is never a suspect.
    """
    labels, folds = catalog.numbered("label", catalog.classes), _folds(catalog)
    if len(catalog.classes) < 2 or not folds.any():
        raise UsageError("--labels needs two classes, and examples of more than one subject.")
    shuffled = np.random.default_rng(0).permutation(len(catalog))
    # The classes take turns, so that any first part has as much of a rare class as it can.
    turns = pd.Series(labels[shuffled]).groupby(labels[shuffled]).cumcount().to_numpy()
    order = shuffled[np.argsort(turns, kind="stable")]
    typical = order[~pd.Index(catalog.table["cluster"].to_numpy()[order]).duplicated()][:_MOST_ROWS]
    read = backbone_reader(catalog, settings) if catalog.form.is_images else catalog.features
    scale: Callable[[Tensor], Tensor] = l2_normalise
    if not (catalog.form.is_images or catalog.form.is_embedding):
        scale = Scaling(*catalog.form.shape)
        scale.learn_from(torch.from_numpy(read(shuffled[:_MOST_ROWS])))

    def features(rows: Rows) -> Tensor:
        return scale(torch.from_numpy(read(rows)))

    vectors = class_vectors(catalog, settings, catalog.classes)
    width = features(order[:1]).shape[1]
    names = torch.zeros(len(catalog.classes), width) if vectors is None else zero_shot_weights(vectors)
    rivals, margins, confidences, kept = labels.copy(), np.zeros(len(labels)), np.zeros(len(labels)), []
    with task("Checking labels", folds.max() + 1) as advance:
        for fold in np.unique(folds):
            rest = order[folds[order] != fold][:_MOST_ROWS]
            weight, bias = Regression(features(rest), torch.from_numpy(labels[rest]), names).fit(
                PENALTIES[0], PRIORS[0]
            )
            # As if the classes were equally common, or the largest would claim most of a rare one.
            counts = torch.from_numpy(labels[rest]).bincount(minlength=len(names))
            bias = torch.where(counts > 0, bias - counts.log(), -torch.inf)
            own = np.flatnonzero((folds == fold) & np.isin(labels, labels[rest]))
            for start in range(0, len(own), _ROWS_AT_ONCE):
                rows = own[start : start + _ROWS_AT_ONCE]
                logits, is_kept = features(rows) @ weight.T + bias, np.isin(rows, typical)
                confidences[rows], rivals[rows] = (each.numpy() for each in logits.softmax(1).max(1))
                margins[rows] = (logits.amax(1) - logits[np.arange(len(rows)), labels[rows]]).numpy()
                kept.append((labels[rows[is_kept]], logits.numpy()[is_kept]))
            advance(1)
    doubted = np.argsort(-margins, kind="stable")[: np.count_nonzero(margins > 0)]
    if len(doubted):
        kept_labels, kept_logits = map(np.concatenate, zip(*kept, strict=True))
        needed = cache(partial(_needed_margin, np.bincount(labels), kept_labels, kept_logits))
        doubted = doubted[margins[doubted] > [*map(needed, labels[doubted], rivals[doubted])]]
    suggested = np.array(catalog.classes, object)[rivals]
    return catalog.table[["path", "label"]].assign(suggested=suggested, confidence=confidences).iloc[doubted]


def _folds(catalog: Catalog) -> Rows:
    """Each class is dealt evenly, and copies and a subject's examples stay together."""
    table = catalog.table[["label", "cluster"]].sample(frac=1, random_state=0)
    clusters = table.drop_duplicates("cluster").sort_values("label", kind="stable")["cluster"]
    return pd.Index(clusters).get_indexer(catalog.table["cluster"]) % _FOLDS


def _needed_margin(sizes: Rows, labels: Rows, logits: NDArray[np.float32], own: int, rival: int) -> float:
    """Between unequal classes, the rival must be likelier by the ratio of their sizes, whichever is larger.

    Less would list a large class's tail, or most of a rare class. The odds come from the medians of the two
    classes' margins, since a few wrong labels in a rare class cap the odds that the regression gives.
    """
    ratio = sizes[[own, rival]].max() / sizes[[own, rival]].min()
    margins = [logits[labels == each, rival] - logits[labels == each, own] for each in (own, rival)]
    margins = [each[np.isfinite(each)] for each in margins]
    if ratio < _UNEQUAL or not all(map(len, margins)):
        return 0.0
    low, high = map(np.median, margins)
    spread = _SIGMAS_PER_MAD * np.median(abs(np.concatenate([margins[0] - low, margins[1] - high])))
    return float((low + high) / 2 + spread**2 * math.log(ratio) / (high - low)) if high > low else math.inf
