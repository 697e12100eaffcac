"""The tables that lie in a data folder: which name its images, and what they say together."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import pandas as pd

from nudg.base.errors import UsageError
from nudg.data.checks.problems import Problem, question
from nudg.data.sources.folders.walk import Parts, stem
from nudg.data.sources.tables.columns import has_role
from nudg.data.sources.tables.formats import read_sheet
from nudg.data.sources.tables.label_columns import NoLabelsError
from nudg.data.sources.tables.locating import ImageIndex
from nudg.data.sources.tables.manifest import (
    Labelled,
    Located,
    UnmatchedError,
    label,
    locate,
    with_folders_splits,
)
from nudg.data.sources.vocabulary import are_parts, is_filler, name_splits, split_of
from nudg.data.spelling import some_of

_PREDICTIONS = ["path", "label", "confidence", "error"]


class Tables:
    """
    Attributes:
        located: Those that name images in the index.
        labelled: Those of them that give labels, which in the `sure` ones are evidently labels.
        questions: Why each of the others that names images cannot be read without more being said.
        combined: Those that the listing's labels come from.
        unused: Why each table was passed over.
    """

    def __init__(
        self, root: Path, names: Sequence[Parts], columns: Mapping[str, str], index: ImageIndex
    ) -> None:
        self.root, self.index = root, index
        self.located: list[Located] = []
        self.labelled: list[Labelled] = []
        self.questions: list[UsageError] = []
        self.combined: list[Labelled] = []
        self.unused: dict[Path, Problem] = {}
        for parts in names:
            path = root.joinpath(*parts)
            try:
                self._read(path, parts[:-1] if index.root == root else (), columns)
            except (UsageError, OSError) as error:
                self.dismiss(path, str(error))
        self.sure = [found for found in self.labelled if found.labels.is_sure]

    def name(self, located: Located) -> str:
        return located.sheet.path.relative_to(self.root).as_posix()

    def use(self, located: Located) -> str:
        self.unused.pop(located.sheet.path, None)
        return self.name(located)

    def dismiss(self, path: Path, why: str, severity: Literal["warning", "note"] = "warning") -> None:
        name = path.relative_to(self.root).as_posix()
        self.unused[path] = Problem("unused-table", name, f"not used: {why}", severity)

    def combine(self) -> tuple[pd.DataFrame, str, list[Problem]]:
        """The rows of all the tables that give labels, how they were read, and what is wrong in them."""
        if self.questions and not self.sure:
            raise self.questions[0]
        if not self.labelled:
            reasons = [*map(str, self.unused.values())] or ["Give the manifest file as the data."]
            raise UsageError("\n".join([f"No table in {self.root} gives labels to its images.", *reasons]))
        chosen = self.combined = self._without_repeats(self.sure or self.labelled)
        names, tables = list(map(self.use, chosen)), [found.table for found in chosen]
        for role, values in (("split", _splits(names)), ("domain", _domains(names))):
            lacking = [name for name, table in zip(names, tables, strict=True) if role not in table]
            if values:
                pairs = zip(tables, values, strict=True)
                tables = [table if role in table else table.assign(**{role: value}) for table, value in pairs]
            elif 0 < len(lacking) < len(names):
                raise _which(f"{lacking[0]} has no {role} column, though another table has.", chosen)
        table = with_folders_splits(pd.concat(tables, ignore_index=True).fillna("").astype(object))
        problems = [problem for found in chosen for problem in found.problems]
        return table, f"through {some_of(names, 3)} {chosen[0].describe()}", problems

    def _read(self, path: Path, home: Parts, columns: Mapping[str, str]) -> None:
        sheet = read_sheet(path, columns)
        if sheet.header[:4] == _PREDICTIONS:
            return self.dismiss(path, "it holds predictions.", "note")
        own = {role: name for role, name in columns.items() if has_role(sheet.header, role, name)}
        own |= {role: name for role, name in columns.items() if role == "label"}
        try:
            self.located.append(locate(sheet, columns, self.index, home))
            found = self.located[-1] = label(self.located[-1], own)
        except NoLabelsError:
            return self.dismiss(path, "it lists images without labels.", "note")
        except UsageError as error:
            if not isinstance(error, UnmatchedError):
                self.questions.append(error)
            raise
        # A competition's test table often has a label column that is empty, or the same on every row.
        if found.table["label"].nunique() <= (split_of(path.stem) == "test"):
            return self.dismiss(path, "its labels are empty or all the same.")
        self.labelled.append(found)
        flag = f"--label-column {shlex.quote(found.sheet.header[found.labels.places[0]])}"
        how = "give it as the data" if found.labels.is_sure else f"add {flag}"
        return self.dismiss(path, f"if it holds the labels of its {len(found.table):,} images, {how}.")

    def _without_repeats(self, tables: list[Labelled]) -> list[Labelled]:
        """Tables for different images add up. Those for the same images must agree, and then one serves."""
        are_split = bool(_splits(list(filter(_split_name, map(self.name, tables)))))

        def preference(found: Labelled) -> tuple[bool, int, int]:
            is_a_split = are_split and _split_name(self.name(found))
            return not is_a_split, -len(found.table), -len(found.table.columns)

        chosen: list[Labelled] = []
        labels: dict[str, str] = {}
        for found in sorted(tables, key=preference):
            own = dict(zip(found.table["path"], found.table["label"], strict=True))
            if 2 * len(own.keys() & labels.keys()) <= len(own):
                chosen.append(found)
                labels |= own
            elif own.items() <= labels.items():
                self.dismiss(found.sheet.path, "another table has the same labels.", "note")
            else:
                raise _which("Several tables label the same images, and they differ.", tables)
        return [found for found in tables if found in chosen]


def _which(cause: str, tables: Sequence[Labelled]) -> UsageError:
    classes = {str(found.sheet.path): some_of(set(found.table["label"]), 3) for found in tables}
    options = {shlex.quote(path): f"classes {names}" for path, names in classes.items()}
    return question(f"{cause} Give one as the data:", options)


def _split_name(name: str) -> str:
    """A table's own name if that mentions a split, or else that of its nearest folder which does."""
    return next(filter(split_of, reversed(stem(name).split("/"))), "")


def _splits(names: Sequence[str]) -> list[str] | None:
    """Each table's split, if their names give different ones. One that is named for none is for training."""
    named = list(map(_split_name, names))
    splits = name_splits(named)
    found = [splits.get(name, "train") for name in named]
    return found if len(set(found)) > 1 else None


def _domains(names: Sequence[str]) -> list[str] | None:
    """Each table's domain, if they are in different folders that are neither splits nor numbered parts."""
    folders = [[at for at in name.split("/")[:-1] if not (split_of(at) or is_filler(at))] for name in names]
    differing = next((level for level in zip(*folders, strict=False) if len(set(level)) > 1), None)
    return list(differing) if differing and not are_parts(set(differing)) else None
