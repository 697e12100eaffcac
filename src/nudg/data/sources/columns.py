"""The columns of a manifest or a hub data set, and the rows in them that cannot be used."""

from collections.abc import Iterable, Mapping, Sequence

import pandas as pd

from nudg.base.errors import UsageError, unknown
from nudg.data.checks.problems import Problem
from nudg.data.listing import SPLIT_NAMES, text_column
from nudg.data.spelling import spelling_key

ROLES = ("path", "label", "domain", "group", "split")


def header_key(name: object) -> str:
    return str(name).strip().casefold()


def match_columns(header: Sequence[str], chosen: Mapping[str, str], source: str) -> dict[str, list[int]]:
    """The places of the columns in each role. Several, joined by commas, may make up the group."""
    keys = [header_key(name) for name in header]
    places: dict[str, list[int]] = {}
    for role in ROLES:
        wanted = chosen.get(role, role)
        for name in [wanted] if header_key(wanted) in keys or role != "group" else wanted.split(","):
            if keys.count(header_key(name)) > 1:
                raise UsageError(f"{source} has more than one column named '{name}'. Rename or remove one.")
            if header_key(name) in keys:
                places.setdefault(role, []).append(keys.index(header_key(name)))
            elif role in chosen:
                raise UsageError(f"{source}: {unknown('column', name, map(str, header))}")
            elif role in ("path", "label"):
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
    splits = table["split"].str.lower().map(SPLIT_NAMES) if "split" in table else pd.Series("", table.index)
    for role in table:
        is_gap = table[role] == ""
        if role == "group" and (splits == "validation").any():  # Often only validation has group labels.
            is_gap &= splits[table.index] != "train"
        message = f"left out: its {role} is empty. Fill it in, or delete the row."
        problems += [Problem("incomplete-row", where[row], message) for row in table.index[is_gap]]
        table = table[~is_gap]
    for role in {"domain", "group"} & set(table):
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
            message = f"the split '{name}' is not one of train, validation and test. Rename it."
            problems.append(Problem("unknown-split", where[row], message, "error"))
        table = table.assign(split=splits)[splits.notna()]
    return table, problems


def joined(cells: Iterable[str]) -> str:
    """Several columns' cells as one group name. It is empty if any of them is."""
    parts = [cell.strip() for cell in cells]
    return "/".join(parts) if all(parts) else ""


def as_text(value: object) -> str:
    """A typed cell as its user would write it: a whole number has no decimals, and a null is empty."""
    if value is None or value != value:
        return ""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)
