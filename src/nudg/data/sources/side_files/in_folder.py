"""The tables that lie in a data folder: which name its images, and what they say together."""

import random
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import pandas as pd

from nudg.base.errors import UsageError
from nudg.data.checks.problems import Problem, question
from nudg.data.listing import NONE, Listing, file_listing
from nudg.data.sources.folders.walk import Parts
from nudg.data.sources.side_files.class_lists import read_class_list
from nudg.data.sources.side_files.evidence import has_own_labels, rival_columns
from nudg.data.sources.side_files.joins import join
from nudg.data.sources.side_files.sidecars import read_sidecars
from nudg.data.sources.side_files.sifting import SideFiles
from nudg.data.sources.side_files.split_lists import split_name
from nudg.data.sources.tables.columns import has_role, is_spare
from nudg.data.sources.tables.documents import DOCUMENTS
from nudg.data.sources.tables.formats import read_sheet
from nudg.data.sources.tables.label_columns import NoLabelsError
from nudg.data.sources.tables.locating import ImageIndex
from nudg.data.sources.tables.manifest import Labelled, Located, UnmatchedError, label, locate
from nudg.data.sources.tables.sheets import Sheet
from nudg.data.sources.vocabulary import are_parts, is_filler, is_of_labels, name_splits, split_of
from nudg.data.spelling import some_of, spelling_key

_PREDICTIONS = ["path", "label", "confidence", "error"]
_SAMPLE = 200


class Tables:
    """
    Attributes:
        located: Those that name images in the index, with what other tables add to them by an id.
        labelled: Those of them that give labels, which in the `sure` ones are evidently labels.
        questions: Why each of the others that names images cannot be read without more being said.
        combined: Those that the listing's labels come from.
        unread: The files that could not be read, or matched with the images.
        faults: What is wrong with single sidecars.
        unused: Why each table was passed over.
    """

    def __init__(
        self,
        root: Path,
        side: SideFiles,
        columns: Mapping[str, str],
        index: ImageIndex,
        classes: Mapping[str, str],
    ) -> None:
        """`classes` are those that folders give the images, if they give any."""
        self.root, self.index, self._columns = root, index, columns
        self.labelled: list[Labelled] = []
        self.questions: list[UsageError] = []
        self.combined: list[Labelled] = []
        self.unused: dict[Path, Problem] = {}
        self.unread = [*side.others]
        self.faults: list[Problem] = []
        located = self._locate(side.tables)
        located += _by_list(located)
        located += filter(None, (self._gather(files, classes) for files in side.sidecars.values()))
        self.located = list(map(self._label, located))
        self.sure = [found for found in self.labelled if found.labels.is_sure]

    def name(self, located: Located) -> str:
        return located.sheet.path.relative_to(self.root).as_posix()

    def use(self, located: Located) -> str:
        self.unused.pop(located.sheet.path, None)
        return self.name(located)

    def dismiss(self, path: Path, why: str, severity: Literal["warning", "note"] = "warning") -> None:
        name = path.relative_to(self.root).as_posix()
        self.unused[path] = Problem("unused-table", name, f"not used: {why}", severity)

    def listing(self) -> Listing:
        """The rows of all the tables that give labels."""
        if self.questions and not self.sure:
            raise self.questions[0]
        if not self.labelled:
            reasons = [*map(str, self.unused.values())] or ["Give the manifest file as the data."]
            raise UsageError("\n".join([f"No table in {self.root} gives labels to its images.", *reasons]))
        # Pascal VOC has a list of 1 and -1 for each class, beside the labels themselves.
        whole = [
            it for it in self.sure if it.sheet.header_row is not None or "-1" not in set(it.table["label"])
        ]
        chosen = self.combined = self._without_repeats(whole or self.sure or self.labelled)
        if self.sure and "label" not in self._columns:
            # A column named `label` may be a model's answers, beside the truth under a name of its own.
            for rival in (
                it for it in self.labelled if it not in self.sure and has_own_labels(it, self._columns)
            ):
                self._refuse_disagreement(rival, chosen)
        names, tables = list(map(self.use, chosen)), [found.table for found in chosen]
        for role, values in (
            ("split", None if self._columns.get("split") == NONE else _splits(names)),
            ("domain", _domains(names)),
        ):
            lacking = [name for name, table in zip(names, tables, strict=True) if role not in table]
            if values:
                pairs = zip(tables, values, strict=True)
                tables = [table if role in table else table.assign(**{role: value}) for table, value in pairs]
            elif 0 < len(lacking) < len(names):
                raise _which(f"{lacking[0]} has no {role} column, though another table has.", chosen)
        table = pd.concat(tables, ignore_index=True).fillna("").astype(object)
        problems = [problem for found in chosen for problem in found.problems]
        reading = f"through {some_of(names, 3)}{chosen[0].describe()}"
        listing = file_listing(self.root.resolve().name, table, self.index.root, problems, reading)
        return replace(listing, has_typed_labels=True)

    def _locate(self, names: Sequence[Parts]) -> list[Located]:
        located, unmatched = [], {}
        for parts in names:
            path, sheet = self.root.joinpath(*parts), None
            try:
                if (sheet := read_sheet(path, self._columns)).header[:4] == _PREDICTIONS:
                    self.dismiss(path, "it holds predictions.", "note")
                else:
                    located.append(
                        locate(
                            sheet,
                            self._columns,
                            self.index,
                            parts[:-1] if self.index.root == self.root else (),
                        )
                    )
            except (UsageError, OSError) as error:
                self.dismiss(path, str(error), "note" if read_class_list(path) else "warning")
                self.unread.append(parts)
                if sheet:
                    unmatched[parts] = sheet
                if sheet and isinstance(error, UsageError) and not isinstance(error, UnmatchedError):
                    self.questions.append(error)
        for parts, other in unmatched.items():
            if any(wider := [join(each, other, self._columns) for each in located]):
                located = [new or old for new, old in zip(wider, located, strict=True)]
                self.unread.remove(parts)
                del self.unused[other.path]
        return located

    def _gather(self, files: Sequence[Parts], classes: Mapping[str, str]) -> Located | None:
        """A sample tells whether sidecars are worth reading, since they are often captions or settings."""
        sample = random.Random(0).sample(files, _SAMPLE) if len(files) > _SAMPLE else files
        found, faults = read_sidecars(self.root, sample, self.index)
        header, path = found.sheet.header, found.sheet.path
        has_role_in = any(map(is_spare, header)) or any(
            has_role(header, *each) for each in self._columns.items()
        )
        if not (has_role_in or rival_columns(found, classes) or (found.sheet.usual_labels and not classes)):
            if not found.sheet.usual_labels and (len(header) > 1 or faults):
                self.unread.append(sample[0])
            self.dismiss(path, "these files give no labels that the folders do not.", "note")
            return None
        if sample is not files:
            found, faults = read_sidecars(self.root, files, self.index)
        self.faults += [Problem("unreadable-labels", "", fault) for fault in faults]
        return found

    def _label(self, located: Located) -> Located:
        path, header = located.sheet.path, located.sheet.header
        own = {
            role: name
            for role, name in self._columns.items()
            if role == "label" or name == NONE or has_role(header, role, name)
        }
        try:
            found = label(located, own)
        except NoLabelsError:
            self.dismiss(path, "it lists images without labels.", "note")
            if path.suffix.lower() in DOCUMENTS and is_of_labels(path.stem):  # Its form may be too deep.
                self.unread.append(path.relative_to(self.root).parts)
            return located
        except UsageError as error:
            self.questions.append(error)
            self.dismiss(path, str(error))
            return located
        # A competition's test table often has a label column that is empty, or the same on every row.
        if found.table["label"].nunique() <= (split_of(path.stem) == "test"):
            self.dismiss(path, "its labels are empty or all the same.")
            return found
        self.labelled.append(found)
        flag = f"--label-column {shlex.quote(header[found.labels.places[0]])}"
        self.dismiss(path, f"if it holds the labels of its {len(found.table):,} images, add {flag}.")
        return found

    def _refuse_disagreement(self, rival: Labelled, chosen: list[Labelled]) -> None:
        labels = {path: name for it in chosen for path, name in it.table[["path", "label"]].to_numpy()}
        own = {path: name for path, name in rival.table[["path", "label"]].to_numpy() if path in labels}
        # Other words say something else of the images, such as their camera.
        if not set(own.values()).isdisjoint(labels.values()) and not sorts_alike(own, own.values(), labels):
            raise _which("Several tables label the same images, and they differ.", [*chosen, rival])

    def _without_repeats(self, tables: list[Labelled]) -> list[Labelled]:
        """Tables for different images add up. Those for the same images must agree, and then one serves."""
        are_split = bool(_splits(list(filter(split_name, map(self.name, tables)))))

        def preference(found: Labelled) -> tuple[bool, int, int, bool]:
            is_a_split = are_split and split_name(self.name(found))
            are_numbers = all(map(str.isdecimal, found.table["label"].unique()))
            return not is_a_split, -len(found.table), -len(found.table.columns), are_numbers

        chosen: list[Labelled] = []
        labels: dict[str, str] = {}
        for found in sorted(tables, key=preference):
            own = dict(zip(found.table["path"], found.table["label"], strict=True))
            if 2 * len(own.keys() & labels.keys()) <= len(own):
                chosen.append(found)
                labels |= own
            elif own.keys() <= labels.keys() and sorts_alike(own, own.values(), labels):
                self.dismiss(found.sheet.path, "another table has the same labels.", "note")
            else:
                raise _which("Several tables label the same images, and they differ.", tables)
        return [found for found in tables if found in chosen]


def _by_list(tables: Sequence[Located]) -> list[Located]:
    """Plain lists such as `bowl.txt` and `spoon.txt`, as one table whose column `list` may be the label."""
    lists = [it for it in tables if len(it.sheet.header) == 1 and not split_of(it.sheet.path.stem)]
    rows = [[path, it.sheet.path.stem] for it in lists for path in sorted(it.found or ())]
    paths, names = [path for path, _ in rows], {name for _, name in rows}
    if len(names) < 2 or len(set(paths)) < len(paths) or are_parts(names):
        return []
    first = lists[0].sheet.path
    sheet = Sheet(first.with_stem("{list}"), ["path", "list"], dict(enumerate(rows, 1)))
    return [Located(sheet, 0, paths, set(paths))]


def sorts_alike(paths: Iterable[str], labels: Iterable[str], classes: Mapping[str, str]) -> bool:
    """Whether a table's labels are the classes that those images have, under these names or others."""
    rows = {(classes[path], label) for path, label in zip(paths, labels, strict=True) if path in classes}
    pairs = {(spelling_key(name), spelling_key(label)) for name, label in rows if label}
    names, values = {name for name, _ in pairs}, {value for _, value in pairs}
    is_swapped = names == values and any(name != value for name, value in pairs)
    return bool(pairs) and len(pairs) == len(names) == len(values) and not is_swapped


def _which(cause: str, tables: Sequence[Labelled]) -> UsageError:
    classes = {str(found.sheet.path): some_of(set(found.table["label"]), 3) for found in tables}
    options = {shlex.quote(path): f"classes {names}" for path, names in classes.items()}
    return question(f"{cause} Give one as the data:", options)


def _splits(names: Sequence[str]) -> list[str] | None:
    """Each table's split, if their names give different ones. One that is named for none is for training."""
    named = list(map(split_name, names))
    splits = name_splits(named)
    found = [splits.get(name, "train") for name in named]
    return found if len(set(found)) > 1 else None


def _domains(names: Sequence[str]) -> list[str] | None:
    """Each table's domain, if they are in different folders that are neither splits nor numbered parts."""
    folders = [[at for at in name.split("/")[:-1] if not (split_of(at) or is_filler(at))] for name in names]
    differing = next((level for level in zip(*folders, strict=False) if len(set(level)) > 1), None)
    return list(differing) if differing and not are_parts(set(differing)) else None
