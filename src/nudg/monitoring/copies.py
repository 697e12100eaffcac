"""Near-copies among new inputs. A hundred frames of one scene are no more evidence than one."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from nudg.base.seeds import digest
from nudg.data.checks.duplicates import cluster_copies
from nudg.data.checks.similar_rows import random_planes
from nudg.data.listing import Rows
from nudg.monitoring.centroids import squared_distances

# Near-copies lie within this share of the training examples' squared spacing.
_NEAR = 0.1
_WIDTH, _BLOCK = 64, 512


def distinct_inputs(features: Tensor, answers: Tensor, spacing: float, thumbnails: Tensor | None) -> Rows:
    """The place of one input from each set of near-copies that get the same answer."""
    digests = np.array([digest(row.tobytes()) for row in features.numpy()], np.uint64)
    copies = cluster_copies(digests, None if thumbnails is None else thumbnails.numpy())
    places = np.flatnonzero(~pd.DataFrame({"copy": copies, "answer": answers.numpy()}).duplicated())
    return places[_spaced_out(features[places], _NEAR * spacing)]


def _spaced_out(features: Tensor, least: float) -> Rows:
    """Each row that is not near one that was kept before it. Joining neighbours would chain dense data."""
    points, width = (features - features.mean(0)).double(), features.shape[1]
    if width > _WIDTH:  # A random projection keeps distances.
        points = points @ torch.from_numpy(_WIDTH**-0.5 * random_planes(width, _WIDTH))
    kept: list[int] = []
    for block in torch.arange(len(points)).split(_BLOCK):
        is_copy = (squared_distances(points[block], points[kept]) < least).any(1).numpy()
        are_near = (squared_distances(points[block], points[block]) < least).numpy()
        for at, place in enumerate(block.tolist()):
            if not is_copy[at]:
                kept.append(place)
                is_copy |= are_near[at]
    return np.array(kept, np.intp)
