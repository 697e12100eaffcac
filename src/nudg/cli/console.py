"""Results on standard output; progress and notes on standard error."""

import json
import logging
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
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


@contextmanager
def showing_progress() -> Iterator[None]:
    handler, level = _Notes(), progress.log.level
    progress.log.addHandler(handler)
    progress.log.setLevel(logging.INFO)
    token = progress.display.set(_Bars() if _errors.is_terminal else _lines)
    try:
        yield
    finally:
        progress.display.reset(token)
        progress.log.setLevel(level)
        progress.log.removeHandler(handler)


class _Bars:
    """A bar for each open task, on a terminal."""

    def __init__(self) -> None:
        columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
        options: dict[str, Any] = {"transient": True, "redirect_stdout": False, "speed_estimate_period": 600}
        self._bars = Progress(*columns, "left", console=_errors, **options)

    @contextmanager
    def __call__(self, description: str, total: int, done: int) -> Iterator[progress.Advance]:
        bar = self._bars.add_task(description, total=total, completed=done)
        self._bars.start()
        try:
            yield lambda count: self._bars.advance(bar, count)
        finally:
            self._bars.remove_task(bar)
            if not self._bars.tasks:
                self._bars.stop()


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
