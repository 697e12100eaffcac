"""Arrays of one shape on disk, found by the content that they were computed from."""

import math
import os
import shutil
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, Any

import filelock
import numpy as np
import pandas as pd
from numpy.typing import DTypeLike, NDArray

from nudg.base.files import cache_folder
from nudg.data.listing import Rows

Keys = NDArray[np.uint64]
Producer = Callable[[Rows], Iterable[tuple[int, NDArray[Any]]]]

_COMMIT_SECONDS = 5
_SPARE_BYTES = 2**28


class RowStore:
    """Two files that only grow: the rows, and a 64-bit key for each.

    A key is written only once its row is on disk, so a kill loses seconds of work and corrupts nothing,
    and readers need no lock. A changed image has a new key, so only it is computed again.
    """

    def __init__(self, name: str, dtype: DTypeLike, shape: tuple[int, ...] = ()) -> None:
        self._folder = store_folder(name)
        self._dtype, self._shape = np.dtype(dtype), shape
        self.row_bytes = self._dtype.itemsize * math.prod(shape)
        self._folder.mkdir(parents=True, exist_ok=True)

    def find(self, keys: Keys) -> Rows:
        """The slot of each key, or -1."""
        return pd.Index(self._stored_keys()).get_indexer(keys)

    def has_room_for(self, keys: Keys) -> bool:
        needed = int((self.find(keys) < 0).sum()) * self.row_bytes
        return not needed or needed + _SPARE_BYTES < shutil.disk_usage(self._folder).free

    def fill(self, keys: Keys, produce: Producer) -> Rows:
        """Compute what is missing, and give the slots.

        `produce` gets indices into `keys`, and yields an index with its row for each that it can compute.
        """
        slots = self.find(keys)
        if (slots >= 0).all():
            return slots
        with filelock.FileLock(self._folder / "lock"):
            missing = np.flatnonzero((self.find(keys) < 0) & ~pd.Index(keys).duplicated())
            if len(missing):
                self._append((keys[index], row) for index, row in produce(missing))
        return self.find(keys)

    def read(self, slots: Rows) -> NDArray[Any]:
        """Read, not mapped, so that the memory of the process does not grow with the data."""
        rows = np.empty((len(slots), *self._shape), self._dtype)
        if len(slots):
            buffers = rows.reshape(len(slots), -1).view(np.uint8)
            with (self._folder / "rows").open("rb", buffering=0) as file:
                for slot, buffer in zip(slots.tolist(), buffers, strict=True):
                    file.seek(slot * self.row_bytes)
                    if file.readinto(buffer.data) != self.row_bytes:
                        raise OSError(f"The cache in {self._folder} is damaged. Delete that folder.")
        return rows

    def _stored_keys(self) -> Keys:
        keys, rows = self._folder / "keys", self._folder / "rows"
        if not (keys.exists() and rows.exists()):
            return np.empty(0, np.uint64)
        count = min(keys.stat().st_size // 8, rows.stat().st_size // self.row_bytes)
        return np.fromfile(keys, np.uint64, count)

    def _append(self, entries: Iterable[tuple[np.uint64, NDArray[Any]]]) -> None:
        count = len(self._stored_keys())
        with (self._folder / "rows").open("ab") as rows, (self._folder / "keys").open("ab") as keys:
            keys.truncate(count * 8)
            rows.truncate(count * self.row_bytes)
            pending: list[np.uint64] = []
            committed = time.monotonic()
            for key, row in entries:
                rows.write(row.astype(self._dtype, copy=False).tobytes())
                pending.append(key)
                if time.monotonic() - committed > _COMMIT_SECONDS:
                    _commit(rows, keys, pending)
                    committed = time.monotonic()
            _commit(rows, keys, pending)


def store_folder(name: str) -> Path:
    """Raise the number here whenever decoding or a view changes, so that old rows are not reused."""
    return cache_folder() / "1" / name


def _commit(rows: IO[bytes], keys: IO[bytes], pending: list[np.uint64]) -> None:
    rows.flush()
    os.fsync(rows.fileno())
    keys.write(np.array(pending, np.uint64).tobytes())
    keys.flush()
    pending.clear()
