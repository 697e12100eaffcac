"""Read a torch Dataset through a DataLoader, so that what it gives follows from a seed alone."""

import multiprocessing
import os
import random
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from nudg.data.listing import Rows

# The places of some items, and the seed to read them with.
Order = tuple[Rows, int]


def seed_globals(seed: int) -> None:
    """Seed the generators that users' augmentations and initialisations draw from."""
    torch.default_generator.manual_seed(seed)
    np.random.seed(seed % 2**32)
    random.seed(seed)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Afterwards the global generators are as they were."""
    states = torch.get_rng_state(), np.random.get_state(), random.getstate()
    seed_globals(seed)
    try:
        yield
    finally:
        torch.set_rng_state(states[0])
        np.random.set_state(states[1])
        random.setstate(states[2])


def as_tensor(value: Any) -> Tensor:
    """A NumPy array is copied, since it may be read-only or flipped, which torch cannot share."""
    return value.detach() if isinstance(value, Tensor) else torch.from_numpy(np.array(value, order="C"))


def stacked_inputs(dataset: Any, places: Rows) -> Tensor:
    return torch.stack([as_tensor(dataset[place][0]) for place in places.tolist()])


class DatasetReader:
    """Gives `collect(dataset, places)` for each order. It is the same with any number of workers."""

    def __init__(self, dataset: Any, collect: Callable[[Any, Rows], Any], workers: int) -> None:
        self._collected, self._workers = _Collected(dataset, collect), workers
        self._idle: list[tuple[_Orders, DataLoader[Any]]] = []

    def __call__(self, orders: Iterable[Order]) -> Iterator[Any]:
        # Workers are slow to start, so loaders are kept. Evaluation needs its own, in the midst of training.
        queue, loader = self._idle.pop() if self._idle else self._new_loader()
        queue.orders = orders
        yield from loader
        self._idle.append((queue, loader))

    def close(self) -> None:
        """A loader ends its workers when it is dropped."""
        self._idle.clear()

    def _new_loader(self) -> tuple["_Orders", DataLoader[Any]]:
        queue = _Orders()
        return queue, DataLoader(
            self._collected,
            batch_size=None,
            sampler=queue,
            collate_fn=_unchanged,
            num_workers=self._workers,
            persistent_workers=self._workers > 0,
            worker_init_fn=_follow_parent,
            generator=torch.Generator(),  # Or it would draw from the global one.
        )


class _Orders:
    orders: Iterable[Order] = ()

    def __iter__(self) -> Iterator[Order]:
        return iter(self.orders)


class _Collected(Dataset[Any]):
    def __init__(self, dataset: Any, collect: Callable[[Any, Rows], Any]) -> None:
        self._dataset, self._collect = dataset, collect

    def __getitem__(self, order: Order) -> Any:
        with seeded(order[1]):
            return self._collect(self._dataset, order[0])


def _unchanged(collected: Any) -> Any:
    return collected


def _follow_parent(worker: int) -> None:
    """A forked worker shares the run folder's lock, so it must not outlive a killed parent for a moment."""

    def leave_with(parent: Any) -> None:
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent saves first, and needs its batch.
    threading.Thread(target=leave_with, args=[multiprocessing.parent_process()], daemon=True).start()
