"""A process that works for this one, saves and stops when told to, and never outlives it."""

import multiprocessing
import os
import re
import signal
import sys
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from multiprocessing.connection import Connection, wait
from typing import Any

import loky

from nudg.base.errors import first_line
from nudg.base.machine import keep_freed_memory


class Worker:
    """It is kept between calls, since torch takes seconds to import, and starts afresh after `close`.

    Each has a pool to itself, because a pool has one environment, and one death breaks all of it. It hears
    from its parent through pipes that close, because Windows has no signal that asks a process to stop.
    """

    def __init__(self, environment: Mapping[str, str]) -> None:
        # A user's random.py in the current folder must not stand in for Python's.
        self._environment = {**environment, "PYTHONSAFEPATH": "1"}
        self._pool: loky.ProcessPoolExecutor | None = None

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        if self._pool is None:
            (stopped, self._stop), (orphaned, self._alive) = (multiprocessing.Pipe(False) for _ in range(2))
            self._pool = loky.ProcessPoolExecutor(
                1, initializer=_set_up, initargs=(stopped, orphaned), env=self._environment
            )
        return self._pool.submit(function, *arguments)

    def stop(self) -> None:
        if self._pool:
            self._stop.close()

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown()
            self._pool = None


def explained(error: BaseException) -> str:
    """Why a call came to nothing in a worker."""
    if not isinstance(error, loky.BrokenProcessPool) or error.__cause__:
        return f"{type(error).__name__}: {first_line(error)}\n{error.__cause__ or ''}"
    status = "".join(re.findall(r"\((-?\d+)\)}", str(error)))  # loky gives none on Windows.
    hint = " The system may have run out of memory: lower --workers or --batch-size."
    return f"Its process died with status {status or 'unknown'}.{hint if status in ('-9', '') else ''}"


def _set_up(stopped: Connection, orphaned: Connection) -> None:
    def obey() -> None:
        wait([stopped])
        signal.raise_signal(signal.SIGTERM)
        wait([orphaned])
        os._exit(1)  # An orphan would keep its run folders locked against the repeated command.

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides when to stop.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # Even if the parent was started deaf to it.
    threading.Thread(target=obey, daemon=True).start()
    os.dup2(2, 1)  # What a plugin prints must not pass for the parent's result.
    sys.stdout = sys.stderr
    multiprocessing.set_start_method(None, force=True)  # A DataLoader cannot start its workers loky's way.
    keep_freed_memory()
