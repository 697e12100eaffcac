"""A table that lists images, with each row's file and labels."""

import os
import shlex
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from nudg.base.errors import UsageError
from nudg.base.escaping import from_spreadsheet
from nudg.data.checks.problems import Problem, question
from nudg.data.images.decoding import DICOM_ADVICE, DICOM_SUFFIXES
from nudg.data.sources.folders.left_out import sort_out
from nudg.data.sources.folders.walk import Files, Parts, images_in, walk, with_suffix
from nudg.data.sources.tables.cells import count_votes
from nudg.data.sources.tables.columns import (
    SUGGESTION_COLUMNS,
    USUAL_NAMES,
    header_key,
    joined,
    match_columns,
    names_labels,
    usable_rows,
    usual_key,
)
from nudg.data.sources.tables.formats import read_sheet
from nudg.data.sources.tables.label_columns import LabelColumns, find_labels
from nudg.data.sources.tables.locating import ImageIndex
from nudg.data.sources.tables.sheets import Sheet, names_an_image
from nudg.data.sources.tables.split_columns import find_splits, split_cells
from nudg.data.sources.vocabulary import mentions_images, names_annotator, nearest_split, split_of, words
from nudg.data.spelling import some_of

_SAMPLE = 64
# With this share of the paths right as they stand, the rest are missing files, and nothing is searched for.
_WHOLE_SHARE = 0.8


class UnmatchedError(UsageError):
    """No column of the table names images that are there."""


@dataclass(frozen=True, eq=False)
class Located:
    """A table whose images have been looked for.

    Attributes:
        paths: Of each row's file from the images' root. One that was not found is as the table gives it.
        found: Those that a search found, or None if the table's own paths are right.
    """

    sheet: Sheet
    path_column: int
    paths: list[str]
    found: set[str] | None


@dataclass(frozen=True, eq=False)
class Labelled(Located):
    """One that gives labels. `table` has its usable rows, under the names of the listing's columns."""

    labels: LabelColumns
    table: pd.DataFrame
    problems: list[Problem]

    def describe(self) -> str:
        images = self.sheet.header[self.path_column]
        others = f" and {some_of(path.name for path in self.sheet.joined)}" if self.sheet.joined else ""
        return f"{others} (images from column '{images}', labels from {self.labels.describe(self.sheet)})"


def columns_for(
    tables: Iterable[Located], paths: Iterable[str], is_wanted: Callable[[str], bool]
) -> dict[str, list[str]]:
    """The cells for these images in each column whose title is wanted, in any of the tables."""
    titles: dict[str, str] = {}
    columns: dict[str, dict[str, str]] = {}
    for located in tables:
        for place, title in enumerate(located.sheet.header):
            if is_wanted(title):
                cells = zip(located.paths, located.sheet.column(place), strict=True)
                column = columns.setdefault(titles.setdefault(usual_key(title), title), {})
                column |= {path: cell for path, cell in cells if cell}
    return {title: [column.get(path, "") for path in paths] for title, column in columns.items()}


def locate_near(path: Path, columns: Mapping[str, str], image_root: Path | None) -> Located:
    """Take the paths as they stand if they are right, and otherwise search the folders nearby."""
    sheet, root = read_sheet(path, columns), image_root or path.parent
    place, share = _path_column(sheet, columns, lambda cell: _is_file(root / _as_stored(root, cell)))
    as_given = Located(sheet, place, [_as_stored(root, cell) for cell in sheet.column(place)], None)
    if share >= _WHOLE_SHARE or not sheet.rows:
        return as_given
    files = walk(root)[0]
    try:
        found = locate(sheet, columns, ImageIndex(root, sort_out(root, files, images_in(files)).nameable))
        return as_given if found.paths == as_given.paths else found
    except UnmatchedError as error:
        if share:
            return as_given
        if with_suffix(files, DICOM_SUFFIXES):
            raise UsageError(f"The images near {path} are DICOM files. {DICOM_ADVICE}") from error
        if image_root:
            raise
    return locate(sheet, columns, ImageIndex(root, _beside(root, as_given.paths)))


def locate(sheet: Sheet, columns: Mapping[str, str], index: ImageIndex, home: Parts = ()) -> Located:
    """Find the rows' images in the index, where `home` is the table's folder."""
    place, _ = _path_column(sheet, columns, index.has)
    title = sheet.header[place]
    if sheet.header_row and index.has(title) and usual_key(title) not in USUAL_NAMES["path"]:
        sheet = sheet.without_header()
    cells = sheet.column(place)
    paths = index.locate(cells, sheet.rows.values(), home, nearest_split((*home, sheet.path.stem)))
    if not any(paths):
        advice = "Give their folder as --image-root, or name their column with --path-column."
        if "path" not in columns and not names_an_image(cells[:_SAMPLE]):
            advice += " If another table has the paths of these ids, give the folder of both as the data."
        if sheet.path.suffix.lower() == ".parquet":
            advice += " For features, give each row's numbers as one list, in a column named 'features'."
        raise UnmatchedError(
            f"None of the images that {sheet.path} names, such as '{next(filter(None, cells), '')}' in "
            f"column '{sheet.header[place]}', is in {index.root}. {advice}"
        )
    given = (cell and os.path.join(*home, _slashed(cell)) for cell in cells)  # noqa: PTH118
    found = set(filter(None, paths))
    return Located(sheet, place, [path or cell for path, cell in zip(paths, given, strict=True)], found)


def label(located: Located, columns: Mapping[str, str]) -> Labelled:
    sheet = located.sheet
    places = match_columns(sheet.header, columns, str(sheet.path), required=())
    places["path"] = [located.path_column]
    taken = {place for found in places.values() for place in found}
    if "split" not in places and "split" not in columns and (found := split_places(sheet, taken)):
        places["split"] = found
        taken |= {*found}
    labels = LabelColumns(places["label"]) if "label" in places else find_labels(sheet, taken)

    cells = {"path": located.paths, "label": labels.cells(sheet)}
    for role in (role for role in places if role not in cells):
        cells[role] = [joined(row[place] for place in places[role]) for row in sheet.rows.values()]
    if "split" in places:
        cells["split"] = split_cells({sheet.header[at]: sheet.column(at) for at in places["split"]})
    if is_ours(sheet):
        cells["label"] = sheet.column(labels.places[0])
        cells = {role: [*map(from_spreadsheet, column)] for role, column in cells.items()}
    name = sheet.path.name
    table, problems = usable_rows(cells, [f"{name}, {sheet.unit} {number}" for number in sheet.rows])
    voters = [
        at for at, title in enumerate(sheet.header) if names_annotator(title) and at not in labels.places
    ]
    if voters and table["path"].duplicated().any():
        table, disputes = count_votes(table, sheet.column(voters[0]), name)
        problems += disputes
    if located.found is not None or sheet.joined:  # Tables of boxes have a row for each.
        table = table.drop_duplicates()
    return Labelled(**vars(located), labels=labels, table=table.reset_index(drop=True), problems=problems)


def split_places(sheet: Sheet, taken: Collection[int]) -> list[int]:
    others = {
        title: sheet.column(at)
        for at, title in enumerate(sheet.header)
        if at not in taken and not names_labels(title)
    }
    has_labels = bool(sheet.usual_labels)
    return list(map(sheet.header.index, find_splits(others, str(sheet.path), has_labels=has_labels)))


def is_ours(sheet: Sheet) -> bool:
    return not set(SUGGESTION_COLUMNS).isdisjoint(map(header_key, sheet.header))


def _slashed(cell: str) -> str:
    return cell.replace("\\", "/")


def _as_stored(root: Path, cell: str) -> str:
    """A Mac writes an accent apart from its letter, and other systems take that for another name."""
    if (path := _slashed(cell)).isascii():
        return path
    forms = (path, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path))
    return next((form for form in forms if _is_file(root / form)), path)


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 - Path.is_file raises for a cell that is too long to be a name.


def _path_column(
    sheet: Sheet, columns: Mapping[str, str], exists: Callable[[str], bool]
) -> tuple[int, float]:
    """The column that is named for the paths, or else names the most images; and the share that it finds."""
    chosen = {role: name for role, name in columns.items() if role == "path"}
    named = match_columns(sheet.header, chosen, str(sheet.path), ())
    sample = list(sheet.rows.values())[:: len(sheet.rows) // _SAMPLE + 1]
    usual = USUAL_NAMES["path"]

    def merit(place: int) -> tuple[float, int]:
        cells = [row[place] for row in sample if row[place]]
        # A column of 0s and 1s is no list of the images 0.png and 1.png.
        found = set(filter(exists, set(cells)))
        count = sum(cell in found for cell in cells) if "path" in named else len(found)
        key = usual_key(sheet.header[place])
        return count / max(1, len(sample)), -usual.index(key) if key in usual else -len(usual)

    merits = {place: merit(place) for place in named.get("path") or range(len(sheet.header))}
    most = max(share for share, _ in merits.values())
    close = [place for place, (share, _) in merits.items() if share >= 0.5 * most and (share or not most)]
    best = max(close, key=lambda place: merits[place][::-1])
    tied = [place for place in close if merits[place] == merits[best]]
    whole = [at for at in tied if all("." in row[at] for row in sample)] or tied
    if most and len({tuple(Path(_slashed(row[at])).stem for row in sample) for at in whole}) > 1:
        names = [sheet.header[place] for place in whole]
        raise question(
            f"{sheet.path} names images in the columns {some_of(names)}. Choose:",
            {f"--path-column {shlex.quote(name)}": "" for name in names},
        )
    return whole[0], merits[best][0]


def _beside(folder: Path, paths: Sequence[str]) -> Files:
    """The images in a folder's likely neighbours, as where `labels/train.csv` goes with `images/`."""
    named = {path.lstrip("./").partition("/")[0] for path in paths if "/" in path}
    images: Files = {}
    for neighbour in sorted(folder.resolve().parent.glob("[!.]*/")):
        name = neighbour.name
        is_for_images = (mentions_images(name) or split_of(name)) and len(words(name)) <= 3
        if name != folder.resolve().name and (name in named or is_for_images):
            images |= {("..", name, *parts): names for parts, names in images_in(walk(neighbour)[0]).items()}
    return images
