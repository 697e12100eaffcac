"""Find copies of an image, exact, saved again or altered, in n log n time."""

import itertools
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from nudg.data.checks.alterations import mismatch, signatures
from nudg.data.checks.isolation import (
    Floats,
    class_shares,
    components,
    first_of_group,
    is_mixed,
    isolated_groups,
    merged,
    neighbour_pairs,
    numbered,
    only,
)
from nudg.data.images.decoding import Pixels
from nudg.data.listing import Rows

# Two thumbnails are alike when their difference is under this share of their own contrast.
_LIKENESS = 0.12
# More look-alikes than this may be a fixed camera's scene, and not copies of one photo.
_MOST_COPIES = 8
# They are a scene if they make up nearly a whole class, or if more than a few differ in just a small part.
_WHOLE_CLASS, _STRAYS = 0.75, 0.1
# The mismatch of altered copies is within one of these limits, and this share of that with any other image.
_MISMATCHES, _LOOSEST = (0.02, 0.04, 0.08, 0.16, 0.24, 0.32), 0.4
# Images whose signatures are further apart are not worth aligning.
_NEAR_SIGNATURES = 0.6
_ORDERINGS, _NEIGHBOURS, _BLOCK = 12, 3, 8192
# The weights of red, green and blue in the usual ways to grey: ITU-R BT.601, BT.709, and the plain mean.
_GREY_WEIGHTS = np.array([[0.299, 0.587, 0.114], [0.2126, 0.7152, 0.0722], [1 / 3] * 3], np.float32)
# Lossy formats tint grey by a step or two.
_GREY_TINT = 2


def cluster_copies(
    digests: NDArray[np.uint64],
    thumbnails: Pixels | None,
    labels: ArrayLike | None = None,
    domains: ArrayLike | None = None,
) -> Rows:
    """A number for each image, shared by its copies. Without thumbnails, only exact copies count.

    Labels tell a left arrow from a mirrored copy of a right one. With the domains, they also tell a fixed
    camera's view of a class from a burst of frames.
    """
    clusters = cluster_plain_copies(digests, thumbnails)
    if thumbnails is None or len(first := np.unique(digests, return_index=True)[1]) < 2:
        return clusters
    classes, sites = (names if names is None else names[first] for names in map(numbered, (labels, domains)))
    altered = _altered_copies(thumbnails[first], classes, sites)
    return merged(clusters, altered[np.searchsorted(digests[first], digests)])


def _altered_copies(thumbnails: Pixels, classes: Rows | None, sites: Rows | None) -> Rows:
    count = len(thumbnails)
    clusters = np.arange(count)
    for groups, looseness in isolated_groups(count, *_aligned_pairs(thumbnails), _MISMATCHES):
        sizes, is_copy = np.bincount(groups)[groups], looseness < _LOOSEST
        is_many = is_copy & (sizes > _MOST_COPIES)
        members = np.flatnonzero(is_many)
        is_local = _mismatches(thumbnails, members, first_of_group(groups)[members])[1]
        is_scene = np.bincount(groups[members], is_local, count)[groups] > _STRAYS * sizes
        if classes is not None:
            is_scene |= is_mixed(groups, classes) | (class_shares(groups, classes, sites) > _WHOLE_CLASS)
            groups = pd.factorize(groups * (classes.max() + 1) + classes)[0]
        clusters = merged(clusters, only(groups, is_copy & ~(is_many & is_scene)))
    return clusters


def _aligned_pairs(thumbnails: Pixels) -> tuple[Rows, Rows, Floats]:
    """Neighbours and their mismatch. Aligning is slow, so an image unlike its nearest gets no other try."""
    count = len(thumbnails)
    left, right, distances = neighbour_pairs(
        np.concatenate([signatures(thumbnails[block]) for block in _blocks(count)])
    )
    least = np.full(count, _NEAR_SIGNATURES, distances.dtype)
    np.minimum.at(least, np.r_[left, right], np.tile(distances, 2))
    lengths, first = np.ones(len(left)), (distances == least[left]) | (distances == least[right])
    lengths[first] = _mismatches(thumbnails, left[first], right[first])[0]
    hopeful = np.r_[left, right][np.tile(lengths <= _MISMATCHES[-1], 2)]
    second = (np.isin(left, hopeful) | np.isin(right, hopeful)) & ~first
    lengths[second] = _mismatches(thumbnails, left[second], right[second])[0]
    return left, right, lengths


def _mismatches(thumbnails: Pixels, left: Rows, right: Rows) -> tuple[Floats, NDArray[np.bool_]]:
    shares, is_local = np.empty(len(left)), np.empty(len(left), bool)
    for block in _blocks(len(left), 256):
        shares[block], is_local[block] = mismatch(thumbnails[left[block]], thumbnails[right[block]])
    return shares, is_local


def cluster_plain_copies(digests: NDArray[np.uint64], thumbnails: Pixels | None) -> Rows:
    """Those saved again at another size or quality or in grey. Runs without `safeguards` split by these."""
    _, first, exact = np.unique(digests, return_index=True, return_inverse=True)
    if thumbnails is None or len(first) < 2:
        return exact
    distinct = thumbnails[first]
    clusters = _joined(np.arange(len(first)), *_alike_pairs(distinct))
    return pd.factorize(_joined(clusters, *_grey_pairs(distinct))[exact])[0]


def _joined(clusters: Rows, left: Rows, right: Rows) -> Rows:
    """Join the clusters of these pairs of images, except where that would make a scene."""
    count = int(clusters.max()) + 1
    near = components(count, clusters[left], clusters[right])[clusters]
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


def _blocks(count: int, size: int = _BLOCK) -> list[slice]:
    return [slice(start, start + size) for start in range(0, count, size)]
