"""Let a run finish its step and save before Ctrl-C, SIGTERM or Slurm's warning stops it."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_STOPS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR2") if hasattr(signal, name)]


@contextmanager
def deferred_stops() -> Iterator[list[int]]:
    """Yield a list to which each stop signal is added. A second Ctrl-C stops at once."""
    received: list[int] = []
    if threading.current_thread() is not threading.main_thread():  # Only it may handle signals.
        yield received
        return

    def note(number: int, frame: Any) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    earlier = {number: signal.signal(number, note) for number in _STOPS}
    try:
        yield received
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
