"""A file for each image, as Pascal VOC, YOLO and LabelMe keep their labels, read together as one table."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nudg.base.errors import UsageError
from nudg.base.files import read_user_text
from nudg.data.sources.folders.walk import Parts, shared_folder
from nudg.data.sources.tables.documents import DOCUMENTS, read_tree
from nudg.data.sources.tables.formats import read_sheet
from nudg.data.sources.tables.locating import ImageIndex
from nudg.data.sources.tables.manifest import Located
from nudg.data.sources.tables.records import Row, rows_of, sheet_of_rows

# A class's number or name, and at least the four numbers of a box.
_REGION = re.compile(r"(\S+)(?:\s+-?[\d.]+(?:e-?\d+)?){4,}")
_LONGEST_LABEL = 40


def read_sidecars(root: Path, files: Sequence[Parts], index: ImageIndex) -> tuple[Located, list[str]]:
    """The table, whose path is like `labels/*.txt`, and what is wrong with each file that it lacks."""
    rows: list[Row] = []
    faults = []
    for parts in files:
        if image := index.image_of(parts):
            try:
                found = rows_of(_record(root.joinpath(*parts)))
                rows += [{"path": ""} | row | {"path": image} for row in found]  # Its own may be stale.
            except (UsageError, OSError) as error:
                faults.append(str(error))
                rows.append({"path": image})
    texts = [row["text"] for row in rows if row.get("text")]
    are_names = all(len(text) <= _LONGEST_LABEL and not text[0].isdigit() for text in texts)
    if are_names and 2 * len(set(texts)) <= len(texts):  # Captions do not repeat.
        rows = [{"label" if key == "text" else key: cell for key, cell in row.items()} for row in rows]
    folder = root.joinpath(*shared_folder(parts[:-1] for parts in files))
    sheet = sheet_of_rows(
        folder / f"*{Path(files[0][-1]).suffix}", dict(enumerate(rows or [{"path": ""}], 1)), "file"
    )
    return Located(sheet, 0, sheet.column(0), set(sheet.column(0))), faults


def _record(path: Path) -> dict[str, Any]:
    if path.suffix.lower() in DOCUMENTS:
        tree = read_tree(path)
        return tree if isinstance(tree, dict) else {"annotations": tree}
    if path.suffix.lower() == ".csv":
        sheet = read_sheet(path, {})
        return {title: sheet.column(place) for place, title in enumerate(sheet.header)}
    lines = [line.strip() for line in read_user_text(path).splitlines() if line.strip()]
    regions = [match[1] for line in lines if (match := _REGION.fullmatch(line))]
    if len(regions) == len(lines):
        return {"label": sorted(regions)} if lines else {}
    return {"label": lines} if all(map(str.isdecimal, lines)) and len(lines[0]) < 4 else {"text": lines}
