"""What a user's callback is told of an evaluation."""

import copy
from collections.abc import Callable
from pathlib import Path

from nudg.base.errors import UsageError
from nudg.planning.plan import Plan
from nudg.runs.documents import Record

Callback = Callable[[Record], object]


def checked_callback(given: object) -> Callback | None:
    if given is not None and not callable(given):
        raise UsageError(f"callback must be a function that takes one dictionary, not {given!r}.")
    return given


def tell(callback: Callback, record: Record, plan: Plan, folder: Path) -> None:
    """It gets a copy, so that it cannot change the run."""
    which = {"method": str(plan.method), "targets": [*plan.targets], "trial": plan.trial, "draw": plan.draw}
    callback({"run": str(folder), **which, **copy.deepcopy(record)})
