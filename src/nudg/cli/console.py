"""Results on standard output; progress and notes on standard error."""

import json
import logging
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.text import Text

from nudg.base import progress
from nudg.base.escaping import printable
from nudg.base.tables import Table, as_text

_LINE_SECONDS = 10

# A command says its result both in words and as JSON, and `--json` decides which is printed.
prints_json: ContextVar[bool] = ContextVar("prints_json", default=False)


def say(text: str = "") -> None:
    """Print a result. Users' names in it reach the terminal as plain text."""
    if not prints_json.get():
        sys.stdout.write("\n".join(map(printable, text.split("\n"))) + "\n")


def say_table(
    header: Sequence[str], rows: Sequence[Sequence[Any]], text_columns: int = 1, most: int | None = None
) -> None:
    cells = [[str(cell) for cell in row] for row in rows]
    say(as_text(Table("", list(header), cells, text_columns=text_columns).first(most)))


def say_json(content: Any) -> None:
    if prints_json.get():
        sys.stdout.write(json.dumps(content, default=str) + "\n")


def complain(message: str, label: str = "", style: str = "") -> None:
    text = "\n".join(map(printable, message.split("\n")))
    _errors.print(Text.assemble((label, style), text), soft_wrap=True)


_errors = Console(stderr=True, highlight=False)
_columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), "left"
_bars = Progress(*_columns, console=_errors, transient=True, redirect_stdout=False, speed_estimate_period=600)


class _Notes(logging.Handler):
    """Shows each warning once, however many runs of a comparison raise it."""

    def __init__(self) -> None:
        super().__init__()
        self._warned: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno < logging.WARNING:
            complain(message)
        elif message not in self._warned:
            self._warned.add(message)
            complain(message, "Warning: ", "yellow")


def showing_progress() -> AbstractContextManager[None]:
    return progress.announcing(_Notes(), _bar if _errors.is_terminal else _lines, propagate=True)


@contextmanager
def _bar(description: str, total: int, done: int) -> Iterator[progress.Advance]:
    """One for each open task, on a terminal."""
    bar = _bars.add_task(description, total=total, completed=done)
    _bars.start()
    try:
        yield lambda count: _bars.advance(bar, count)
    finally:
        _bars.remove_task(bar)
        if not _bars.tasks:
            _bars.stop()


@contextmanager
def _lines(description: str, total: int, done: int) -> Iterator[progress.Advance]:
    """A plain line now and then, for a log file."""
    began = shown = time.monotonic()
    finished = 0

    def advance(count: int) -> None:
        nonlocal finished, shown
        finished += count
        now = time.monotonic()
        is_first_estimate = shown == began and now - began >= 1 and finished >= 5
        if finished and (is_first_estimate or now - shown >= _LINE_SECONDS):
            shown = now
            left = timedelta(seconds=round((now - began) / finished * (total - done - finished)))
            complain(f"{description}: {done + finished}/{total}, {left} left")

    yield advance
