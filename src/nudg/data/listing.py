"""What a source says it holds, before any image has been opened."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from nudg.base.errors import UsageError, unknown
from nudg.data.checks.problems import Problem
from nudg.data.form import IMAGES, Form
from nudg.data.images.decoding import Encoded
from nudg.data.spelling import some_of, spelling_key

MAX_IMAGES = 10_000_000
MAX_CLASSES = 100_000
SOLE_DOMAIN = "all"
# As the column of subjects or splits, it says that there is none.
NONE = "none"
SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}

Rows = NDArray[np.intp]


def _no_image(row: int) -> NoReturn:
    raise TypeError("These examples are not images.")


@dataclass
class Listing:
    """A source's examples.

    Attributes:
        name: What the data set is called in tables.
        table: A row an image, with the text columns `path` and `label`, and optionally `domain`, `group`,
            `split`, `subject`, and `position`: the place in ImageFolder's listing of the domain, or -1.
            `named_subject` is the subject without what columns that nobody named have added to it.
        fetch: Gives the image of a row of the table.
        stamp: Gives text that changes whenever that image does, without reading it.
        listed: The length of ImageFolder's listing of each domain, hidden files included.
        generated: Whether nudg made the images, so that likeness between them is no fault.
        reading: How the source was read, in words that follow "Read".
        otherwise: How to ask for another reading that would fit as well.
        layout: The levels of folders, if they give the classes. It is a guess if there is an `otherwise`.
        examples: If they are no images: an array or a Dataset, in place of `fetch` and `stamp`. The table
            then gives each one's `place` in it and its `digest`, and may give a `cluster` of copies,
            or the digest of each one's `original`, before it was augmented.
        version: Changes with the examples, if their digests need not.
        class_order: The order of the classes, if not that of the alphabet.
        class_names: What a list such as `classes.txt` has made of each label that was a number.
        class_vectors: The features of the classes' names, if `nudg embed` had an image-text backbone.
        has_typed_labels: Whether they are the cells of a user's table, which may hold several classes each.
        spare_columns: The cells of those whose names suggest a role, for each row as it was read.
        subject_columns: Those of them that the subjects were taken from.
        root: What the paths start from, if the images are files.
    """

    name: str
    table: pd.DataFrame
    fetch: Callable[[int], Encoded] = _no_image
    stamp: Callable[[int], str] = _no_image
    problems: list[Problem] = field(default_factory=list)
    listed: dict[str, int] = field(default_factory=dict)
    generated: bool = False
    from_hub: bool = False
    reading: str = "as built in"
    otherwise: str = ""
    layout: tuple[str, ...] = ()
    form: Form = IMAGES
    examples: Any = None
    version: str = ""
    class_order: Sequence[str] = ()
    class_names: dict[str, str] = field(default_factory=dict)
    class_vectors: dict[str, NDArray[np.float32]] = field(default_factory=dict)
    has_typed_labels: bool = False
    spare_columns: dict[str, list[str]] = field(default_factory=dict)
    subject_columns: Sequence[str] = ()
    root: Path | None = None

    def __post_init__(self) -> None:
        refuse_too_many(len(self.table))
        table = self.table.reset_index(drop=True)
        for column, absent in (("domain", SOLE_DOMAIN), ("group", ""), ("split", ""), ("subject", "")):
            if column not in table:
                table[column] = text_column([absent] * len(table))
        if "named_subject" not in table:
            table["named_subject"] = table["subject"]
        if "position" not in table:
            table["position"] = table.groupby("domain").cumcount()
            self.listed = table["domain"].value_counts().to_dict()
        if table["label"].nunique() > MAX_CLASSES:
            raise UsageError(
                f"{self.name} has {table['label'].nunique():,} classes, and the limit is {MAX_CLASSES:,}. "
                "Check that the labels are classes, not identifiers."
            )
        self.table = table

    def describe(self) -> str:
        """One line, with enough names in it to make a wrong reading plain."""
        said = []
        for column, plural in (("domain", "domains"), ("label", "classes"), ("split", "splits")):
            names = set(self.table[column].unique()) - {""}
            if len(names) > (column == "domain"):
                said.append(f"{plural} {some_of(names, 4)}")
        if subjects := set(self.table["subject"].unique()) - {""}:
            source = f" (from {some_of(self.subject_columns)})" if self.subject_columns else ""
            said.append(f"subjects {some_of(subjects, 2)}{source}")
        return f"Read {self.reading}{': ' if said else ''}{'; '.join(said)}. {self.otherwise}".rstrip()

    def without_labels(self, names: Sequence[str]) -> "Listing":
        """Each name matches a label in any of its spellings."""
        labels = {label: spelling_key(label) for label in sorted(self.table["label"].unique())}
        for name in names:
            if spelling_key(name) not in labels.values():
                raise UsageError(f"--exclude-label: {unknown('label', name, labels)}")
        keys = set(map(spelling_key, names))
        dropped = self.table["label"].isin([label for label, key in labels.items() if key in keys])
        message = f"Left out, as asked: the {dropped.sum():,} {self.form.noun}s labelled {some_of(names)}."
        return replace(self, problems=[*self.problems, Problem("excluded", "", message, "note")]).only(
            ~dropped
        )

    def only(self, is_kept: pd.Series) -> "Listing":
        kept = np.flatnonzero(is_kept).tolist()
        fetch, stamp = (lambda row: self.fetch(kept[row])), (lambda row: self.stamp(kept[row]))
        return replace(self, table=self.table.iloc[kept], fetch=fetch, stamp=stamp)


def text_column(values: Sequence[str]) -> pd.Series:
    """Python strings rather than Arrow's, which cannot hold a file name that is not valid UTF-8."""
    return pd.Series(values, dtype=object)


def numeric_order(labels: Iterable[str]) -> list[str]:
    """Labels that are all whole numbers, by value, so that label 10 is the logit after 9. Otherwise none."""
    names = set(labels)
    return sorted(sorted(names), key=int) if all(re.fullmatch(r"-?\d{1,18}", name) for name in names) else []


def refuse_too_many(images: int) -> None:
    if images > MAX_IMAGES:
        raise UsageError(f"The data has more than {MAX_IMAGES:,} images, which is the limit. Use a part.")


def file_listing(
    name: str, table: pd.DataFrame, root: Path, problems: list[Problem], reading: str
) -> Listing:
    """The listing of images that are files, at paths relative to `root`."""
    paths = table["path"].tolist()
    folder = str(root.resolve())

    def stamp(row: int) -> str:
        path = f"{folder}/{paths[row]}" if not os.path.isabs(paths[row]) else paths[row]  # noqa: PTH117
        status = os.stat(path)  # noqa: PTH116 - pathlib would triple the time of a second start.
        return f"{path} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"

    return Listing(
        name, table, lambda row: Path(folder, paths[row]), stamp, problems, reading=reading, root=Path(folder)
    )
