"""A table of plain text cells, and the plain formats that it can be written in."""

import csv
import io
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from nudg.base import escaping


@dataclass(frozen=True)
class Table:
    """
    Attributes:
        text_columns: This many columns from the left hold words, and the others numbers.
        ends_in_text: Whether the last one holds words again.
        bold: The row and column of each cell that stands out in HTML and LaTeX, which then say `bold_means`.
    """

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    text_columns: int = 1
    ends_in_text: bool = False
    bold: frozenset[tuple[int, int]] = frozenset()
    bold_means: str = ""

    @property
    def is_text(self) -> list[bool]:
        last = len(self.header) - 1
        return [
            index < self.text_columns or (self.ends_in_text and index == last) for index in range(last + 1)
        ]

    def first(self, most: int | None) -> "Table":
        """With a note of any rows that are left out."""
        rest = len(self.rows[most:]) if most else 0
        notes = [f"...and {rest:,} more; --json lists them all."] if rest else []
        return replace(self, rows=self.rows[:most], notes=[*notes, *self.notes])


def as_text(table: Table) -> str:
    grid = [[escaping.printable(cell) for cell in row] for row in [table.header, *table.rows]]
    widths = [max(map(_width, column)) for column in zip(*grid, strict=True)]
    grid.insert(1, ["-" * width for width in widths])

    def padded(cell: str, width: int, is_text: bool) -> str:
        gap = " " * (width - _width(cell))
        return cell + gap if is_text else gap + cell

    lines = ["  ".join(map(padded, row, widths, table.is_text)).rstrip() for row in grid]
    title = [escaping.printable(table.title)] if table.title else []
    return "\n".join([*title, *lines, *map(escaping.printable, table.notes)])


def as_markdown(table: Table) -> str:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(map(escaping.markdown, cells)) + " |"

    rule = "|" + "|".join("---" if is_text else "---:" for is_text in table.is_text) + "|"
    body = "\n".join([line(table.header), rule, *map(line, table.rows)])
    title = [f"**{escaping.markdown(table.title)}**"] if table.title else []
    return "\n\n".join([*title, body, *map(escaping.markdown, table.notes)])


def csv_text(rows: Iterable[Iterable[object]], line_end: str = "\n") -> str:
    """No cell of it is a formula to a spreadsheet."""
    text = io.StringIO()
    cells = ([escaping.spreadsheet(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    csv.writer(text, lineterminator=line_end).writerows(cells)
    return text.getvalue()


def _width(text: str) -> int:
    """In terminal cells: two for a wide character, and none for an accent."""
    return sum(
        0 if unicodedata.combining(char) else 1 + (unicodedata.east_asian_width(char) in "WF")
        for char in text
    )
