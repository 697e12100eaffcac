"""Text tables: separated by commas, semicolons, tabs or bars, or the "path label" lists of research code."""

import csv
import io
import re
from collections.abc import Collection
from pathlib import Path

from nudg.base.errors import UsageError
from nudg.data.images.decoding import IMAGE_SUFFIXES
from nudg.data.sources.tables.documents import read_unfenced
from nudg.data.sources.tables.sheets import HEADER_WITHIN_ROWS, Sheet, find_header, names_an_image, sheet_of

_SEPARATORS = ",;\t|"
_PATH_THEN_SPACE = re.compile(
    rf"([^,;\t|]+?(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))})) +([^ ,;\t|].*)", re.IGNORECASE
)


def read_delimited(path: Path, required: Collection[str]) -> Sheet:
    """Read from the row that looks most like the header, with the separator that makes it do so."""
    text = read_unfenced(path)
    first = [line[:10_000] for line in text[:1_000_000].splitlines()[: 2 * HEADER_WITHIN_ROWS]]
    if not any(map(str.strip, first)):
        raise UsageError(f"{path} is empty.")
    (merit, header_row), separator = max(
        (find_header(enumerate((_cells(line, separator) for line in first), 1), required), separator)
        for separator in _SEPARATORS
    )
    if not any(merit[:2]) and _is_spaced([line.strip() for line in first if line.strip()], separator):
        return _read_spaced(path, text, required)

    trimmed = io.StringIO(re.sub(r'" +(?=\r?$)', '"', text, flags=re.MULTILINE), newline="")
    lines = csv.reader(trimmed, delimiter=separator, skipinitialspace=True, strict=True)
    grid, begins = {}, 1
    try:
        for row in lines:
            grid[begins], begins = row, lines.line_num + 1
    except csv.Error as error:
        raise UsageError(f"{path}, line {begins}: {error}. Look for a stray or unclosed quote.") from error
    return sheet_of(path, grid, "line", max(number for number in grid if number <= header_row))


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _is_spaced(lines: list[str], separator: str) -> bool:
    def most(count: int) -> bool:
        return 2 * count > len(lines)

    if most(sum(bool(_PATH_THEN_SPACE.fullmatch(line)) for line in lines)):
        return True
    is_one_path = [names_an_image([line]) and not line.split()[0].isdecimal() for line in lines]
    return most(sum(" " in line and separator not in line for line in lines)) and not most(sum(is_one_path))


def _read_spaced(path: Path, text: str, required: Collection[str]) -> Sheet:
    numbered = enumerate(map(str.strip, text.splitlines()), start=1)
    lines = {number: line for number, line in numbered if line and not line.startswith("#")}
    if not lines:
        raise UsageError(f"{path} is empty.")
    rows = {number: line.split() for number, line in lines.items()}
    if len({len(row) for row in rows.values()}) > 1:  # Some paths or labels have spaces in them.
        for number, line in lines.items():
            match = _PATH_THEN_SPACE.fullmatch(line)
            rows[number] = list(match.groups()) if match else [*line.split(maxsplit=1), ""][:2]
    merit, first = find_header([min(rows.items())], required)
    sheet = Sheet(path, rows.pop(first), rows, header_row=first)
    return sheet if any(merit[:2]) else sheet.without_header()
