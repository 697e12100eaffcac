"""Rows of a cache as tensors on the device."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from nudg.base.device import Compute
from nudg.base.machine import map_ahead
from nudg.data.cache.store import Reader
from nudg.data.listing import Rows

Feed = Callable[[Iterable[Rows]], Iterator[Tensor]]

_READING_THREADS = 3
_LOAD_BYTES = 2**26


def open_feed(read: Reader, rows: Rows, compute: Compute) -> Feed:
    """These sorted rows stay in the device's memory if they fit. Otherwise it reads a few batches ahead."""
    sample = torch.from_numpy(read(rows[:1]))
    if sample.nbytes * len(rows) > compute.room_for_data:
        return lambda batches: map(compute.send, map_ahead(read, batches, workers=_READING_THREADS))
    held = sample.new_empty((len(rows), *sample.shape[1:]), device=compute.device)
    chunk = max(1, _LOAD_BYTES // sample.nbytes)
    for start in range(0, len(rows), chunk):
        held[start : start + chunk] = torch.from_numpy(read(rows[start : start + chunk]))
    return lambda batches: (
        held.index_select(0, compute.send(np.searchsorted(rows, each))) for each in batches
    )
