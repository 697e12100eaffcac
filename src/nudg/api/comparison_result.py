"""What `nudg.compare` returns."""

from pathlib import Path

import pandas as pd

from nudg.analysis.summary import Summary
from nudg.base.errors import unknown
from nudg.base.escaping import printable
from nudg.report.comparison.answer import answer
from nudg.report.comparison.records import as_json, draw_records
from nudg.report.comparison.tables import all_tables, formatted, left_out_table
from nudg.report.html import render_html

# A table without rows still has these, so that code which selects a column works on it.
_COLUMNS = {
    "rows": "dataset method nu target mean stderr values trials stable_rank",
    "differences": "dataset method nu baseline baseline_nu mean trials low high p_value more_trials verdict",
    "draws": "dataset method target trial draw score chosen",
}
# With one trial these are all None, which pandas would not take for numbers.
_NUMBERS = ("stderr", "stable_rank", "low", "high", "p_value", "more_trials")


class Comparison:
    """What a comparison measured. Printing it, or showing it in a notebook, gives its answer and tables.

    Attributes:
        rows: As in `nudg compare --json`, like `differences` and `unfinished`.
        failed: A line for each job that failed.
        report: The HTML page.
    """

    def __init__(self, summary: Summary, failed: list[str], report: Path) -> None:
        records = as_json(summary)
        self.rows, self.differences = records["rows"], records["differences"]
        self.unfinished, self.failed = records["unfinished"], failed
        self.report, self._summary = report, summary

    def to_pandas(self, table: str = "rows") -> pd.DataFrame:
        """One of the comparison's tables. Accuracies are fractions.

        Args:
            table: `rows` has a row for each method and target, and for the target `average`.
                `differences` sets each method against the baseline. `draws` has each draw of the search,
                with the settings that varied, the selection rule's `score`, and whether it was `chosen`.
        """
        if table not in _COLUMNS:
            raise unknown("table", table, _COLUMNS)
        records = list(draw_records(self._summary)) if table == "draws" else getattr(self, table)
        frame = pd.DataFrame(records, columns=None if records else _COLUMNS[table].split())
        return frame.astype({name: float for name in _NUMBERS if name in _COLUMNS[table].split()})

    def __str__(self) -> str:
        return formatted(self._summary, "text")

    def __repr__(self) -> str:
        return "\n".join([str(self), "", *self._closing_lines()])

    def _repr_html_(self) -> str:
        tables = [*(table for _, table in all_tables(self._summary)), left_out_table(self._summary)]
        return render_html(
            "notebook.html",
            answer=answer(self._summary),
            tables=filter(None, tables),
            lines=self._closing_lines(),
        )

    def _closing_lines(self) -> list[str]:
        failures = [f"Failed jobs: {len(self.failed)}. They are listed in .failed."] if self.failed else []
        return [*failures, printable(f"Report: {self.report}")]
