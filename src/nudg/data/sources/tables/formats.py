"""Open a table of any format that nudg reads."""

from collections.abc import Collection, Mapping
from pathlib import Path

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook

from nudg.base.errors import UsageError, first_line
from nudg.data.listing import refuse_too_many
from nudg.data.sources.claimed_sizes import read_parquet
from nudg.data.sources.tables.columns import as_text
from nudg.data.sources.tables.delimited import read_delimited
from nudg.data.sources.tables.json_tables import read_json, read_json_lines
from nudg.data.sources.tables.sheets import HEADER_WITHIN_ROWS, Sheet, headed, header_merits

_DELIMITED = (".csv", ".tsv", ".txt", ".tab")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
TABLE_SUFFIXES = (*_DELIMITED, *_WORKBOOKS, ".jsonl", ".ndjson", ".json", ".parquet")


def read_sheet(path: Path, columns: Mapping[str, str]) -> Sheet:
    suffix, required = path.suffix.lower(), [columns.get(role, role) for role in ("path", "label")]
    if suffix in _DELIMITED:
        sheet = read_delimited(path, required)
    elif suffix in _WORKBOOKS:
        sheet = _read_workbook(path, required)
    elif suffix in (".jsonl", ".ndjson"):
        sheet = read_json_lines(path)
    elif suffix == ".json":
        sheet = read_json(path)
    elif suffix == ".parquet":
        sheet = _read_parquet(path)
    else:
        raise UsageError(
            f"{path} is not data that nudg reads. Give a folder, a .zip or .tar.gz of one, or a manifest: "
            ".csv, .tsv, .txt, .xlsx, .json, .jsonl or .parquet."
        )
    refuse_too_many(len(sheet.rows))
    return sheet


def _read_workbook(path: Path, required: Collection[str]) -> Sheet:
    """The worksheet that has the likeliest header. Two that have the same one are a question."""
    try:
        with CalamineWorkbook.from_path(path) as book:
            pages = {
                name: book.get_sheet_by_name(name).to_python(skip_empty_area=False)
                for name in book.sheet_names
            }
    except (CalamineError, OSError) as error:
        raise UsageError(f"{path} cannot be read as a workbook: {first_line(error)}") from error
    found = []
    for name, page in pages.items():
        if grid := [list(map(as_text, row)) for row in page]:
            merits = header_merits(grid[: 2 * HEADER_WITHIN_ROWS], required)[:HEADER_WITHIN_ROWS]
            at = merits.index(max(merits))
            rows = {number: row for number, row in enumerate(grid[at + 1 :], at + 2) if row != grid[at]}
            found.append((merits[at][:3], len(rows), name, Sheet(path, grid[at], rows, "row", at + 1)))
    if not found:
        raise UsageError(f"{path} is empty.")
    *_, best = max(found, key=lambda entry: entry[:2])
    if len(alike := [name for _, rows, name, sheet in found if rows and sheet.header == best.header]) > 1:
        raise UsageError(
            f"{path} has labels on the worksheets {' and '.join(map(repr, alike))}. "
            "Put them on one, with a split or domain column, or save the right one as CSV."
        )
    return headed(best)


def _read_parquet(path: Path) -> Sheet:
    try:
        table = read_parquet(path)
    except (OSError, pa.ArrowException) as error:
        raise UsageError(f"{path} cannot be read as Parquet: {first_line(error)}") from error
    rows = zip(*(map(as_text, column.to_pylist()) for column in table.columns), strict=True)
    return Sheet(path, table.column_names, {number: list(row) for number, row in enumerate(rows, 1)}, "row")
