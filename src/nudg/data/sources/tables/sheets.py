"""A table's cells as text, and how its header is told from a title or a first row."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from nudg.data.images.decoding import IMAGE_SUFFIXES
from nudg.data.sources.tables.columns import USUAL_NAMES, header_key, usual_key

HEADER_WITHIN_ROWS = 20
_USUAL = {name for names in USUAL_NAMES.values() for name in names}


@dataclass(frozen=True)
class Sheet:
    """
    Attributes:
        rows: By their numbers in the file, each as long as the header.
        header_row: The header's number, or None if the file has none and the columns are called 1, 2, ...
    """

    path: Path
    header: list[str]
    rows: dict[int, list[str]]
    unit: str = "line"
    header_row: int | None = 0

    def column(self, place: int) -> list[str]:
        return [row[place].strip() for row in self.rows.values()]

    @property
    def usual_labels(self) -> list[int]:
        """The columns whose names are usual for labels."""
        return [at for at, name in enumerate(self.header) if usual_key(name) in USUAL_NAMES["label"]]

    def without_header(self) -> "Sheet":
        """The same, when what was taken for the header is the first row."""
        numbers = [str(place + 1) for place in range(len(self.header))]
        return Sheet(self.path, numbers, {self.header_row or 0: self.header, **self.rows}, self.unit, None)


def names_an_image(row: Sequence[str]) -> bool:
    return any(cell.strip().lower().endswith(IMAGE_SUFFIXES) for cell in row)


def header_merits(rows: Sequence[Sequence[str]], required: Collection[str]) -> list[tuple[int, ...]]:
    """For each of a file's first rows, a merit. The header has the most, or else the first full row."""
    wanted = set(map(header_key, required))
    shapes = Counter((len(row), sum(map(bool, row))) for row in rows if any(row))
    width, filled = max(shapes, key=shapes.__getitem__, default=(0, 0))
    merits: list[tuple[int, ...]] = []
    for index, row in enumerate(rows):
        cells, is_data = sum(map(bool, row)), names_an_image(row)
        usual = 0 if is_data or (cells == 1 < filled) else len(_USUAL & set(map(usual_key, row)))
        is_full = cells > 1 and (is_data or (len(row) >= width and cells >= filled - 1))
        named = len(wanted & set(map(header_key, row)))
        merits.append((named, usual, is_full, cells > 1, cells > 0, -index, len(row)))
    return merits


def headed(sheet: Sheet) -> Sheet:
    return sheet.without_header() if names_an_image(sheet.header) else sheet
