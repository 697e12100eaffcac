"""Find copies of an image, exact or saved again at another size or quality, in n log n time."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from nudg.data.images.decoding import Pixels
from nudg.data.listing import Rows

# Two thumbnails are alike when their difference is under this share of their own contrast.
_LIKENESS = 0.12
# More look-alikes than this are a fixed camera's scene, not copies of one photo.
_MOST_COPIES = 8
_ORDERINGS, _NEIGHBOURS, _BLOCK = 12, 3, 8192


def cluster_copies(digests: NDArray[np.uint64], thumbnails: Pixels | None) -> Rows:
    """A number for each image, shared by its copies. Without thumbnails, only exact copies count."""
    _, first, exact = np.unique(digests, return_index=True, return_inverse=True)
    if thumbnails is None or len(first) < 2:
        return exact
    left, right = _alike_pairs(thumbnails[first])
    graph = coo_array((np.ones(len(left), bool), (left, right)), shape=(len(first), len(first)))
    _, near = connected_components(graph, directed=False)
    is_scene = np.bincount(near)[near] > _MOST_COPIES
    return pd.factorize(np.where(is_scene, len(first) + np.arange(len(first)), near)[exact])[0]


def _alike_pairs(thumbnails: Pixels) -> tuple[Rows, Rows]:
    """Sort by several random-hyperplane hashes, and compare each image with its next few neighbours."""
    flat = thumbnails.reshape(len(thumbnails), -1)
    planes = np.random.default_rng(0).standard_normal((flat.shape[1], 32 * _ORDERINGS), np.float32)
    hashes = np.empty((len(flat), _ORDERINGS), np.uint32)
    contrast = np.empty(len(flat), np.float32)
    for start in range(0, len(flat), _BLOCK):
        block = thumbnails[start : start + _BLOCK].astype(np.float32)
        centred = (block - block.mean((1, 2), keepdims=True)).reshape(len(block), -1)
        contrast[start : start + _BLOCK] = np.linalg.norm(centred, axis=1)
        hashes[start : start + _BLOCK] = np.packbits(centred @ planes > 0, axis=1).view(">u4")

    candidates = []
    for order in np.argsort(hashes, axis=0, kind="stable").T:
        for gap in range(1, _NEIGHBOURS + 1):
            left, right = order[:-gap], order[gap:]
            # Alike images differ in about 4% of their bits, and unrelated ones in half.
            differing = np.bitwise_count(hashes[left] ^ hashes[right]).sum(1)
            close = differing < 0.1 * planes.shape[1]
            candidates.append(np.minimum(left, right)[close] * len(flat) + np.maximum(left, right)[close])
    left, right = np.divmod(np.unique(np.concatenate(candidates)), len(flat))
    alike = _distances(flat, left, right) < _LIKENESS * np.minimum(contrast[left], contrast[right])
    return left[alike], right[alike]


def _distances(flat: Pixels, left: Rows, right: Rows) -> NDArray[Any]:
    distances = np.empty(len(left), np.float32)
    for start in range(0, len(left), _BLOCK):
        block = slice(start, start + _BLOCK)
        distances[block] = np.linalg.norm(flat[left[block]].astype(np.float32) - flat[right[block]], axis=1)
    return distances
