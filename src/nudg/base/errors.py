"""The ways a command can end early, each with its own exit status."""

import difflib
import importlib
from collections.abc import Iterable
from contextlib import suppress
from types import ModuleType


class UsageError(ValueError):
    """A mistake that the user can put right. The message names the cause and the fix."""


class DamagedError(UsageError):
    """A file that nudg stored is no longer as it was written."""


class RunError(RuntimeError):
    """Work that began in good order and could not finish."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run, after its checkpoint was saved."""

    def __init__(self, signal_number: int, message: str) -> None:
        super().__init__(signal_number, message)
        self.signal_number = signal_number
        self.message = message

    def __str__(self) -> str:
        return self.message


def unknown(kind: str, name: str, valid: Iterable[str]) -> UsageError:
    """The error for a name that does not exist, with the nearest one that does."""
    by_lower_case = {option.lower(): option for option in valid}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.5)
    message = f"Unknown {kind} '{name}'."
    if nearest:
        message += f" Did you mean '{by_lower_case[nearest[0]]}'?"
    if 0 < len(by_lower_case) <= 12 or (not nearest and 0 < len(by_lower_case) <= 60):
        message += f" Choose from: {', '.join(by_lower_case.values())}."
    return UsageError(message)


def as_fraction(text: str, flag: str) -> float:
    """From 0 to 1, or from 0% to 100%."""
    with suppress(ValueError):
        if 0 <= (value := float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)) <= 1:
            return value
    raise UsageError(f"{flag} takes a fraction or a percentage, such as 0.9 or 90%, not '{text}'.")


def missing_extra(extra: str, purpose: str) -> str:
    return f"{purpose} needs the '{extra}' extra: run pip install '.[{extra}]' in nudg's source folder."


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to get it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UsageError(missing_extra(extra, purpose)) from error


def first_line(error: BaseException) -> str:
    """Another library's error, cut to fit inside one of our messages."""
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__
