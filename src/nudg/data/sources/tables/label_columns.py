"""Which column of a table holds the labels, and whether each image has just one."""

import re
import shlex
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import pandas as pd

from nudg.base.errors import UsageError
from nudg.data.checks.problems import Problem, question
from nudg.data.sources.tables.columns import USUAL_NAMES, as_text, may_be_overlooked, usual_key
from nudg.data.sources.tables.sheets import Sheet
from nudg.data.spelling import some_of

_LIST = re.compile(r"""(\{\s*"choices":\s*)?\[.+,.+\]\}?|(-?\d+ +){3,}-?\d+""")
_FRACTION = re.compile(r"-?\d*[.,]\d*[1-9]\d*")
_MEASURES = {"width", "height", "size", "age", "xmin", "ymin", "xmax", "ymax", "fold", "kfold", "date"}
_SEVERAL = "nudg gives an image one class, and cannot train on multi-label data."
# So large a share of the images, listed again under another label, is no slip.
_RELISTED_SHARE = 0.2


class NoLabelsError(UsageError):
    """The table only lists images."""


@dataclass(frozen=True)
class LabelColumns:
    """
    Attributes:
        places: One column, or the several of a one-hot label.
        is_sure: Whether a name or a form shows them to be labels, and not only the lack of any others.
    """

    places: list[int]
    is_sure: bool = True

    def cells(self, sheet: Sheet) -> list[str]:
        if len(self.places) == 1:
            return sheet.column(self.places[0])
        cells = []
        for number, row in sheet.rows.items():
            if odd := [at for at in self.places if _mark(row[at]) is None]:
                raise UsageError(
                    f"{sheet.path}, {sheet.unit} {number}: the one-hot column '{sheet.header[odd[0]]}' holds "
                    f"'{row[odd[0]]}', not 0 or 1. Correct it, or name one column with --label-column."
                )
            cells.append(as_text([sheet.header[at] for at in self.places if _mark(row[at])]))
        return cells

    def describe(self, sheet: Sheet) -> str:
        if len(self.places) > 1:
            return f"{len(self.places)} one-hot columns"
        return f"column '{sheet.header[self.places[0]]}'"


def find_labels(sheet: Sheet, taken: Collection[int]) -> LabelColumns:
    """For a table with no column named `label`, among those that have no other role."""
    columns = {place: sheet.column(place) for place in range(len(sheet.header)) if place not in taken}
    values = {place: set(cells) - {""} for place, cells in columns.items()}
    keys = {place: usual_key(sheet.header[place]) for place in columns if values[place]}
    # One odd cell is a slip in a column of marks, which is reported if the column is used.
    binary = [place for place in keys if sum(_mark(cell) is None for cell in columns[place]) <= 1]
    names = set(USUAL_NAMES["label"]) - ({"y"} if "x" in keys.values() else set())
    usual = [place for place, key in keys.items() if key in names]
    # A class's number and its name are one reading.
    readings = set(zip(*(columns[at] for at in usual), strict=True))
    if usual and all(len(set(columns[at])) == len(readings) for at in usual):
        return LabelColumns([min(usual, key=lambda place: all(map(str.isdecimal, values[place])))])

    repeating = [
        place
        for place, key in keys.items()
        if 1 < len(values[place]) < sum(map(bool, columns[place]))
        and key not in _MEASURES
        and not may_be_overlooked(sheet.header[place])
        and not any(map(_FRACTION.fullmatch, values[place]))
    ]
    options = {sheet.header[at]: f"classes {some_of(values[at], 3)}" for at in usual + repeating}
    several = ""
    if len(binary) > 1 and not usual:
        marks = Counter(sum(bool(_mark(row[at])) for at in binary) for row in sheet.rows.values())
        if marks[1] < 0.8 * (marks.total() - marks[0]):
            several = f" Its 0/1 columns give an image several labels; {_SEVERAL}"
        elif set(repeating) <= set(binary) and 2 * marks[1] > marks.total():
            return LabelColumns(binary)
        else:
            options = {",".join(sheet.header[at] for at in binary): "a class for each column"} | options
    if len(repeating) == 1 and not usual and not several and len(options) == 1:
        return LabelColumns(repeating, is_sure=sheet.header_row is None)

    cause = f"{sheet.path} has no 'label' column; its columns are {', '.join(map(repr, sheet.header))}."
    if not options:
        raise NoLabelsError(f"{cause} Name the right one with --label-column.")
    flags = {f"--label-column {shlex.quote(name)}": gives for name, gives in options.items()}
    raise question(f"{cause}{several} Choose the labels:", flags)


@lru_cache(maxsize=256)
def _mark(cell: str) -> bool | None:
    """A 0 or a 1, however it is written."""
    text = cell.strip().lower().replace(",", ".")
    try:
        return {0.0: False, 1.0: True}.get(float(text))
    except ValueError:
        return {"": False, "false": False, "true": True}.get(text)


def several_labels(table: pd.DataFrame) -> Iterator[Problem]:
    """Find images that have several labels, in one cell or on several rows."""
    labels = list(table["label"].unique())
    combined = [label for label in labels if _LIST.fullmatch(label)] or next(
        (found for separator in "|;, " if (found := _combinations(labels, separator))), []
    )
    if combined:
        message = (
            f"{table['label'].isin(combined).sum():,} images have several labels, as in {combined[0]!r}. "
            f"{_SEVERAL} Keep one label in each row, or drop such rows with --exclude-label."
        )
        yield Problem("several-labels", "", message, "error")
    elif barred := [label for label in labels if "|" in label]:
        message = f"{barred[0]!r} is read as one class. If it is several labels, keep one: {_SEVERAL}"
        yield Problem("several-labels", "", message)
    if table["path"].duplicated().any():
        counts = table.groupby("path")["label"].nunique()
        if len(relisted := counts.index[counts > 1]) > max(1, _RELISTED_SHARE * len(counts)):
            message = f"it and {len(relisted) - 1:,} more have several labels, a row for each. {_SEVERAL}"
            yield Problem("several-labels", relisted[0], message, "error")


def _combinations(labels: Sequence[str], separator: str) -> list[str]:
    """Labels made of pieces that others have too. `sea lion` beside `lion` is not enough."""
    pieces = {label: frozenset(filter(None, map(str.strip, label.split(separator)))) for label in labels}
    uses = Counter(piece for found in set(pieces.values()) for piece in found)
    whole = set(pieces.values())
    combined = [
        label
        for label, found in pieces.items()
        if len(found) > 1
        and all(uses[piece] > 1 for piece in found)
        and any(found - {piece} in whole or frozenset([piece]) in whole for piece in found)
    ]
    is_common = len(combined) > 1 and 4 * len(combined) >= len(labels)
    return combined if separator != " " or is_common else []
