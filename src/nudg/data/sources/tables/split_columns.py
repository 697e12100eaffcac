"""Which columns give each row's split, by its name or as a yes or no."""

import shlex
from collections.abc import Mapping, Sequence
from functools import lru_cache

from nudg.data.checks.problems import question
from nudg.data.listing import NONE
from nudg.data.sources.vocabulary import beside_split, name_splits, split_of, words

SPLIT_TITLES = ("split", "set", "subset", "dataset", "partition", "phase", "usage")
NO_SPLIT = {f"--split-column {NONE}": "draws a random split"}
_MOST_NAMES = 8
# A yes or no that would leave less than this to train on probably means something else.
_LEAST_TRAINING = 1 / 3
_BESIDE_A_FLAG = {"is", "in", "for", "as", "use", "used", "split", "sample", "flag"}

Columns = Mapping[str, Sequence[str]]


def find_splits(columns: Columns, source: str, *, has_labels: bool = True) -> list[str]:
    """The titles of the columns that hold the split, among those that have no other role."""
    marks = [title for title, cells in columns.items() if _are_marks(cells) and any(cells)]
    flags = [title for title in marks if flagged_split(title)]
    if len(flags) < len(marks) and not has_labels:  # `train` may stand beside `bus`, in a one-hot label.
        flags = list(filter(may_hold_splits, flags))
    for title, cells in columns.items():
        if title not in flags and _holds_splits(title, set(cells)):
            return [title]
    cells = split_cells({title: columns[title] for title in flags})
    if len(set(cells)) < 2:
        return []
    if (share := cells.count("train") / len(cells)) < _LEAST_TRAINING:
        raise question(
            f"The column '{flags[0]}' of {source} seems to give a split, but only {share:.0%} would train:",
            {f"--split-column {shlex.quote(flags[0])}": f"a yes is {flagged_split(flags[0])}"} | NO_SPLIT,
        )
    return flags


def split_cells(columns: Columns) -> list[str]:
    """The name of each row's split. Where only the held-out rows are marked, the others train."""
    flags = {flagged_split(title): cells for title, cells in columns.items() if _are_marks(cells)}
    if flags and None not in flags:
        rest = "test" if "train" in flags else "train"
        rows = (zip(flags, row, strict=True) for row in zip(*flags.values(), strict=True))
        return [next((split for split, cell in row if split and yes_or_no(cell)), rest) for row in rows]
    cells = next(iter(columns.values()), [])
    splits = set(name_splits(set(cells)).values())
    return [cell or "train" for cell in cells] if splits and "train" not in splits else list(cells)


def flagged_split(title: str) -> str | None:
    """What a yes means under a title such as `is_valid`. In CUB's `train_test_split` it is the first."""
    if not set(beside_split(title).split("_")) <= {"", *_BESIDE_A_FLAG}:
        return None
    split = next(filter(None, map(split_of, words(title))), None)
    return "test" if split == "eval" else split


def may_hold_splits(title: str) -> bool:
    """A column that is only called `train` or `valid` may as well be a class."""
    return _is_split_title(title) or (len(words(title)) > 1 and bool(flagged_split(title)))


@lru_cache(maxsize=256)
def yes_or_no(cell: str) -> bool | None:
    """A 1 or a 0, however it is written."""
    text = cell.strip().lower().replace(",", ".")
    try:
        return {0.0: False, 1.0: True}.get(float(text))
    except ValueError:
        return {"": False, "false": False, "no": False, "true": True, "yes": True}.get(text)


def _are_marks(cells: Sequence[str]) -> bool:
    return all(yes_or_no(cell) is not None for cell in set(cells))


def _is_split_title(title: str) -> bool:
    return "".join(words(title)) in SPLIT_TITLES or "split" in words(title)


def _holds_splits(title: str, values: set[str]) -> bool:
    """Values that name no split, beside some that do, are refused when the column is read."""
    if not 1 < len(values) <= _MOST_NAMES:
        return False
    named = name_splits(values)
    if not _is_split_title(title):
        return len({split for name, split in named.items() if not beside_split(name)}) > 1
    are_codes = words(title)[-1] in ("split", "partition") and all(map(str.isdecimal, values))
    return (bool(named) and values != {"", "train"}) or (are_codes and len(values) <= 3)
