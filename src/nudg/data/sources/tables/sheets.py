"""A table's cells as text, and how its header is told from a title or a first row."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from nudg.base.errors import UsageError
from nudg.data.images.decoding import IMAGE_SUFFIXES
from nudg.data.sources.tables.columns import USUAL_NAMES, header_key, names_labels, usual_key

HEADER_WITHIN_ROWS = 20
_USUAL = {name for names in USUAL_NAMES.values() for name in names}


@dataclass(frozen=True)
class Sheet:
    """
    Attributes:
        rows: By their numbers in the file. Each is as long as the header, trimmed, and not empty.
        header_row: The header's number, or None if the file has none and the columns are called 1, 2, ...
        joined: The other tables that some of the columns come from.
    """

    path: Path
    header: list[str]
    rows: dict[int, list[str]]
    unit: str = "line"
    header_row: int | None = 0
    joined: tuple[Path, ...] = ()

    def column(self, place: int) -> list[str]:
        return [row[place] for row in self.rows.values()]

    @property
    def usual_labels(self) -> list[int]:
        """The columns whose names are usual for labels."""
        return [at for at, name in enumerate(self.header) if names_labels(name)]

    def without_header(self) -> "Sheet":
        """The same, when what was taken for the header is the first row."""
        numbers = [str(place + 1) for place in range(len(self.header))]
        return Sheet(self.path, numbers, {self.header_row or 0: self.header, **self.rows}, self.unit, None)


def sheet_of(path: Path, grid: Mapping[int, Sequence[str]], unit: str, header_row: int = 0) -> Sheet:
    """The rows below the header. Files that were joined repeat it, and Markdown draws a rule under it."""
    header, rows = [cell.strip() for cell in grid[header_row]], {}
    for number, row in grid.items():
        cells = [cell.strip() for cell in row]
        if number > header_row and "".join(cells).strip("-:") and cells != header:
            if any(cells[len(header) :]):
                raise UsageError(
                    f"{path}, {unit} {number}, has {len(cells)} cells under a header of {len(header)}. "
                    "Put quotes around any cell that contains the separator."
                )
            rows[number] = (cells + [""] * len(header))[: len(header)]
    sheet = Sheet(path, header, rows, unit, header_row)
    return sheet.without_header() if names_an_image(header) else sheet


def names_an_image(row: Sequence[str]) -> bool:
    return any(cell.strip().lower().endswith(IMAGE_SUFFIXES) for cell in row)


def find_header(
    grid: Iterable[tuple[int, Sequence[str]]], required: Collection[str]
) -> tuple[tuple[int, ...], int]:
    """The merit and number of the likeliest header: the row with known names, or else the first full one."""
    wanted, first = set(map(header_key, required)), dict(islice(grid, 2 * HEADER_WITHIN_ROWS))
    shapes = Counter((len(row), sum(map(bool, row))) for row in first.values() if any(row))
    width, filled = max(shapes, key=shapes.__getitem__, default=(0, 0))

    def merit(number: int) -> tuple[int, ...]:
        row = first[number]
        cells, is_data = sum(map(bool, row)), names_an_image(row)
        usual = 0 if is_data or (cells == 1 < filled) else len(_USUAL & set(map(usual_key, row)))
        is_full = cells > 1 and (is_data or (len(row) >= width and cells >= filled - 1))
        return (
            len(wanted & set(map(header_key, row))),
            usual,
            is_full,
            cells > 1,
            cells > 0,
            -number,
            len(row),
        )

    return max((merit(number), number) for number in islice(first, HEADER_WITHIN_ROWS))
