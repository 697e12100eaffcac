"""Doubtful labels: a page that shows them, and a table of the whole data in which to correct them."""

import csv
import io
import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nudg.base.escaping import spreadsheet
from nudg.base.files import write_text
from nudg.data.catalog import Catalog
from nudg.data.images.views import PlainView, render
from nudg.data.listing import SOLE_DOMAIN
from nudg.data.sources.tables.columns import SUGGESTION_COLUMNS
from nudg.report.html import write_html
from nudg.report.thumbnails import data_address
from nudg.studies.label_check import Suspect

_MOST_ON_A_PAGE = 300


def summary(catalog: Catalog, suspects: Sequence[Suspect]) -> str:
    return (
        f"For {len(suspects):,} of the {len(catalog):,} {catalog.form.noun}s, a model that never saw them "
        "prefers another label."
    )


def are_files(catalog: Catalog) -> bool:
    """Whether the table can serve as a manifest."""
    return catalog.form.is_images and isinstance(catalog.fetch(0), Path)


def write_label_table(catalog: Catalog, suspects: Sequence[Suspect], folder: Path) -> Path:
    """The suspects come first. An earlier table may hold the user's corrections, so it is never replaced."""
    table = catalog.table
    roles = [role for role in ("domain", "group", "split", "subject") if set(table[role]) - {"", SOLE_DOMAIN}]
    paths = (
        [*map(str, map(catalog.fetch, range(len(table))))] if are_files(catalog) else table["path"].tolist()
    )
    notes = {suspect.row: (suspect.suggested, f"{suspect.confidence:.3f}") for suspect in suspects}
    cells = table[["label", *roles]].to_numpy()
    content = io.StringIO()
    writer = csv.writer(content)
    writer.writerow(["path", "label", *SUGGESTION_COLUMNS, *roles])
    for row in dict.fromkeys([*notes, *range(len(table))]):
        label, *others = cells[row]
        writer.writerow(map(spreadsheet, [paths[row], label, *notes.get(row, ("", "")), *others]))
    text = content.getvalue()
    text = text if text.isascii() else f"\N{BYTE ORDER MARK}{text}"  # Without it, Excel garbles accents.
    files = (folder / f"labels{f'-{number}' * (number > 1)}.csv" for number in itertools.count(1))
    file = next(
        each for each in files if not each.exists() or each.read_bytes() == text.encode(errors="replace")
    )
    write_text(file, text)
    return file


def write_label_page(catalog: Catalog, suspects: Sequence[Suspect], table: Path) -> Path:
    shown, page = suspects[:_MOST_ON_A_PAGE], table.with_suffix(".html")
    pictures = [""] * len(shown)
    if catalog.form.is_images:
        view = PlainView(224, levels=catalog.levels(np.arange(len(catalog))))
        pictures = [
            *map(data_address, render(catalog, np.array([each.row for each in shown], np.intp), view))
        ]
    write_html(
        page,
        "labels.html",
        data=catalog.name,
        summary=summary(catalog, suspects),
        count=len(suspects),
        table=table.name,
        suspects=list(zip(shown, pictures, strict=True)),
    )
    return page
