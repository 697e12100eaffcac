"""Find near-copies among rows of features: the same row with a little noise, or rounded."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nudg.data.checks.isolation import (
    Floats,
    class_shares,
    is_mixed,
    isolated_groups,
    merged,
    nearest,
    neighbour_pairs,
    numbered,
    only,
)
from nudg.data.listing import Rows

# Near-copies are at most this share as far from each other as from any other row. Many rows may be a
# kind of example, and have to be closer.
_LOOSEST, _LOOSEST_OF_MANY, _MANY = 0.45, 0.2, 8
# In d dimensions, a row's nearest neighbour is r times as far as its second by a chance of r to the power d.
_CHANCE = 1e-5
# A group is taken for a kind of example if it has more than this share of its class, or else of all the rows.
_CLASS_SHARE, _SHARE = 0.25, 0.05
# These are too few for a kind, unless they are a whole class and differ by more than rounding.
_FEW, _WHOLE_CLASS, _ROUNDING = 4, 0.75, 0.002
_WIDTH, _BLOCK, _SAMPLE = 64, 8192, 2048


def cluster_vectors(
    features: NDArray[Any], labels: ArrayLike | None = None, domains: ArrayLike | None = None
) -> Rows:
    """A number for each row, shared by its copies. Labels and domains tell a tight class from copies."""
    count = len(features)
    if count < 2:
        return np.arange(count)
    left, right, lengths = neighbour_pairs(points := _sketch(features.reshape(count, -1)))
    clusters = next(isolated_groups(count, left, right, lengths, [0]))[0]
    if not lengths.any():
        return clusters
    shortest, longest = max(lengths[lengths > 0].min(), 1e-7 * lengths.max()), lengths.max()
    limits = shortest * 2.0 ** np.arange(np.log2(longest / shortest))
    classes, sites = numbered(labels), numbered(domains)
    for groups, looseness in isolated_groups(count, left, right, lengths, limits):
        sizes = np.bincount(groups)[groups]
        is_tight = (
            (sizes > 1) & (sizes < count) & (looseness < np.where(sizes > _MANY, _LOOSEST_OF_MANY, _LOOSEST))
        )
        if not is_tight.any():
            continue
        others = np.unique(only(groups, is_tight), return_index=True)[1]
        is_tight &= looseness < _CHANCE ** (1 / _dimensions(points[others]))
        if classes is None:
            is_kind = sizes > max(_FEW, _SHARE * count)
        else:
            shares = class_shares(groups, classes, sites)
            is_kind = np.where(
                sizes > _FEW,
                (shares > _CLASS_SHARE) | (is_mixed(groups, classes) & (sizes > _SHARE * count)),
                (shares > _WHOLE_CLASS) & (looseness > _ROUNDING),
            )
        clusters = merged(clusters, only(groups, is_tight & ~is_kind))
    return clusters


def random_planes(width: int, most: int) -> Floats:
    """A fixed projection onto at most so many columns, which keeps the ratios of distances."""
    return np.random.default_rng(0).standard_normal((width, most)) if width > most else np.eye(width)


def _sketch(features: NDArray[Any]) -> Floats:
    """A random projection, which keeps distances. No column counts for more than a typical one."""
    sample = features[:: len(features) // _BLOCK + 1].astype(np.float64)
    centre, spreads = sample.mean(0), sample.std(0)
    scales = np.maximum(spreads, np.median(spreads[spreads > 0]) if spreads.any() else 1)
    planes = random_planes(features.shape[1], _WIDTH)
    blocks = (features[start : start + _BLOCK] for start in range(0, len(features), _BLOCK))
    return np.concatenate([(block - centre) / scales @ planes for block in blocks])


def _dimensions(points: Floats) -> float:
    """How many the points really spread in, judged by the two nearest neighbours of each."""
    if len(points) < 3:
        return points.shape[1]
    first, second = nearest(points[:: len(points) // _SAMPLE + 1])[1].T[:2]
    ratio = np.median(second[first > 0] / first[first > 0]) if first.any() else 1
    return float(np.clip(np.log(2) / max(np.log(ratio), 1e-3), 1, points.shape[1]))
