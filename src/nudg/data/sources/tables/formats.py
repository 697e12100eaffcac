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
from nudg.data.sources.tables.documents import DOCUMENTS, JSON_LINES
from nudg.data.sources.tables.records import read_records
from nudg.data.sources.tables.sheets import Sheet, find_header, sheet_of

_DELIMITED = (".csv", ".tsv", ".txt", ".tab", ".lst", ".list")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_RECORDS = (*DOCUMENTS, *JSON_LINES)
TABLE_SUFFIXES = (*_DELIMITED, *_WORKBOOKS, *_RECORDS, ".parquet")


def read_sheet(path: Path, columns: Mapping[str, str]) -> Sheet:
    suffix, required = path.suffix.lower(), [columns.get(role, role) for role in ("path", "label")]
    if suffix in _DELIMITED:
        sheet = read_delimited(path, required)
    elif suffix in _WORKBOOKS:
        sheet = _read_workbook(path, required)
    elif suffix in _RECORDS:
        sheet = read_records(path)
    elif suffix == ".parquet":
        sheet = _read_parquet(path)
    else:
        raise UsageError(
            f"{path} is not data that nudg reads. Give a folder, a .zip or .tar.gz of one, or a manifest: "
            ".csv, .tsv, .txt, .xlsx, .json, .jsonl, .xml, .yaml or .parquet."
        )
    refuse_too_many(len(sheet.rows))
    return sheet


def _read_workbook(path: Path, required: Collection[str]) -> Sheet:
    """The worksheet that has the likeliest header. Two that have the same one are a question."""
    try:
        with CalamineWorkbook.from_path(path) as book:
            pages = {name: book.get_sheet_by_name(name) for name in book.sheet_names}
    except (CalamineError, OSError) as error:
        raise UsageError(f"{path} cannot be read as a workbook: {first_line(error)}") from error
    found = []
    for name, page in pages.items():
        rows = enumerate(page.to_python(skip_empty_area=False), 1)
        if grid := {number: list(map(as_text, row)) for number, row in rows}:
            merit, header_row = find_header(grid.items(), required)
            sheet = sheet_of(path, grid, "row", header_row)
            found.append((merit[:3], len(sheet.rows), name, sheet))
    if not found:
        raise UsageError(f"{path} is empty.")
    *_, best = max(found, key=lambda entry: entry[:2])
    if len(alike := [name for _, rows, name, sheet in found if rows and sheet.header == best.header]) > 1:
        raise UsageError(
            f"{path} has labels on the worksheets {' and '.join(map(repr, alike))}. "
            "Put them on one, with a split or domain column, or save the right one as CSV."
        )
    return best


def _read_parquet(path: Path) -> Sheet:
    try:
        table = read_parquet(path)
    except (OSError, pa.ArrowException) as error:
        raise UsageError(f"{path} cannot be read as Parquet: {first_line(error)}") from error
    rows = zip(*(map(as_text, column.to_pylist()) for column in table.columns), strict=True)
    return sheet_of(path, dict(enumerate([table.column_names, *rows])), "row")
