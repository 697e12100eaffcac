"""Arrays of one shape on disk, found by the content that they were computed from."""

import math
import shutil
import time
import weakref
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

import filelock
import numpy as np
import pandas as pd
from numpy.typing import DTypeLike, NDArray

from nudg.base.progress import log
from nudg.data.cache.location import CacheError, store_folder, writing_to_cache
from nudg.data.cache.upkeep import free_bytes, hold, make_room, size_limit, touch
from nudg.data.listing import Rows

Keys = NDArray[np.uint64]
Reader = Callable[[Rows], NDArray[Any]]
# Gets indices into the keys, and yields the row of each in turn, or None for one that it cannot compute.
Producer = Callable[[Rows], Iterable[NDArray[Any] | None]]

_ENTRY = np.dtype([("key", "<u8"), ("checksum", "<u4")])
_COMMIT_SECONDS, _COMMIT_BYTES = 5, 2**24
_SPARE_BYTES = 2**28


class RowStore:
    """Two files that only grow: the rows, and for each a 64-bit key and a checksum of both.

    Every row is checked as it is read. One that fails is computed and added again, and the last row of
    a key counts. So readers need no lock, and neither a kill nor damage to either file changes a result.
    """

    def __init__(self, name: str, dtype: DTypeLike, shape: tuple[int, ...] = ()) -> None:
        self._folder = store_folder(name)
        self._dtype, self._shape = np.dtype(dtype), shape
        self._row_bytes = self._dtype.itemsize * math.prod(shape)
        self._has_warned = False

    def gather(self, keys: Keys, produce: Producer) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """The rows of these keys, in memory, and which of them exist. It works without a cache too."""
        touch(self._folder)
        rows, found = self.snapshot()(keys)

        def computed() -> Iterator[tuple[int, NDArray[Any]]]:
            # Another process may have added some while this one waited for the lock.
            rows[~found], found[~found] = self.snapshot()(keys[~found])
            for index, row in _produced(produce, np.flatnonzero(~found)):
                rows[index], found[index] = row, True
                yield index, row

        if not found.all():
            make_room(int((~found).sum()) * self._row_bytes)
            entries = computed()
            try:
                self._keep(keys, entries)
            except CacheError as error:
                if not self._has_warned:
                    log.warning("%s", error)
                self._has_warned = True
                deque(entries, maxlen=0)
        return rows, found

    def reader(self, keys: Keys, produce: Producer, *, optional: bool = False) -> Reader:
        """Store what is missing, or raise a `CacheError`. The reader takes indices into `keys`.

        Rows that a run cannot do without may take the cache over its limit. `optional` ones may not.
        """

        def missing() -> Rows:
            return np.flatnonzero(~self.has(keys) & ~pd.Index(keys).duplicated())

        def computed() -> Iterator[tuple[int, NDArray[Any]]]:
            yield from _produced(produce, missing())

        self._claim(len(missing()), len(pd.unique(keys)), optional)
        if count := len(missing()):
            self._require_room(count * self._row_bytes)
            self._keep(keys, computed())
            make_room(0)  # Other processes may have filled the same room.
        look_up = self.snapshot()

        def read(wanted: Rows) -> NDArray[Any]:
            nonlocal look_up
            rows, sound = look_up(keys[wanted])
            if len(damaged := wanted[~sound]):
                rows[~sound], _ = self.gather(keys[damaged], lambda indices: produce(damaged[indices]))
                look_up = self.snapshot()
            return rows

        return read

    def snapshot(self) -> Callable[[Keys], tuple[NDArray[Any], NDArray[np.bool_]]]:
        """For many small look-ups among what is stored now. Each gives the rows, and which are sound."""
        entries = self._entries()
        order = np.argsort(entries["key"], kind="stable")
        ordered = entries["key"][order]

        def look_up(keys: Keys) -> tuple[NDArray[Any], NDArray[np.bool_]]:
            """The file is not mapped, so that memory does not grow with the data."""
            buffers, sound = np.zeros((len(keys), self._row_bytes), np.uint8), np.zeros(len(keys), bool)
            ends = ordered.searchsorted(keys, "right")
            found = np.flatnonzero(ordered.searchsorted(keys) < ends)
            slots = order[ends[found] - 1]
            with suppress(OSError), (self._folder / "rows").open("rb", buffering=0) as file:
                for index, slot, (key, checksum) in zip(found, slots, entries[slots].tolist(), strict=True):
                    file.seek(int(slot) * self._row_bytes)
                    file.readinto(buffer := buffers[index].data)
                    sound[index] = _checksum(key, buffer) == checksum
            return buffers.view(self._dtype).reshape(len(keys), *self._shape), sound

        return look_up

    def add(self, keys: Keys, rows: NDArray[Any]) -> None:
        """Without making room. It may raise a `CacheError`."""
        self._require_room(rows.nbytes)
        self._keep(keys, enumerate(rows))
        touch(self._folder)

    def free_rows(self, most: int) -> int:
        """How many more fit in the cache as it is, up to `most` in all."""
        return max(0, min(most - len(self._entries()), free_bytes() // (self._row_bytes + _ENTRY.itemsize)))

    def has(self, keys: Keys) -> NDArray[np.bool_]:
        return np.isin(keys, self._entries()["key"])

    def _count(self) -> int:
        keys, rows = ((self._folder / name).stat().st_size for name in ("keys", "rows"))
        return min(keys // _ENTRY.itemsize, rows // self._row_bytes)

    def _entries(self) -> NDArray[Any]:
        try:
            return np.fromfile(self._folder / "keys", _ENTRY, self._count())
        except OSError:
            return np.empty(0, _ENTRY)

    def _claim(self, missing: int, wanted: int, optional: bool) -> None:
        """Make room for the missing rows, and hold the store for as long as it has a reader."""
        needed = missing * self._row_bytes
        can_fit = wanted * self._row_bytes <= size_limit()
        # Before the hold, so that other data's rows in this very store can go too, last of all.
        touch(self._folder)
        fits = can_fit and make_room(needed, or_nothing=True)
        if optional and needed and not fits:
            raise CacheError(
                f"The cache needs {needed / 1e9:.1f} GB more, which would take it over its limit of "
                f"{size_limit() / 1e9:g} GB. Set NUDG_CACHE_GB higher."
            )
        weakref.finalize(self, hold(self._folder))
        if not fits:
            make_room(needed)

    def _require_room(self, needed: int) -> None:
        with writing_to_cache():
            self._folder.mkdir(parents=True, exist_ok=True)
            free = shutil.disk_usage(self._folder).free
        if needed + _SPARE_BYTES >= free:
            raise CacheError.since_it(f"needs {needed / 1e9:.1f} GB more, which does not fit on disk")

    def _keep(self, keys: Keys, entries: Iterator[tuple[int, NDArray[Any]]]) -> None:
        """Draw the entries under the lock, so that processes which start together compute each once."""
        lock = filelock.FileLock(self._folder / "lock")
        with writing_to_cache():
            self._folder.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        try:
            pending: list[tuple[int, bytes]] = []
            due = time.monotonic() + _COMMIT_SECONDS
            for index, row in entries:
                pending.append((int(keys[index]), row.astype(self._dtype, copy=False).tobytes()))
                if len(pending) * self._row_bytes >= _COMMIT_BYTES or time.monotonic() > due:
                    self._append(pending)
                    pending, due = [], time.monotonic() + _COMMIT_SECONDS
            if pending:
                self._append(pending)
        finally:
            lock.release()

    def _append(self, pending: list[tuple[int, bytes]]) -> None:
        with writing_to_cache():
            self._folder.mkdir(parents=True, exist_ok=True)
            with (self._folder / "keys").open("ab") as keys, (self._folder / "rows").open("ab") as rows:
                count = self._count()
                keys.truncate(count * _ENTRY.itemsize)
                rows.truncate(count * self._row_bytes)
                rows.writelines(row for _, row in pending)
                rows.flush()
                keys.write(np.array([(key, _checksum(key, row)) for key, row in pending], _ENTRY).tobytes())


def _produced(produce: Producer, indices: Rows) -> Iterator[tuple[int, NDArray[Any]]]:
    if len(indices):
        for index, row in zip(indices.tolist(), produce(indices), strict=True):
            if row is not None:
                yield index, row


def _checksum(key: int, row: bytes | memoryview) -> int:
    """It covers the key, so that a sound row under another's key fails too."""
    return zlib.crc32(row, zlib.crc32(key.to_bytes(8, "little")))
