"""The one cache of a frozen backbone's features, by backbone, view and image."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from nudg.base.errors import UsageError
from nudg.base.seeds import digest
from nudg.data.cache.store import Keys, RowStore
from nudg.data.cache.upkeep import EXPENDABLE
from nudg.data.listing import Rows

Features = NDArray[np.float32]

# The index of a store is held in memory, and a stream of new images has no end.
_MOST_NEW_IMAGES = 250_000


def feature_key(backbone: str, view: str, precision: str) -> int:
    """`backbone` tells its weights, and whatever else changes its output."""
    return digest(f"({backbone}, {view!r}, {precision!r})")


def feature_store(key: int, width: int, prefix: str = "") -> RowStore:
    return RowStore(f"{prefix}features-{key:016x}", np.float32, (int(width),))


class FeatureCache:
    """What it held when it was opened, in two stores that every command reads.

    Training fills one. The images that a saved model is given go into the other, which takes only room
    that is free and is the first to be dropped, so they never push training data out.
    """

    def __init__(self, key: int, width: int) -> None:
        self._new_images = feature_store(key, width, EXPENDABLE)
        self._lookups = feature_store(key, width).snapshot(), self._new_images.snapshot()
        self._added = 0

    def get(self, keys: Keys, compute: Callable[[Rows], Features], *, keep: bool) -> Features:
        """`compute` gets the places of the keys that are missing. To `keep` its rows can never fail."""
        (rows, is_trained), (new_rows, is_new) = (lookup(keys) for lookup in self._lookups)
        rows[~is_trained] = new_rows[~is_trained]
        if len(missing := np.flatnonzero(~is_trained & ~is_new)):
            rows[missing] = compute(missing)
            with suppress(UsageError):
                if keep and len(kept := missing[: max(0, self._room - self._added)]):
                    self._added += len(kept)
                    self._new_images.add(keys[kept], rows[kept])
        return rows

    @cached_property
    def _room(self) -> int:
        return self._new_images.free_rows(_MOST_NEW_IMAGES)
