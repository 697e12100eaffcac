"""Progress and notes. The library only announces them; the command line decides how they look."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

from nudg.base.deadline import check_deadline

log = logging.getLogger("nudg")

Advance = Callable[[int], None]
Display = Callable[[str, int, int], AbstractContextManager[Advance]]


@contextmanager
def silent(description: str, total: int, done: int) -> Iterator[Advance]:
    yield lambda count: None


display: ContextVar[Display] = ContextVar("display", default=silent)


@contextmanager
def task(description: str, total: int, done: int = 0) -> Iterator[Advance]:
    """Announce `total` units of work. Call the yielded function with each count that is finished."""
    with display.get()(description, total, done) as show:

        def advance(count: int) -> None:
            show(count)
            check_deadline()

        yield advance
