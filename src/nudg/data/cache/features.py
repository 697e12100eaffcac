"""The one cache of a backbone's features, by backbone, view and image."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from nudg.base.errors import UsageError
from nudg.base.seeds import digest
from nudg.data.cache.store import Keys, RowStore
from nudg.data.cache.upkeep import NEW_IMAGES, clear, holds
from nudg.data.listing import Rows

Features = NDArray[np.float32]

# The index of a store is held in memory, and a stream of new images has no end.
_MOST_IMAGES = 1_000_000
_COPIED_AT_ONCE = 4096


def feature_key(backbone: str, view: str, precision: str) -> int:
    """`backbone` tells its weights, and whatever else changes its output."""
    return digest(f"({backbone}, {view!r}, {precision!r})")


def feature_store(key: int, width: int) -> RowStore:
    return RowStore(f"features-{key:016x}", np.float32, (int(width),))


def new_image_store(key: int, width: int) -> RowStore:
    """Apart from training's, so that it can be the first to go when the cache is full."""
    return RowStore(f"new-features-{key:016x}", np.float32, (int(width),))


def keep_for_training(key: int, width: int, keys: Keys) -> None:
    """Copy into training's store whichever of these a saved model has met as new images."""
    new, store = new_image_store(key, width), feature_store(key, width)
    wanted, look_up = np.unique(keys[new.has(keys) & ~store.has(keys)]), new.snapshot()
    for start in range(0, len(wanted), _COPIED_AT_ONCE):
        rows, are_sound = look_up(part := wanted[start : start + _COPIED_AT_ONCE])
        store.add(part[are_sound], rows[are_sound])


class FeatureCache:
    """A saved model's use of the cache. New images take only free room, or that of earlier new images."""

    def __init__(self, key: int, width: int) -> None:
        self._store, self._new = feature_store(key, width), new_image_store(key, width)
        self._trained, self._met = self._store.snapshot(), self._new.snapshot()
        self._room, self._may_renew = self._new.free_rows(_MOST_IMAGES), holds(NEW_IMAGES)

    def has(self, keys: Keys) -> NDArray[np.bool_]:
        return self._store.has(keys) | self._new.has(keys)

    def get(self, keys: Keys, compute: Callable[[Rows], Features]) -> Features:
        """`compute` gets the places of the keys that are missing. To keep its rows can never fail."""
        rows, found = self._trained(keys)
        rows[~found], were_met = self._met(keys[~found])
        self._may_renew &= not were_met.any()  # More of those are likely to come.
        if len(missing := np.flatnonzero(~found)[~were_met]):
            rows[missing] = compute(missing)
            with suppress(UsageError, OSError):
                self._keep(keys[missing], rows[missing])
        return rows

    def _keep(self, keys: Keys, rows: Features) -> None:
        if self._may_renew and len(keys) > self._room:
            self._may_renew = False
            clear([NEW_IMAGES])
            self._room = self._new.free_rows(_MOST_IMAGES)
        if count := min(len(keys), self._room):
            self._room -= count
            self._new.add(keys[:count], rows[:count])
