"""The columns of a manifest or a hub data set, and the rows in them that cannot be used."""

import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import pandas as pd

from nudg.base.errors import UsageError, unknown
from nudg.data.checks.problems import Problem
from nudg.data.listing import NONE, text_column
from nudg.data.sources.tables.split_columns import NO_SPLIT, SPLIT_TITLES, find_splits, may_hold_splits
from nudg.data.sources.vocabulary import (
    is_domain_column,
    is_subject_column,
    name_splits,
    subject_named_by,
    words,
)
from nudg.data.spelling import as_whole, spelling_key

ROLES = ("path", "label", "domain", "group", "split", "subject")
# The mark of a table that `inspect --labels` wrote, whose cells are escaped for spreadsheets.
SUGGESTION_COLUMNS = ("suggested", "suggestion_confidence")
_COMPOUND = ("group", "subject", "label")
# The likeliest first, as `usual_key` spells them.
USUAL_NAMES = {
    "path": (
        *("path", "filepath", "filepaths", "imagepath", "imgpath", "filename", "filenames", "imagefilename"),
        *("imgfilename", "image", "imagename", "imgname", "imagefile", "img", "file", "fname", "imageid"),
        *("imgid", "imageindex", "idcode", "id"),
    ),
    "label": (
        *("label", "labels", "labelname", "labelid", "class", "classes", "classname", "classid", "category"),
        *("categoryname", "categoryid", "target", "diagnosis", "dx", "choice", "species", "breed", "y"),
        *("findinglabels", "tags", "scientificname", "classtitle"),
    ),
    "split": SPLIT_TITLES,
}
# A record under one of these keys has a label as its name, as Pascal VOC's `object.name` is.
_LABELLED = {"label", "class", "category", "tag", "object", "annotation", "classification", "species"}


def header_key(name: object) -> str:
    return str(name).strip().casefold()


def usual_key(name: str) -> str:
    """Equal for `File Name`, `file_name` and `filename`."""
    return "".join(words(name))


def names_labels(title: str) -> bool:
    """Whether it is usual for labels, alone or as the last key of a nested record."""
    above, _, last = title.rpartition(".")
    if not above or "predict" in above:
        return usual_key(title) in USUAL_NAMES["label"]
    is_labelled = any(it in _LABELLED or it[:-1] in _LABELLED for it in words(above)[-1:])
    is_name = is_labelled and usual_key(last) in ("name", "displayname", "value")
    return (
        is_name
        or usual_key(title) in USUAL_NAMES["label"]
        or usual_key(last) in {*USUAL_NAMES["label"]} - {"y"}
    )


def match_columns(
    header: Sequence[str], chosen: Mapping[str, str], source: str, required: Sequence[str] = ("path", "label")
) -> dict[str, list[int]]:
    """The places of the columns that are chosen for a role, or named for it.

    Several, joined by commas, may make up the group, the subject, or a one-hot label.
    """
    keys = [header_key(name) for name in header]
    places: dict[str, list[int]] = {}
    for role in ROLES:
        if role == "subject" and role not in chosen:  # It may as well be a topic, which its cells tell.
            continue
        if (wanted := chosen.get(role, role)) == NONE and role == "split":
            continue
        is_single = header_key(wanted) in keys or role not in _COMPOUND
        for name in [wanted] if is_single else wanted.split(","):
            if keys.count(header_key(name)) > 1:
                raise UsageError(f"{source} has more than one column named '{name}'. Rename or remove one.")
            if header_key(name) in keys:
                places.setdefault(role, []).append(keys.index(header_key(name)))
            elif role in chosen:
                raise UsageError(f"{source}: {unknown('column', name, map(str, header))}")
            elif role in required:
                raise UsageError(
                    f"{source} has no '{role}' column; its columns are {', '.join(map(repr, header))}. "
                    f"Name the right one with --{role}-column."
                )
    return places


def usable_rows(
    cells: Mapping[str, Sequence[str]], where: Sequence[str]
) -> tuple[pd.DataFrame, list[Problem]]:
    """Trim the cells, and leave out rows with a gap. The table's index says which rows stayed.

    Args:
        cells: The text of each role's column.
        where: How to name each row to the user.
    """
    table = pd.DataFrame({role: text_column([cell.strip() for cell in cells[role]]) for role in cells})
    table = table[(table != "").any(axis=1)]
    table = table[[role for role in table if role in ("path", "label") or (table[role] != "").any()]]
    problems = []
    splits = pd.Series("", table.index)
    if "split" in table:
        splits = table["split"].map(name_splits(set(table["split"])))
    for role in table.columns.drop("subject", errors="ignore"):  # An image without one stands alone.
        is_gap = table[role] == ""
        if role == "group" and (splits == "validation").any():  # Often only validation has group labels.
            is_gap &= splits[table.index] != "train"
        message = f"left out: its {role} is empty. Fill it in, or delete the row."
        problems += [Problem("incomplete-row", where[row], message) for row in table.index[is_gap]]
        table = table[~is_gap]
    for role in {"domain", "group"} & set(table):
        names = set(table[role].unique())
        table = table.replace(
            {role: {name: as_whole(name) for name in names if as_whole(name) in names - {name}}}
        )
        first_spelling: dict[str, str] = {}
        for row, name in table[role].drop_duplicates().items():
            if (first := first_spelling.setdefault(spelling_key(name), name)) != name:
                message = (
                    f"the {role}s '{name}' and '{first}' differ only in spelling. Use one, or rename one."
                )
                problems.append(Problem(f"{role}-spelling", where[row], message, "error"))
    if "split" in table:
        splits = splits[table.index]
        for row, name in table["split"][splits.isna()].drop_duplicates().items():
            message = (
                f"the split '{name}' is not train, validation or test. Rename it, or add {min(NO_SPLIT)}."
            )
            problems.append(Problem("unknown-split", where[row], message, "error"))
        table = table.assign(split=splits)[splits.notna()]
    return table, problems


def has_role(header: Sequence[str], role: str, name: str) -> bool:
    """Whether the column or columns that are chosen for a role are there."""
    keys = set(map(header_key, header))
    return header_key(name) in keys or (role in _COMPOUND and set(map(header_key, name.split(","))) <= keys)


def overlooked_columns(columns: Mapping[str, Sequence[str]], roles: Collection[str]) -> Iterator[Problem]:
    """Point out the columns that look as if they had a role which the data lacks."""
    for name, cells in columns.items():
        values, flag = set(cells) - {""}, shlex.quote(name)
        if "domain" not in roles and is_domain_column(name) and 1 < len(values) < sum(map(bool, cells)):
            message = f"If the column '{name}' says where images come from, add --domain-column {flag}."
            yield Problem("domain-column", "", message, "note")
    for name in () if "split" in roles else find_splits(columns, "the data")[:1]:
        message = (
            f"The column '{name}' gives a split. Add --split-column {shlex.quote(name)}, or {min(NO_SPLIT)}."
        )
        yield Problem("split-column", "", message, "error")


def roles_in(table: pd.DataFrame) -> set[str]:
    """What it tells apart, besides images and classes."""
    return {role for role in ROLES[2:] if role in table and table[role].nunique() > 1}


def may_be_overlooked(name: str) -> bool:
    return is_subject_column(name) or is_domain_column(name) or may_hold_splits(name)


def is_spare(name: str) -> bool:
    """Whether a listing keeps the column's cells, in case they have a role."""
    return may_be_overlooked(name) or bool(subject_named_by(name))


def joined(cells: Iterable[str]) -> str:
    """Several columns' cells as one group name. It is empty if any of them is."""
    parts = [cell.strip() for cell in cells]
    return "/".join(parts) if all(parts) else ""


def as_text(value: object) -> str:
    """A typed cell as its user would write it: a whole number has no decimals, and a null is empty."""
    if isinstance(value, list):
        return str(value) if len(value) > 1 else "".join(map(as_text, value))
    if value is None or value != value:
        return ""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)
