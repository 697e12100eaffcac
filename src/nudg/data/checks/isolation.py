"""Find groups of examples that are far closer to each other than to anything else, in n log n time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from nudg.data.listing import Rows

Floats = NDArray[np.floating[Any]]
_NEIGHBOURS, _TREES, _LEAF = 3, 4, 512


def components(count: int, left: Rows, right: Rows) -> Rows:
    """A number for each of so many examples, shared by those that these pairs connect."""
    graph = coo_array((np.ones(len(left), bool), (left, right)), shape=(count, count))
    return connected_components(graph, directed=False)[1].astype(np.intp)


def merged(*groupings: ArrayLike) -> Rows:
    """Examples share a number if any of the groupings joins them."""
    firsts = [first_of_group(groups) for groups in groupings]
    count = len(firsts[0])
    return components(count, np.tile(np.arange(count), len(firsts)), np.concatenate(firsts))


def first_of_group(groups: ArrayLike) -> Rows:
    _, firsts, numbers = np.unique(groups, return_index=True, return_inverse=True)
    return firsts[numbers]


def neighbour_pairs(points: Floats) -> tuple[Rows, Rows, Floats]:
    """Pairs that connect all the points, and their distances.

    As in Borůvka's algorithm, the search is repeated on one point of each group of nearest neighbours. So
    even a large tight group is paired with something near it.
    """
    active, rounds = np.arange(len(points)), []
    while len(active) > 1:
        places, distances = nearest(points[active])
        left, right = np.repeat(active, places.shape[1]), active[places.ravel()]
        rounds.append((np.minimum(left, right) * len(points) + np.maximum(left, right), distances.ravel()))
        groups = components(len(active), np.arange(len(active)), places[:, 0])
        order = np.argsort(distances[:, 0], kind="stable")
        active = active[order[np.unique(groups[order], return_index=True)[1]]]
    keys, distances = map(np.concatenate, zip(*rounds, strict=True))
    keys, firsts = np.unique(keys, return_index=True)
    return *np.divmod(keys, len(points)), distances[firsts]


def nearest(points: Floats) -> tuple[Rows, Floats]:
    """A few neighbours of each point, the nearest first, from the leaves of random projection trees.

    Its products cancel half the points' digits, so float32 tells only distances above a thousandth apart.
    """
    count, random = min(_NEIGHBOURS, len(points) - 1), np.random.default_rng(0)
    trees = _TREES if len(points) > _TREES * _LEAF else 1
    places = np.empty((len(points), trees, count), np.intp)
    distances = np.empty(places.shape, np.float32)
    for tree in range(trees):
        for leaf in _leaves(points, np.arange(len(points)), _TREES * _LEAF // trees, random):
            own = points[leaf]
            squares = own @ own.T.copy()  # Without the copy, NumPy mirrors one half, which is slower.
            squares -= squares.diagonal() / 2
            np.fill_diagonal(squares, -np.inf)
            for rank in range(count):
                best = squares.argmax(1)
                squares[np.arange(len(leaf)), best] = -np.inf
                places[leaf, tree, rank] = leaf[best]
                steps = own - own[best]
                distances[leaf, tree, rank] = np.sqrt(np.einsum("ij,ij->i", steps, steps))
    found, lengths = places.reshape(len(points), -1), distances.reshape(len(points), -1)
    for column in range(count, found.shape[1]):  # Several trees find the same neighbour.
        lengths[(found[:, :column] == found[:, [column]]).any(1), column] = np.inf
    order = np.argsort(lengths, axis=1, kind="stable")[:, :count]
    return np.take_along_axis(found, order, 1), np.take_along_axis(lengths, order, 1)


def _leaves(points: Floats, rows: Rows, size: int, random: np.random.Generator) -> Iterator[Rows]:
    if len(rows) <= size:
        yield rows
        return
    one, other = points[random.choice(rows, 2, replace=False)]
    for half in np.array_split(rows[np.argsort(points.take(rows, 0) @ (one - other), kind="stable")], 2):
        yield from _leaves(points, half, size, random)


def isolated_groups(
    count: int, left: Rows, right: Rows, lengths: Floats, limits: ArrayLike
) -> Iterator[tuple[Rows, Floats]]:
    """For each limit, the groups that pairs within it connect, and the looseness of each example's group.

    That is the length of its longest such pair over that of the shortest pair that leaves it.
    """
    for limit in np.asarray(limits):
        is_short = lengths <= limit
        groups = components(count, left[is_short], right[is_short])
        leaves = groups[left] != groups[right]
        inner, outer = np.zeros(count), np.full(count, np.inf)
        for side in (left, right):
            np.minimum.at(outer, groups[side[leaves]], lengths[leaves])
        np.maximum.at(inner, groups[left[is_short]], lengths[is_short])
        yield groups, (inner / outer)[groups]


def only(groups: Rows, is_kept: NDArray[np.bool_]) -> Rows:
    """The other examples stand alone."""
    return np.where(is_kept, groups, len(groups) + np.arange(len(groups)))


def is_mixed(groups: Rows, labels: Rows) -> NDArray[np.bool_]:
    """Whether each example has a label that more than a stray tenth of its group lacks."""
    parts = pd.factorize(groups * (labels.max() + 1) + labels)[0]
    return np.bincount(parts)[parts] < 0.9 * np.bincount(groups)[groups]


def class_shares(groups: Rows, labels: Rows, domains: Rows | None) -> Floats:
    """How much of a class in a domain each example's group is. Nearly all is just how that class looks."""
    table = pd.DataFrame({"group": groups, "label": labels, "domain": 0 if domains is None else domains})
    own, whole = (
        table.groupby([*keys, "label", "domain"])["group"].transform("size").to_numpy()
        for keys in (["group"], [])
    )
    return np.bincount(groups, own / whole)[groups] / np.bincount(groups)[groups]


def numbered(names: ArrayLike | None) -> Rows | None:
    return None if names is None else pd.factorize(np.asarray(names))[0]
