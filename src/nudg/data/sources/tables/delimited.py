"""Text tables: separated by commas, semicolons, tabs or bars, or the "path label" lists of research code."""

import csv
import io
import re
from collections.abc import Collection
from pathlib import Path

from nudg.base.errors import UsageError
from nudg.base.files import read_user_text
from nudg.data.images.decoding import IMAGE_SUFFIXES
from nudg.data.sources.tables.sheets import HEADER_WITHIN_ROWS, Sheet, headed, header_merits, names_an_image

_SEPARATORS = ",;\t|"
_PATH_THEN_SPACE = re.compile(
    rf"([^,;\t|]+?(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))})) +([^ ,;\t|].*)", re.IGNORECASE
)


def read_delimited(path: Path, required: Collection[str]) -> Sheet:
    """Read from the row that looks most like the header, with the separator that makes it do so."""
    text = read_user_text(path)
    first = [line[:10_000] for line in text[:1_000_000].splitlines()[: 2 * HEADER_WITHIN_ROWS]]
    if not any(map(str.strip, first)):
        raise UsageError(f"{path} is empty.")
    merit, separator = max(
        (merit, separator)
        for separator in _SEPARATORS
        for merit in header_merits([_cells(line, separator) for line in first], required)[:HEADER_WITHIN_ROWS]
    )
    named, usual, *_, negative_index, _ = merit
    if not (named or usual) and _is_spaced([line.strip() for line in first if line.strip()], separator):
        return _read_spaced(path, text, required)

    trimmed = re.sub(r'" +(?=\r?$)', '"', text, flags=re.MULTILINE)
    lines = csv.reader(
        io.StringIO(trimmed, newline=""), delimiter=separator, skipinitialspace=True, strict=True
    )
    rows = {}
    begins = 1
    try:
        header = next(row for row in lines if lines.line_num > -negative_index)
        begins = lines.line_num + 1
        for row in lines:
            if any(cell.strip() for cell in row[len(header) :]):
                raise UsageError(
                    f"{path}, line {begins}, has {len(row)} cells under a header of {len(header)}. "
                    f"Put quotes around any cell that contains {separator!r}."
                )
            if row != header:  # Joined files repeat it.
                rows[begins] = row + [""] * (len(header) - len(row))
            begins = lines.line_num + 1
    except csv.Error as error:
        raise UsageError(f"{path}, line {begins}: {error}. Look for a stray or unclosed quote.") from error
    return headed(Sheet(path, header, rows, header_row=1 - negative_index))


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
    lines = {
        number: line.strip()
        for number, line in enumerate(text.splitlines(), start=1)
        if line.strip() and not line.startswith("#")
    }
    rows = {number: line.split() for number, line in lines.items()}
    if len({len(row) for row in rows.values()}) > 1:  # Some paths or labels have spaces in them.
        for number, line in lines.items():
            match = _PATH_THEN_SPACE.fullmatch(line)
            rows[number] = list(match.groups()) if match else [*line.split(maxsplit=1), ""][:2]
    if not rows:
        raise UsageError(f"{path} is empty.")
    first = min(rows)
    sheet = Sheet(path, rows.pop(first), rows, header_row=first)
    return sheet if any(header_merits([sheet.header], required)[0][:2]) else sheet.without_header()
