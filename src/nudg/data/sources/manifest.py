"""A table that lists images: CSV, TSV, JSON Lines or Parquet."""

import csv
import io
import json
import re
from collections.abc import Mapping
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from nudg.base.errors import UsageError, first_line
from nudg.base.files import read_user_text
from nudg.data.listing import Listing, file_listing, refuse_too_many, text_column
from nudg.data.sources.columns import as_text, header_key, joined, match_columns, usable_rows

_SEPARATORS = ",;\t|"
_HEADER_WITHIN_ROWS = 20

# A header, and the rows under it by line number.
Sheet = tuple[list[str], dict[int, list[str]]]


def read_manifest(path: Path, columns: Mapping[str, str]) -> Listing:
    suffix = path.suffix.lower()
    if suffix in (".csv", ".tsv", ".txt", ".tab"):
        header, rows = read_delimited(path, [columns.get(role, role) for role in ("path", "label")])
    elif suffix in (".jsonl", ".ndjson"):
        header, rows = _read_json_lines(path)
    elif suffix == ".parquet":
        header, rows = _read_parquet(path)
    else:
        raise UsageError(
            f"{path} is not a manifest that nudg reads. Give a .csv, .tsv, .jsonl or .parquet file, or a "
            "folder; save a spreadsheet as CSV, and unpack an archive."
        )
    refuse_too_many(len(rows))
    cells = {
        role: [joined(row[place] for place in places) for row in rows.values()]
        for role, places in match_columns(header, columns, str(path)).items()
    }
    unit = "row" if suffix == ".parquet" else "line"
    table, problems = usable_rows(cells, [f"{path.name}, {unit} {number}" for number in rows])
    table = table.reset_index(drop=True)
    table["path"] = text_column([name.replace("\\", "/") for name in table["path"]])
    return file_listing(path.stem, table, path.parent, problems)


def read_delimited(path: Path, required: list[str]) -> Sheet:
    """Read from the row that names the required columns, with the separator that makes it do so."""
    text = read_user_text(path)
    wanted = {header_key(name) for name in required}
    candidates = [
        (len(wanted & set(map(header_key, row))), sum(map(bool, row)) > 1, -index, len(row), separator)
        for separator in _SEPARATORS
        for index, line in enumerate(text.splitlines()[:_HEADER_WITHIN_ROWS])
        for row in csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True)
    ]
    if not candidates:
        raise UsageError(f"{path} is empty.")
    *_, negative_index, _, separator = max(candidates)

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
    return header, rows


def _read_json_lines(path: Path) -> Sheet:
    records = {}
    for number, line in enumerate(io.StringIO(read_user_text(path), newline=None), start=1):
        if not line.strip():
            continue
        try:
            record = json.loads(line, parse_float=str, parse_int=str)
        except ValueError as error:
            raise UsageError(f"{path}, line {number}, is not JSON: {error}.") from error
        if not isinstance(record, dict):
            raise UsageError(f'{path}, line {number}, should be an object: {{"path": ..., "label": ...}}.')
        records[number] = {header_key(key): value for key, value in record.items()}
    if not records:
        raise UsageError(f"{path} is empty.")
    header = list(dict.fromkeys(key for record in records.values() for key in record))
    return header, {
        number: [as_text(record.get(key)) for key in header] for number, record in records.items()
    }


def _read_parquet(path: Path) -> Sheet:
    try:
        table = pq.read_table(path)
    except pa.ArrowException as error:
        raise UsageError(f"{path} cannot be read as Parquet: {first_line(error)}") from error
    rows = zip(*(map(as_text, column.to_pylist()) for column in table.columns), strict=True)
    return table.column_names, {number: list(row) for number, row in enumerate(rows, start=1)}
