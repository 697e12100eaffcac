"""Doubtful labels: a page that shows them, and a table of the whole data in which to correct them."""

import itertools
import os
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from nudg.base.files import cache_folder, write_text
from nudg.base.ownership import is_replaceable
from nudg.base.tables import csv_text
from nudg.data.catalog import Catalog
from nudg.data.images.views import PlainView
from nudg.data.listing import SOLE_DOMAIN
from nudg.data.sources.tables.columns import SUGGESTION_COLUMNS
from nudg.report.html import write_html
from nudg.report.thumbnails import pictures

_MOST_ON_A_PAGE = 300


def summary(catalog: Catalog, suspects: pd.DataFrame) -> str:
    return (
        f"For {len(suspects):,} of the {len(catalog):,} {catalog.form.noun}s, a model that never saw them "
        "prefers another label."
    )


def whereabouts(catalog: Catalog) -> Literal["files", "archive"] | None:
    """Where the table's paths lead, if it can serve as a manifest."""
    if not (catalog.form.is_images and isinstance(first := catalog.fetch(0), Path)):
        return None
    return "archive" if first.is_relative_to(_archives()) else "files"


def _archives() -> Path:
    return cache_folder().resolve() / "archives"


def _paths(catalog: Catalog) -> list[str]:
    """An archive is unpacked only in the cache, which may drop it, so those are from its top."""
    if not (place := whereabouts(catalog)):
        return catalog.table["path"].tolist()
    files = (Path(str(catalog.fetch(row))) for row in range(len(catalog)))
    return [
        str(file) if place == "files" else "./" + "/".join(file.relative_to(_archives()).parts[1:])
        for file in files
    ]


def write_label_table(catalog: Catalog, suspects: pd.DataFrame, folder: Path) -> Path:
    """The suspects come first. An earlier table may hold the user's corrections, so it is never replaced."""
    table = catalog.table
    roles = [role for role in ("domain", "group", "split", "subject") if set(table[role]) - {"", SOLE_DOMAIN}]
    paths = _paths(catalog)
    notes = {each.Index: (each.suggested, f"{each.confidence:.3f}") for each in suspects.itertuples()}
    cells = table[["label", *roles]].to_numpy()
    order = dict.fromkeys([*notes, *range(len(table))])
    rows = ([paths[row], cells[row, 0], *notes.get(row, ("", "")), *cells[row, 1:]] for row in order)
    text = csv_text([["path", "label", *SUGGESTION_COLUMNS, *roles], *rows], "\r\n")
    text = text if text.isascii() else f"\N{BYTE ORDER MARK}{text}"  # Without it, Excel garbles accents.
    files = (
        folder / (f"labels-{number}.csv" if number > 1 else "labels.csv") for number in itertools.count(1)
    )
    file = next(each for each in files if _can_take(each, text))
    if not file.exists():
        write_text(file, text)
    return file


def _can_take(table: Path, text: str) -> bool:
    """Whether this table, and its page beside it, would replace nothing of the user's."""
    is_same = table.is_file() and table.read_bytes() == text.encode(errors="backslashreplace")
    return (is_same or not os.path.lexists(table)) and is_replaceable(table.with_suffix(".html"))


def write_label_page(catalog: Catalog, suspects: pd.DataFrame, table: Path) -> Path:
    shown, page = suspects[:_MOST_ON_A_PAGE], table.with_suffix(".html")
    view = PlainView(224, levels=catalog.levels(np.arange(len(catalog)))) if catalog.form.is_images else None
    write_html(
        page,
        "labels.html",
        data=catalog.name,
        summary=summary(catalog, suspects),
        count=len(suspects),
        table=table.name,
        suspects=list(zip(shown.itertuples(), pictures(catalog, shown.index, view), strict=True)),
    )
    return page
