"""Rows of a cache as tensors on the device."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nudg.base.device import Compute
from nudg.data.listing import Rows

Reader = Callable[[Rows], NDArray[Any]]

STEPS_AHEAD = 4
_LOAD_BYTES = 2**26


class HeldFeed:
    """Keeps all of these sorted rows in the device's memory."""

    def __init__(self, read: Reader, rows: Rows, compute: Compute) -> None:
        self._rows, self._compute = rows, compute
        sample = torch.from_numpy(read(rows[:1]))
        self._held = sample.new_empty((len(rows), *sample.shape[1:]), device=compute.device)
        chunk = max(1, _LOAD_BYTES // sample.nbytes)
        for start in range(0, len(rows), chunk):
            self._held[start : start + chunk] = torch.from_numpy(read(rows[start : start + chunk]))

    def __call__(self, rows: Rows) -> Tensor:
        return self._held.index_select(0, self._compute.send(np.searchsorted(self._rows, rows)))


class StreamedFeed:
    """Reads each batch when it is expected, on threads. It never holds more than a few of them."""

    def __init__(self, read: Reader, compute: Compute) -> None:
        self._read, self._compute = read, compute
        self._threads = ThreadPoolExecutor(STEPS_AHEAD)
        self._expected: dict[bytes, Future[NDArray[Any]]] = {}

    def expect(self, rows: Rows) -> None:
        if (key := rows.tobytes()) not in self._expected:
            self._expected[key] = self._threads.submit(self._read, rows)
        if len(self._expected) > STEPS_AHEAD + 1:
            self._expected.pop(next(iter(self._expected))).cancel()

    def __call__(self, rows: Rows) -> Tensor:
        ahead = self._expected.pop(rows.tobytes(), None)
        return self._compute.send(ahead.result() if ahead else self._read(rows))


Feed = HeldFeed | StreamedFeed


def open_feed(read: Reader, rows: Rows, compute: Compute) -> Feed:
    fits = read(rows[:1]).nbytes * len(rows) <= compute.room_for_data
    return HeldFeed(read, rows, compute) if fits else StreamedFeed(read, compute)
