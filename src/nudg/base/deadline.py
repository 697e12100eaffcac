"""A time after which optional work stops, wherever it has got to."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_deadline: ContextVar[float] = ContextVar("deadline", default=math.inf)


class OutOfTime(BaseException):
    """No failure of the work, so like Ctrl-C it passes through the handlers of failures."""


@contextmanager
def until(deadline: float) -> Iterator[None]:
    """Past this reading of `time.monotonic`, the work inside raises `OutOfTime` at its next progress."""
    token = _deadline.set(deadline)
    try:
        check_deadline()
        yield
    finally:
        _deadline.reset(token)


def check_deadline() -> None:
    if time.monotonic() > _deadline.get():
        raise OutOfTime
