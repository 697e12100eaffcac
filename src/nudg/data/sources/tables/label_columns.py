"""Which column of a table holds the labels, and whether each image has just one."""

import re
import shlex
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import pandas as pd

from nudg.base.errors import UsageError
from nudg.data.checks.problems import Problem, question
from nudg.data.sources.tables.cells import as_meant, majority
from nudg.data.sources.tables.columns import as_text, may_be_overlooked, names_labels, usual_key
from nudg.data.sources.tables.sheets import Sheet
from nudg.data.sources.tables.split_columns import yes_or_no
from nudg.data.sources.vocabulary import names_annotator, words
from nudg.data.spelling import some_of

_LIST = re.compile(r"""(\{\s*"choices":\s*)?\[.+,.+\]\}?|(-?\d+ +){3,}-?\d+""")
_FRACTION = re.compile(r"-?\d*[.,]\d*[1-9]\d*")
_COUNT = re.compile(r"(\d+(\.\d+)?)?")
_SLIPS = 0.05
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
        places: One column, or several: one for each class, or for each annotator.
        is_sure: Whether a name or a form shows them to be labels, and not only the lack of any others.
    """

    places: list[int]
    is_sure: bool = True

    def cells(self, sheet: Sheet) -> list[str]:
        if len(self.places) == 1:
            return as_meant(sheet.column(self.places[0]))
        form, titles = _form(sheet, self.places), [sheet.header[at] for at in self.places]
        rows = [[row[at] for at in self.places] for row in sheet.rows.values()]
        if form == "votes":
            votes = iter(as_meant([cell for row in rows for cell in row]))
            return [majority([next(votes) for _ in row]) for row in rows]
        if form == "counts":
            tops = (
                [it for it, count in zip(titles, row, strict=True) if count == max(row)]
                for row in _numbers(rows)
            )
            return list(map(majority, tops))
        for number, row in zip(sheet.rows, rows, strict=True):
            if odd := [at for at, cell in enumerate(row) if yes_or_no(cell) is None]:
                raise UsageError(
                    f"{sheet.path}, {sheet.unit} {number}: the one-hot column '{titles[odd[0]]}' holds "
                    f"'{row[odd[0]]}', not 0 or 1. Correct it, or name one column with --label-column."
                )
        return [
            as_text([it for it, cell in zip(titles, row, strict=True) if yes_or_no(cell)]) for row in rows
        ]

    def describe(self, sheet: Sheet) -> str:
        if len(self.places) > 1:
            return f"{len(self.places)} columns of {_form(sheet, self.places)}"
        return f"column '{sheet.header[self.places[0]]}'"


def _form(sheet: Sheet, places: Sequence[int]) -> Literal["marks", "counts", "votes"]:
    """A column for each class has a mark or the count of its votes, and one for each annotator a vote."""
    if all(names_annotator(sheet.header[at]) for at in places):
        return "votes"
    rows = [[row[at] for at in places] for row in sheet.rows.values()]
    if sum(yes_or_no(cell) is None for row in rows for cell in row) <= max(1, _SLIPS * len(rows)):
        return "marks"
    totals = Counter(round(sum(row), 1) for row in _numbers(rows))
    are_numbers = all(_COUNT.fullmatch(cell) for row in rows for cell in row)
    are_named = not any(names_annotator(sheet.header[at]) for at in places)
    return "counts" if are_numbers and are_named and 2 * max(totals.values()) > len(rows) else "votes"


def _numbers(rows: Sequence[Sequence[str]]) -> list[list[float]]:
    return [[float(cell) if cell and _COUNT.fullmatch(cell) else 0 for cell in row] for row in rows]


def find_labels(sheet: Sheet, taken: Collection[int]) -> LabelColumns:
    """For a table with no column named `label`, among those that have no other role."""
    columns = {place: sheet.column(place) for place in range(len(sheet.header)) if place not in taken}
    values = {place: set(cells) - {""} for place, cells in columns.items()}
    keys = {place: usual_key(sheet.header[place]) for place in columns if values[place]}
    # One odd cell is a slip in a column of marks, which is reported if the column is used.
    binary = [place for place in keys if sum(yes_or_no(cell) is None for cell in columns[place]) <= 1]
    has_coordinates = "x" in keys.values()
    usual = [
        at
        for at, key in keys.items()
        if names_labels(sheet.header[at]) and not (key == "y" and has_coordinates)
    ]
    # A nested name that never changes is that of the question, and no answer.
    usual = [at for at in usual if len(values[at]) > 1 or not sheet.header[at].endswith("s.name")]
    # A class's number and its name are one reading.
    readings = set(zip(*(columns[at] for at in usual), strict=True))
    if usual and all(len(set(columns[at])) == len(readings) for at in usual):
        return LabelColumns([min(usual, key=lambda place: all(map(str.isdecimal, values[place])))])

    voters = [at for at in keys if names_annotator(sheet.header[at])]
    stems = {
        tuple(word for word in words(sheet.header[at]) if len(word) > 1 and word.isalpha()) for at in voters
    }
    if len(voters) > 1 and len(stems) == 1 and not usual:  # As in `rater_1` and `rater_2`.
        return LabelColumns(voters)

    repeating = [
        place
        for place, key in keys.items()
        if 1 < len(values[place]) < sum(map(bool, columns[place]))
        and key not in _MEASURES
        and not may_be_overlooked(sheet.header[place])
        and not any(map(_FRACTION.fullmatch, values[place]))
    ]
    if len(voters) == 1 and len(repeating) > 1:  # It tells who gave each label.
        repeating = [place for place in repeating if place not in voters]
    options = {sheet.header[at]: f"classes {some_of(values[at], 3)}" for at in usual + repeating}
    several = ""
    if len(binary) > 1 and not usual:
        marks = Counter(sum(bool(yes_or_no(row[at])) for at in binary) for row in sheet.rows.values())
        if marks[1] < 0.8 * (marks.total() - marks[0]):
            several = f" Its 0/1 columns give an image several labels; {_SEVERAL}"
        elif set(repeating) <= set(binary) and 2 * marks[1] > marks.total():
            return LabelColumns(binary)
        else:
            options = {",".join(sheet.header[at] for at in binary): "a class for each column"} | options
    elif not usual and len(alike := _alike(repeating, values)) > 1:
        options = {",".join(sheet.header[at] for at in alike): "the majority of their votes"} | options
    if len(repeating) == 1 and not usual and not several and len(options) == 1:
        return LabelColumns(repeating, is_sure=sheet.header_row is None)

    cause = f"{sheet.path} has no 'label' column; its columns are {', '.join(map(repr, sheet.header))}."
    if not options:
        raise NoLabelsError(f"{cause} Name the right one with --label-column.")
    flags = {f"--label-column {shlex.quote(name)}": gives for name, gives in options.items()}
    raise question(f"{cause}{several} Choose the labels:", flags)


def _alike(places: Sequence[int], values: Mapping[int, set[str]]) -> list[int]:
    """The most columns that have mostly the same values, as the votes of annotators do."""
    groups = (
        [at for at in places if 2 * len(values[at] & values[first]) > len(values[first])] for first in places
    )
    return max(groups, key=len, default=[])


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
            message += " If the rows are votes, add a column 'annotator', and the majority decides."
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
