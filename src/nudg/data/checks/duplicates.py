"""Find copies of an image, exact or saved again at another size or quality or in grey, in n log n time."""

import itertools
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
# The weights of red, green and blue in the usual ways to grey: ITU-R BT.601, BT.709, and the plain mean.
_GREY_WEIGHTS = np.array([[0.299, 0.587, 0.114], [0.2126, 0.7152, 0.0722], [1 / 3] * 3], np.float32)
# Lossy formats tint grey by a step or two.
_GREY_TINT = 2


def cluster_copies(digests: NDArray[np.uint64], thumbnails: Pixels | None) -> Rows:
    """A number for each image, shared by its copies. Without thumbnails, only exact copies count."""
    _, first, exact = np.unique(digests, return_index=True, return_inverse=True)
    if thumbnails is None or len(first) < 2:
        return exact
    distinct = thumbnails[first]
    clusters = _joined(np.arange(len(first)), *_alike_pairs(distinct))
    return pd.factorize(_joined(clusters, *_grey_pairs(distinct))[exact])[0]


def _joined(clusters: Rows, left: Rows, right: Rows) -> Rows:
    """Join the clusters of these pairs of images, except where that would make a scene."""
    count = int(clusters.max()) + 1
    graph = coo_array((np.ones(len(left), bool), (clusters[left], clusters[right])), shape=(count, count))
    near = connected_components(graph, directed=False)[1][clusters]
    return np.where(np.bincount(near)[near] > _MOST_COPIES, count + clusters, near)


def _alike_pairs(thumbnails: Pixels) -> tuple[Rows, Rows]:
    left, right = _candidates(thumbnails)
    alike = np.empty(len(left), bool)
    for block in _blocks(len(left)):
        alike[block] = _are_alike(thumbnails[left[block]], thumbnails[right[block]])
    return left[alike], right[alike]


def _grey_pairs(thumbnails: Pixels) -> tuple[Rows, Rows]:
    """Pairs of a colour image and its grey copy. Two colour images may differ in nothing but their hue."""
    is_grey = np.empty(len(thumbnails), bool)
    for block in _blocks(len(thumbnails)):
        red, green, blue = np.moveaxis(thumbnails[block], -1, 0).astype(np.int16)
        is_grey[block] = np.maximum(abs(red - green), abs(blue - green)).max((1, 2)) <= _GREY_TINT
    if is_grey.all() or not is_grey.any():
        return np.empty(0, np.intp), np.empty(0, np.intp)
    greys = np.empty((*thumbnails.shape[:3], 1), np.uint8)
    for block in _blocks(len(thumbnails)):
        greys[block] = _in_grey(thumbnails[block], _GREY_WEIGHTS[0]).round()
    left, right = _candidates(greys, is_grey)
    alike = np.zeros(len(left), bool)
    for block, weights in itertools.product(_blocks(len(left)), _GREY_WEIGHTS):
        alike[block] |= _are_alike(*(_in_grey(thumbnails[side[block]], weights) for side in (left, right)))
    return left[alike], right[alike]


def _candidates(thumbnails: Pixels, sides: NDArray[np.bool_] | None = None) -> tuple[Rows, Rows]:
    """Sort by several random-hyperplane hashes, and compare each image with its next few neighbours.

    With `sides`, only pairs of one image from each side are wanted.
    """
    count = len(thumbnails)
    planes = np.random.default_rng(0).standard_normal((thumbnails[0].size, 32 * _ORDERINGS), np.float32)
    hashes = np.empty((count, _ORDERINGS), np.uint32)
    for block in _blocks(count):
        hashes[block] = np.packbits(_centred(thumbnails[block]) @ planes > 0, axis=1).view(">u4")

    candidates = []
    for order in np.argsort(hashes, axis=0, kind="stable").T:
        words = np.ascontiguousarray(hashes[order].view(np.uint64).T)
        for gap in range(1, _NEIGHBOURS + 1):
            left, right = order[:-gap], order[gap:]
            # Alike images differ in about 4% of their bits, and unrelated ones in half.
            differing = np.bitwise_count(words[:, :-gap] ^ words[:, gap:]).sum(0, np.uint16)
            close = differing < 0.1 * planes.shape[1]
            if sides is not None:
                close &= sides[left] != sides[right]
            left, right = left[close], right[close]
            candidates.append(np.minimum(left, right) * count + np.maximum(left, right))
    return np.divmod(np.unique(np.concatenate(candidates)), count)


def _are_alike(left: NDArray[Any], right: NDArray[Any]) -> NDArray[np.bool_]:
    distances = np.linalg.norm((left.astype(np.float32) - right).reshape(len(left), -1), axis=1)
    contrasts = (np.linalg.norm(_centred(side), axis=1) for side in (left, right))
    return distances < _LIKENESS * np.minimum(*contrasts)


def _centred(thumbnails: NDArray[Any]) -> NDArray[np.float32]:
    """Each as a row, less the mean of each channel."""
    values = thumbnails.astype(np.float32)
    values -= values.mean((1, 2), keepdims=True)
    return values.reshape(len(values), -1)


def _in_grey(thumbnails: Pixels, weights: NDArray[np.float32]) -> NDArray[np.float32]:
    return (thumbnails.reshape(-1, 3) @ weights).reshape(*thumbnails.shape[:3], 1)


def _blocks(count: int) -> list[slice]:
    return [slice(start, start + _BLOCK) for start in range(0, count, _BLOCK)]
