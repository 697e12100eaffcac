"""Which columns tell a patient, a video or the like, of which several examples show one."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from nudg.data.checks.isolation import first_of_group, merged, only
from nudg.data.checks.problems import Problem
from nudg.data.listing import NONE, Listing, Rows, text_column
from nudg.data.sources.vocabulary import PERSONS, is_bare, subject_named_by
from nudg.data.spelling import some_of

NO_SUBJECTS = NONE
_MISSING = re.compile(
    r"[\W_]*(n[./ ]?[ad]|nan|nat|none|null|nil|unk|unknown|missing|undefined|unspecified|tbd|anon|anonymous"
    r"|(not?|un)[ _-]?(available|applicable|assigned|known|recorded|id|data))?[\W_]*"
)
# Fewer values than this are more likely kinds, as in a column `scan` of CT and MRI.
_FEWEST = 5


def with_subjects(listing: Listing) -> Listing:
    """Add to the subjects that were named those of every spare column that evidently holds some."""
    table = listing.table
    spare = {title: cells for title, cells in listing.spare_columns.items() if subject_named_by(title)}
    if not spare and (table["subject"] == "").all():
        return listing
    names = _identities(table["named_subject"])
    columns = {title: _identities(text_column(cells)) for title, cells in spare.items()}
    columns = {title: cells for title, cells in columns.items() if _holds_subjects(title, cells, table)}
    groups = _groups(names)
    used: list[str] = []
    for title in sorted(
        columns, key=lambda it: (subject_named_by(it) not in PERSONS, -columns[it].nunique())
    ):
        cells = columns[title]
        joined, is_shared = merged(groups, _groups(cells)), ((names != "") & (cells != "")).to_numpy()
        before, own, after = (len(np.unique(it[is_shared])) for it in (groups, _groups(cells), joined))
        # Scans that are numbered from 1 for each patient, or a few trials, would join strangers.
        if after < before and (after <= min(before, own) / 2 or (after < _FEWEST <= before and used)):
            continue
        groups, used = joined, [*used, title]
        names = names.where(names != "", cells.where(cells == "", f"{title} " + cells) if used[1:] else cells)
    # A subject goes by the first name that any of its examples has.
    order = np.argsort((names == "").to_numpy(), kind="stable")
    subjects = names.to_numpy()[order[first_of_group(groups[order])]][np.argsort(order)]
    problems = listing.problems
    if used:
        message = (
            f"No split divides any of the {len(set(subjects) - {''}):,} subjects that are read from "
            f"{some_of(used)}. If those are no subjects, add --subject-column {NO_SUBJECTS}."
        )
        problems = [*problems, Problem("subject-column", "", message, "note")]
    return replace(
        listing, table=table.assign(subject=text_column(subjects)), subject_columns=used, problems=problems
    )


def without_subjects(listing: Listing) -> Listing:
    had_some = (with_subjects(listing).table["subject"] != "").any()
    return replace(
        listing,
        table=listing.table.drop(columns=["subject", "named_subject"]),
        problems=[problem for problem in listing.problems if problem.kind != "subject-column"],
        # Subjects that nobody named are not in the fingerprint, so their absence has to be.
        version=f"{listing.version} without subjects" if had_some else listing.version,
    )


def _identities(cells: pd.Series) -> pd.Series:
    """Each subject in one spelling, and every marker of a missing value empty."""
    counts = cells.value_counts(sort=False)
    keys = {cell: cell.strip().casefold().removesuffix(".0") for cell in counts.index}
    keys = {cell: key for cell, key in keys.items() if not _MISSING.fullmatch(key)}
    wordy = {cell for cell, key in keys.items() if not any(map(str.isdigit, key))}
    negative = {cell for cell, key in keys.items() if re.fullmatch(r"-\d+", key)}
    # Among numbers, a word in any language is a marker. So is a -1, and a 0 or 999 that is far the commonest.
    markers = wordy if len(wordy) <= min(2, len(keys) / _FEWEST) else set()
    markers |= negative if len(negative) <= 2 else set()
    fillers = {cell for cell, key in keys.items() if re.fullmatch(r"0+|99+", key)}
    most = counts[[cell for cell in keys if cell not in fillers | markers]].max()
    markers |= {cell for cell in fillers if counts[cell] > 3 * most}
    firsts: dict[str, str] = {}
    names = {cell: firsts.setdefault(key, cell.strip()) for cell, key in keys.items() if cell not in markers}
    return text_column([names.get(cell, "") for cell in cells])


def _holds_subjects(title: str, cells: pd.Series, table: pd.DataFrame) -> bool:
    """Whether it repeats, and is neither a topic nor what another column says already."""
    rows, thing = table.assign(cell=cells)[cells != ""], subject_named_by(title)
    count = rows["cell"].nunique()
    if not 1 < count < len(rows) or (count < _FEWEST and is_bare(title) and thing != "patient"):
        return False

    def follows(role: str) -> bool:
        return len(rows[[role, "cell"]].drop_duplicates()) == rows[role].nunique()

    if any(follows(role) and rows[role].nunique() == count for role in ("domain", "group")):
        return False
    # A person or a product may be the very class to learn, but a patient with a diagnosis is not.
    return not follows("label") or (thing == "patient" and not rows["cell"].equals(rows["label"]))


def _groups(names: pd.Series) -> Rows:
    return only(pd.factorize(names)[0], (names != "").to_numpy())
