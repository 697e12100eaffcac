"""Find copies of an image, exact, saved again or altered, in n log n time."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from nudg.base.seeds import digest
from nudg.data.cache.store import RowStore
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
# Raise the version when other copies would be found, so that those in the cache are passed over.
_VERSION, _WORTH_KEEPING = 1, 2000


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


def cached_copies(
    digests: NDArray[np.uint64], thumbnails: Pixels | None, labels: ArrayLike, domains: ArrayLike
) -> Rows:
    """`cluster_copies`, which on a large data set would be most of the time that a second start takes."""
    if thumbnails is None or len(digests) < _WORTH_KEEPING:
        return cluster_copies(digests, thumbnails, labels, domains)
    parts = digests, thumbnails, numbered(labels), numbered(domains), _VERSION
    key = np.array([digest(repr([digest(np.asarray(part).tobytes()) for part in parts]))], np.uint64)
    store = RowStore(f"copies-{len(digests)}", np.int64, digests.shape)
    return store.gather(key, lambda _: [cluster_copies(digests, thumbnails, labels, domains)])[0][0]


def _altered_copies(thumbnails: Pixels, classes: Rows | None, sites: Rows | None) -> Rows:
    count = len(thumbnails)
    clusters = np.arange(count)
    for groups, looseness in isolated_groups(count, *_aligned_pairs(thumbnails), _MISMATCHES):
        sizes = np.bincount(groups)[groups]
        if not (is_copy := (sizes > 1) & (looseness < _LOOSEST)).any():
            continue
        is_many = is_copy & (sizes > _MOST_COPIES)
        members = np.flatnonzero(is_many)
        is_local = _mismatches(thumbnails, members, first_of_group(groups)[members])[1]
        is_scene = np.bincount(groups[members], is_local, count)[groups] > _STRAYS * sizes
        if classes is not None:
            if len(members):
                is_scene |= is_mixed(groups, classes) | (class_shares(groups, classes, sites) > _WHOLE_CLASS)
            groups = pd.factorize(groups * (classes.max() + 1) + classes)[0]
        clusters = merged(clusters, only(groups, is_copy & ~(is_many & is_scene)))
    return clusters


def _aligned_pairs(thumbnails: Pixels) -> tuple[Rows, Rows, Floats]:
    """Neighbours and their mismatch. Aligning is slow, so an image unlike its nearest gets no other try."""
    count = len(thumbnails)
    left, right, distances = neighbour_pairs(_in_blocks(signatures, thumbnails))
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
    for start in range(0, len(left), 256):
        block = slice(start, start + 256)
        shares[block], is_local[block] = mismatch(thumbnails[left[block]], thumbnails[right[block]])
    return shares, is_local


def cluster_plain_copies(digests: NDArray[np.uint64], thumbnails: Pixels | None) -> Rows:
    """Those saved again at another size or quality or in grey. Runs without `safeguards` split by these."""
    _, first, exact = np.unique(digests, return_index=True, return_inverse=True)
    if thumbnails is None or len(first) < 2:
        return exact
    distinct = thumbnails[first]
    clusters = _joined(np.arange(len(first)), distinct, _candidates(distinct), _are_alike)
    # Only a grey image is compared in grey: two colour images may differ in nothing but their hue.
    is_grey = _in_blocks(_is_grey, distinct)
    if is_grey.any() and not is_grey.all():
        greys = _in_blocks(lambda block: _in_grey(block, _GREY_WEIGHTS[0]).round().astype(np.uint8), distinct)
        clusters = _joined(clusters, distinct, _candidates(greys, is_grey), _are_alike_in_grey)
    return pd.factorize(clusters[exact])[0]


def _joined(
    clusters: Rows, thumbnails: Pixels, pairs: Rows, are_alike: Callable[[Pixels, Pixels], NDArray[np.bool_]]
) -> Rows:
    """Join the clusters of those pairs of images that are alike, except where that would make a scene."""
    if len(pairs):
        pairs = pairs[_in_blocks(lambda block: are_alike(*thumbnails[block.T]), pairs)]
    count = int(clusters.max()) + 1
    near = components(count, *clusters[pairs.T])[clusters]
    return np.where(np.bincount(near)[near] > _MOST_COPIES, count + clusters, near)


def _candidates(thumbnails: Pixels, sides: NDArray[np.bool_] | None = None) -> Rows:
    """Sort by several random-hyperplane hashes, and compare each image with its next few neighbours.

    With `sides`, only pairs of one image from each side are wanted.
    """
    count = len(thumbnails)
    planes = np.random.default_rng(0).standard_normal((thumbnails[0].size, 32 * _ORDERINGS), np.float32)
    hashes = _in_blocks(lambda block: np.packbits(_centred(block) @ planes > 0, axis=1), thumbnails)
    hashes = hashes.view(">u4").astype(np.uint32)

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
    return np.stack(np.divmod(np.unique(np.concatenate(candidates)), count), 1)


def _are_alike(left: NDArray[Any], right: NDArray[Any]) -> NDArray[np.bool_]:
    distances = np.linalg.norm((left.astype(np.float32) - right).reshape(len(left), -1), axis=1)
    contrasts = (np.linalg.norm(_centred(side), axis=1) for side in (left, right))
    return distances < _LIKENESS * np.minimum(*contrasts)


def _are_alike_in_grey(left: Pixels, right: Pixels) -> NDArray[np.bool_]:
    return np.any([_are_alike(_in_grey(left, way), _in_grey(right, way)) for way in _GREY_WEIGHTS], 0)


def _is_grey(thumbnails: Pixels) -> NDArray[np.bool_]:
    red, green, blue = np.moveaxis(thumbnails, -1, 0).astype(np.int16, order="C")
    return np.maximum(abs(red - green), abs(blue - green)).max((1, 2)) <= _GREY_TINT


def _centred(thumbnails: NDArray[Any]) -> NDArray[np.float32]:
    """Each as a row, less the mean of each channel."""
    # NumPy is slow along an axis as short as the channels', so this works on whole rows.
    values, channels = thumbnails.reshape(len(thumbnails), -1).astype(np.float32), thumbnails.shape[-1]
    pixels = values.shape[1] // channels
    members = np.tile(np.eye(channels, dtype=np.float32), pixels)
    values -= values @ members.T / pixels @ members
    return values


def _in_grey(thumbnails: Pixels, weights: NDArray[np.float32]) -> NDArray[np.float32]:
    return (thumbnails.reshape(-1, 3) @ weights).reshape(*thumbnails.shape[:3], 1)


def _in_blocks(function: Callable[[NDArray[Any]], NDArray[Any]], rows: NDArray[Any]) -> NDArray[Any]:
    """So that what the function makes along the way stays small."""
    return np.concatenate([function(rows[start : start + _BLOCK]) for start in range(0, len(rows), _BLOCK)])
