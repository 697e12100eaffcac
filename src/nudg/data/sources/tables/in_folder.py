"""The tables that lie in a data folder: which name its images, and what they say together."""

import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import pandas as pd

from nudg.base.errors import UsageError, unknown
from nudg.data.checks.problems import Problem, question
from nudg.data.sources.folders.walk import Parts, stem
from nudg.data.sources.tables.columns import (
    has_role,
    joined,
    match_columns,
    may_be_overlooked,
    overlooked_columns,
)
from nudg.data.sources.tables.formats import read_sheet
from nudg.data.sources.tables.label_columns import NoLabelsError
from nudg.data.sources.tables.locating import ImageIndex
from nudg.data.sources.tables.manifest import (
    Labelled,
    Located,
    UnmatchedError,
    label,
    locate,
    subject_columns,
    with_folders_splits,
)
from nudg.data.sources.vocabulary import are_parts, is_filler, name_splits, split_of
from nudg.data.spelling import some_of

_PREDICTIONS = ["path", "label", "confidence", "error"]


class Tables:
    """
    Attributes:
        names: The path of each table from the root.
        located: Those that name images in the index.
        labelled: Those of them that give labels.
        questions: Why each of the others that names images cannot be read without more being said.
        roles: Those whose chosen columns the combined tables have.
    """

    def __init__(
        self, root: Path, names: Sequence[Parts], columns: Mapping[str, str], index: ImageIndex
    ) -> None:
        self.root, self.index = root, index
        self.names = ["/".join(parts) for parts in names]
        self.located: list[Located] = []
        self.labelled: list[Labelled] = []
        self.questions: list[UsageError] = []
        self.roles: set[str] = set()
        self.is_used = False
        self._unused: dict[str, Problem] = {}
        self._lenders: set[str] = set()
        for parts in names:
            self._read(parts, columns)

    def name(self, located: Located) -> str:
        return located.sheet.path.relative_to(self.root).as_posix()

    def use(self, located: Located) -> str:
        self.is_used = True
        self._unused.pop(self.name(located), None)
        return self.name(located)

    def dismiss(self, located: Located, why: str, severity: Literal["warning", "note"] = "warning") -> None:
        self._note(self.name(located), why, severity)

    def unused(self) -> list[Problem]:
        """Tables that are passed over for one reason, as when each class has its own, are reported once."""
        alike: dict[str, list[Problem]] = {}
        for problem in (it for name, it in self._unused.items() if name not in self._lenders):
            alike.setdefault(problem.message if problem.severity == "note" else problem.path, []).append(
                problem
            )
        return [
            replace(first, path=some_of([first.path, *(other.path for other in others)], 3))
            if others
            else first
            for first, *others in alike.values()
        ]

    def lend(self, role: str, name: str) -> dict[str, str]:
        """Each image's cell in a column that the source of the labels lacks."""
        lenders = [located for located in self.located if has_role(located.sheet.header, role, name)]
        if not lenders:
            names = {column.strip() for located in self.located for column in located.sheet.header}
            raise UsageError(f"No table has the {role}. {unknown('column', name, sorted(names))}")
        cells: dict[str, str] = {}
        for located in lenders:
            places = match_columns(located.sheet.header, {role: name}, self.use(located), ())[role]
            rows = zip(located.paths, located.sheet.rows.values(), strict=True)
            cells |= {path: joined(row[place] for place in places) for path, row in rows}
        return cells

    def lend_subjects(self, paths: pd.Series) -> dict[str, list[str]]:
        """A table that has no labels but may have subjects is no longer reported as unused."""
        sure = [found.located for found in self.labelled if found.labels.is_sure]
        for located in self.located:
            if located not in sure and not located.sheet.usual_labels and subject_columns([located], paths):
                self._lenders.add(self.name(located))
        return subject_columns(self.located, paths)

    def overlooked(self, roles: Collection[str]) -> list[Problem]:
        """Columns that look as if they should have a role, in the tables that gave no labels."""
        columns = {
            name.strip(): located.sheet.column(place)
            for located in self.located
            for place, name in enumerate(located.sheet.header)
            if self.name(located) in self._unused and may_be_overlooked(name)
        }
        return list(overlooked_columns(columns, roles))

    def combine(self) -> tuple[pd.DataFrame, str, list[Problem]]:
        """The rows of all the tables that give labels, how they were read, and what is wrong in them."""
        sure = [found for found in self.labelled if found.labels.is_sure]
        if self.questions and not sure:
            raise self.questions[0]
        if not self.labelled:
            reasons = [str(problem) for problem in self.unused()] or ["Give the manifest file as the data."]
            raise UsageError("\n".join([f"No table in {self.root} gives labels to its images.", *reasons]))
        chosen = self._without_repeats(sure or self.labelled)
        names = [self.use(found.located) for found in chosen]
        tables = [found.table for found in chosen]
        self.roles = {role for found in chosen for role in found.chosen}
        for role, values in (("split", _splits(names)), ("domain", _domains(names))):
            if values:
                pairs = zip(tables, values, strict=True)
                tables = [table if role in table else table.assign(**{role: value}) for table, value in pairs]
        for role in ("domain", "split"):
            lacking = [name for name, table in zip(names, tables, strict=True) if role not in table]
            if 0 < len(lacking) < len(names):
                raise self._which(f"{lacking[0]} has no {role} column, though another table has.", chosen)
        table = with_folders_splits(pd.concat(tables, ignore_index=True).fillna("").astype(object))
        # Each table points out the same columns.
        problems = list(dict.fromkeys(problem for found in chosen for problem in found.problems))
        return table, f"through {some_of(names, 3)} {chosen[0].describe()}", problems

    def _read(self, parts: Parts, columns: Mapping[str, str]) -> None:
        name, path = "/".join(parts), self.root.joinpath(*parts)
        try:
            sheet = read_sheet(path, columns)
        except (UsageError, OSError) as error:
            self._note(name, str(error))
            return
        if sheet.header[:4] == _PREDICTIONS:
            self._note(name, "it holds predictions.", "note")
            return
        try:
            located = locate(sheet, columns, self.index, parts[:-1] if self.index.root == self.root else ())
            self.located.append(located)
            own = {
                role: column
                for role, column in columns.items()
                if role in ("path", "label") or has_role(sheet.header, role, column)
            }
            found = label(located, own)
        except UnmatchedError as error:
            self._note(name, str(error))
        except NoLabelsError:
            self._note(name, "it lists images without labels.", "note")
        except UsageError as error:
            self.questions.append(error)
            self._note(name, str(error))
        else:
            # A competition's test table often has a label column that is empty, or the same on every row.
            if found.table["label"].nunique() <= (split_of(path.stem) == "test"):
                self._note(name, "its labels are empty or all the same.")
                return
            self.labelled.append(found)
            why = f"it has labels for {len(located.found or ()):,} images. To use them, give it as the data."
            if found.labels.is_sure:
                self._note(name, why)
            else:
                column = shlex.quote(sheet.header[found.labels.places[0]].strip())
                self._note(name, f"if it holds the labels, add --label-column {column}.")

    def _note(self, name: str, why: str, severity: Literal["warning", "note"] = "warning") -> None:
        self._unused[name] = Problem("unused-table", name, f"not used: {why}", severity)

    def _without_repeats(self, tables: list[Labelled]) -> list[Labelled]:
        """Tables for different images add up. Those for the same images must agree, and then one serves."""
        are_split = bool(
            _splits([self.name(it.located) for it in tables if _split_name(self.name(it.located))])
        )

        def preference(found: Labelled) -> tuple[bool, int, int]:
            is_a_split = are_split and bool(_split_name(self.name(found.located)))
            return not is_a_split, -len(found.table), -len(found.table.columns)

        chosen: list[Labelled] = []
        labels: dict[str, str] = {}
        for found in sorted(tables, key=preference):
            own = dict(zip(found.table["path"], found.table["label"], strict=True))
            shared = own.keys() & labels.keys()
            if 2 * len(shared) <= len(own):
                chosen.append(found)
                labels |= own
            elif len(shared) == len(own) and all(own[path] == labels[path] for path in shared):
                self.dismiss(found.located, "another table has the same labels.", "note")
            else:
                raise self._which("Several tables label the same images, and they differ.", tables)
        return [found for found in tables if found in chosen]

    def _which(self, cause: str, tables: Sequence[Labelled]) -> UsageError:
        options = {
            shlex.quote(str(found.located.sheet.path)): f"classes {some_of(set(found.table['label']), 3)}"
            for found in tables
        }
        return question(f"{cause} Give one as the data:", options)


def _levels(name: str) -> Iterator[str]:
    """A table's own name, then its folders' from the nearest."""
    *folders, file = name.split("/")
    return reversed([*folders, stem(file)])


def _split_name(name: str) -> str:
    return next(filter(split_of, _levels(name)), "")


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
