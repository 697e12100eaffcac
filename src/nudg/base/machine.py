"""The cores, the memory and the allocator of this process."""

import ctypes
import os
import platform
import signal
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import loky
import psutil

Item = TypeVar("Item")
Output = TypeVar("Output")

# How long the workers of a killed process outlive it.
_IDLE_SECONDS = 20


def core_count() -> int:
    """The cores that this process may use, within its container's or Slurm job's share."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(loky.cpu_count(), int(limit)) if limit.isdigit() and int(limit) else loky.cpu_count()


def memory_size() -> int:
    """The bytes that this process may use: the machine's, or its container's share."""
    size: int = psutil.virtual_memory().total
    for limit in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            size = min(size, int(Path("/sys/fs/cgroup", limit).read_text()))
    return size


def map_ahead(
    function: Callable[[Item], Output],
    items: Iterable[Item],
    *,
    processes: bool = False,
    workers: int = 0,
    ahead: int = 0,
) -> Iterator[Output]:
    """`map` on every core, in order, only `ahead` items ahead or two a worker, so memory stays flat."""
    workers = workers or core_count()
    if processes and workers > 1:
        # Unlike the standard library's, loky's workers neither fork nor run the caller's script again.
        leave_ctrl_c = {"initializer": signal.signal, "initargs": (signal.SIGINT, signal.SIG_IGN)}
        pool = loky.ProcessPoolExecutor(workers, timeout=_IDLE_SECONDS, **leave_ctrl_c)
    else:
        pool = ThreadPoolExecutor(workers)
    pending: deque[Future[Output]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) >= max(ahead, 2 * workers):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown()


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


def release_freed_memory() -> None:
    """Give back what glibc has kept, before this process waits for others that need it."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
