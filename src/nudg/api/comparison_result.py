"""What `nudg.compare` returns."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from nudg.analysis.summary import Summary
from nudg.report.comparison_tables import formatted
from nudg.report.records import as_json


@dataclass(frozen=True)
class Comparison:
    """What a comparison measured. Printing it gives the tables.

    Attributes:
        rows: As in `nudg compare --json`, like `differences` and `unfinished`.
        failed: A line for each job that failed.
        report: The HTML page.
    """

    rows: list[dict[str, Any]]
    differences: list[dict[str, Any]]
    unfinished: list[dict[str, Any]]
    failed: list[str]
    report: Path
    _summary: Summary = field(repr=False)

    @classmethod
    def of(cls, summary: Summary, failed: list[str], report: Path) -> Self:
        records = as_json(summary)
        return cls(records["rows"], records["differences"], records["unfinished"], failed, report, summary)

    def __str__(self) -> str:
        return formatted(self._summary, "text")
