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
def announcing(handler: logging.Handler, shown: Display, *, propagate: bool) -> Iterator[None]:
    """Inside, notes go to this handler, and tasks to this display."""
    earlier, token = (log.handlers, log.propagate, log.level), display.set(shown)
    log.handlers, log.propagate = [handler], propagate
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        display.reset(token)
        handler.close()
        log.handlers, log.propagate, level = earlier
        log.setLevel(level)


@contextmanager
def task(description: str, total: int, done: int = 0) -> Iterator[Advance]:
    """Announce `total` units of work. Call the yielded function with each count that is finished."""
    with display.get()(description, total, done) as show:

        def advance(count: int) -> None:
            show(count)
            check_deadline()

        yield advance
