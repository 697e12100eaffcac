"""What a person meant by a label's cell: a number, no label at all, or one vote of several."""

import json
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

import pandas as pd

from nudg.data.checks.problems import Problem
from nudg.data.sources.tables.columns import as_text
from nudg.data.sources.tables.exports import BRANCH, chosen_in
from nudg.data.spelling import as_whole, some_of

# What programs write for a missing value. Other letter cases may be classes, as `Na` is among elements.
_MISSING = re.compile(r"nan|NaN|NAN|NaT|null|NULL|N/A|n/a|n\.a\.|<NA>|\\N|#N/A|#[A-Z/0]+[!?]")
# Among words these may be classes, as of characters or of continents.
_DOUBTFUL = re.compile(r"NA|-|\?+|undefined")
_MISSING_AMONG_NUMBERS = re.compile(rf"{_DOUBTFUL.pattern}|na|None|missing|-?inf|[-–—.]+")
_NUMBER = re.compile(r"-?\d+([.,]\d+)?")
_CODE = re.compile(r"[A-Z0-9]{1,4}")


def as_meant(cells: Sequence[str]) -> list[str]:
    """Each label in one form, and every marker of a missing one empty."""
    meant = {cell: _unwrapped(cell) for cell in set(cells)}
    labels = set(meant.values()) - {""}
    missing = set(filter(_MISSING.fullmatch, labels))
    doubtful = set(filter(_MISSING_AMONG_NUMBERS.fullmatch, labels))
    if all(map(_NUMBER.fullmatch, labels - missing - doubtful)):
        missing |= doubtful
    if len(labels - missing) == 1 and labels & {"n/a", "N/A"}:  # It is the other of two answers.
        missing = set()
    forms = dict.fromkeys(missing, "")
    if any(map(str.isdecimal, labels)):
        forms |= {label: as_whole(label) for label in labels - missing}
    leaves = {label: label.rpartition(BRANCH)[2] for label in labels if BRANCH in label and label[0] != "["}
    if len(set(leaves.values()) - labels) == len(leaves):
        forms |= leaves
    return [forms.get(meant[cell], meant[cell]) for cell in cells]


def _unwrapped(cell: str) -> str:
    """`cat` of `["cat"]`, and Label Studio's choices."""
    if cell.startswith(("[", "{")):
        with suppress(ValueError, TypeError):
            value = json.loads(cell)
            items = value if isinstance(value, list) else [value]
            found = [it for item in items for it in (chosen_in(item) if isinstance(item, dict) else [item])]
            return as_text(found) if found or not value else cell
    return cell


def doubtful_markers(labels: Iterable[str], *, is_confirmed: bool) -> Iterator[Problem]:
    """`NA` or `?` among words, or -1 among classes numbered from 0, may be a class or the lack of one."""
    names = set(labels)
    doubtful = set(filter(_DOUBTFUL.fullmatch, names))
    if any("+" in name for name in names):
        doubtful -= {"-"}
    is_confirmed |= bool(doubtful) and all(map(_CODE.fullmatch, names))  # As in EU, NA and SA.
    codes = names & {"-1", "-9", "-99", "-999", "-9999"}
    if len(codes) == 1 and {"0", "1"} <= names and names != {"-1", "0", "1"}:
        doubtful |= codes if all(map(str.isdecimal, names - codes)) else set()
    for name in sorted(doubtful):
        message = f"If '{name}' marks a missing label, add --exclude-label={shlex.quote(name)}."
        if not is_confirmed:
            message += " If it is a class, confirm the labels' column with --label-column."
        yield Problem("missing-label", "", message, "warning" if is_confirmed else "error")


def majority(votes: Iterable[str]) -> str:
    """The label that has more votes than any other. It is empty after a tie."""
    (label, most), (_, second), *_ = [*Counter(filter(None, votes)).most_common(2), ("", 0), ("", 0)]
    return label if most > second else ""


def count_votes(
    table: pd.DataFrame, annotators: Sequence[str], name: str
) -> tuple[pd.DataFrame, list[Problem]]:
    """One row for each image, where a table has one for each annotator. `table` is indexed as they are."""
    votes = table.assign(annotator=[annotators[row] for row in table.index])
    votes = votes.drop_duplicates(["path", "annotator", "label"])
    if votes.duplicated(["path", "annotator"]).sum() > 0.2 * len(votes):  # One person gave several labels.
        return table, []
    ballots: dict[str, list[str]] = {}
    for path, label in zip(votes["path"], votes["label"], strict=True):
        ballots.setdefault(path, []).append(label)
    table = table.drop_duplicates("path")
    table = table.assign(label=[majority(ballots[path]) for path in table["path"]]).astype(object)
    problems = []
    if disputed := sum(len(set(labels)) > 1 for labels in ballots.values()):
        message = f"the annotators disagree on {disputed:,} images, and the majority of their votes decides."
        problems.append(Problem("votes", name, message, "note"))
    if ties := table["path"][table["label"] == ""].tolist():
        message = f"left out: the annotators' votes are tied on {len(ties):,} images: {some_of(ties, 3)}."
        problems.append(Problem("votes", name, message))
    return table[table["label"] != ""], problems
