"""The one cache of a frozen backbone's features, by backbone, view and image."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from nudg.base.errors import UsageError
from nudg.base.seeds import digest
from nudg.data.cache.store import Keys, RowStore
from nudg.data.listing import Rows

Features = NDArray[np.float32]

# The index of a store is held in memory, and a stream of new images has no end.
_MOST_IMAGES = 1_000_000


def feature_key(backbone: str, view: str, precision: str) -> int:
    """`backbone` tells its weights, and whatever else changes its output."""
    return digest(f"({backbone}, {view!r}, {precision!r})")


def feature_store(key: int, width: int) -> RowStore:
    return RowStore(f"features-{key:016x}", np.float32, (int(width),))


class FeatureCache:
    """A saved model's use of the store that training fills. New images take only room that is free."""

    def __init__(self, key: int, width: int) -> None:
        self._store = feature_store(key, width)
        self._look_up, self._room = self._store.snapshot(), self._store.free_rows(_MOST_IMAGES)

    def get(self, keys: Keys, compute: Callable[[Rows], Features], *, keep: bool) -> Features:
        """`compute` gets the places of the keys that are missing. To `keep` its rows can never fail."""
        rows, found = self._look_up(keys)
        if len(missing := np.flatnonzero(~found)):
            rows[missing] = compute(missing)
            if keep and len(kept := missing[: self._room]):
                self._room -= len(kept)
                with suppress(UsageError):
                    self._store.add(keys[kept], rows[kept])
        return rows
