"""The cores and the memory allocator of this process."""

import ctypes
import os
import platform
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import loky

Item = TypeVar("Item")
Output = TypeVar("Output")


def core_count() -> int:
    """The cores that this process may use, within its container's or Slurm job's share."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(loky.cpu_count(), int(limit)) if limit.isdigit() and int(limit) else loky.cpu_count()


def map_ahead(
    function: Callable[[Item], Output], items: Iterable[Item], workers: int | None = None
) -> Iterator[Output]:
    """`map` on threads, in order, never more than two items a thread ahead, so memory stays flat."""
    workers = workers or core_count()
    pool = ThreadPoolExecutor(workers)
    pending: deque[Future[Output]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) >= 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def keep_freed_memory() -> None:
    """Have glibc reuse freed blocks. By default every large tensor is mapped and zeroed afresh.

    This changes the whole process, so only processes that nudg owns call it.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    trim_threshold, mmap_max = -1, -4
    libc = ctypes.CDLL(None)
    libc.mallopt(trim_threshold, 2**31 - 1)
    libc.mallopt(mmap_max, 0)
