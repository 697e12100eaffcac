"""What can be wrong with a data set."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from nudg.base.errors import UsageError
from nudg.base.progress import log


@dataclass(frozen=True)
class Problem:
    """One finding. An error makes the data unusable, a warning deserves a look, a note says what was done."""

    kind: str
    path: str
    message: str
    severity: Literal["error", "warning", "note"] = "warning"

    def __str__(self) -> str:
        return f"{self.path}: {self.message}" if self.path else self.message


def by_kind(problems: Iterable[Problem]) -> list[list[Problem]]:
    """The problems in groups of one kind, the gravest first."""
    groups = defaultdict(list)
    for problem in problems:
        groups[["error", "warning", "note"].index(problem.severity), problem.kind].append(problem)
    return [groups[key] for key in sorted(groups)]


def question(cause: str, options: Mapping[str, str]) -> UsageError:
    """The error for data that can be read in several ways: what to type for each, and what that gives."""
    width = max(map(len, options), default=0)
    lines = [f"  {flag:{width}}  {gives}".rstrip() for flag, gives in options.items()]
    return UsageError(f"{cause}\n{_first(lines, 12, '  ')}".rstrip())


def _first(lines: list[str], most: int, indent: str = "") -> str:
    rest = f"\n{indent}...and {len(lines) - most} more." if len(lines) > most else ""
    return "\n".join(lines[:most]) + rest


def raise_errors(problems: Iterable[Problem]) -> None:
    errors = [str(problem) for problem in problems if problem.severity == "error"]
    if errors:
        raise UsageError(_first(errors, 10))


def announce(problems: Iterable[Problem]) -> None:
    """Log the first few of each kind."""
    for group in by_kind(problems):
        say = log.info if group[0].severity == "note" else log.warning
        shown = 20 if group[0].kind in ("unreadable", "missing") else 2
        for problem in group[:shown]:
            say("%s", problem)
        if len(group) > shown:
            say("...and %d more of kind '%s'; `nudg inspect` lists them.", len(group) - shown, group[0].kind)
