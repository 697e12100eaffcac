"""Labels for some of the inputs that a model was given."""

import filecmp
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nudg.base.errors import UsageError
from nudg.base.escaping import from_spreadsheet
from nudg.base.progress import log
from nudg.base.seeds import digest
from nudg.data.catalog import Catalog, build_catalog
from nudg.data.checks.problems import announce, raise_errors
from nudg.data.form import Form
from nudg.data.listing import NONE, Listing, file_listing, text_column
from nudg.data.loading import DataSpec, checked_listing, usable
from nudg.data.sources.feature_arrays import is_feature_file
from nudg.data.sources.folders.walk import Files, Parts
from nudg.data.sources.hub import holds_images
from nudg.data.sources.subjects import NO_SUBJECTS, with_subjects
from nudg.data.sources.tables.columns import as_text, has_role, is_spare
from nudg.data.sources.tables.formats import TABLE_SUFFIXES, read_sheet
from nudg.data.sources.tables.label_columns import several_labels
from nudg.data.sources.tables.locating import ImageIndex
from nudg.data.sources.tables.manifest import UnmatchedError, columns_for, is_ours, label, locate

# A table, a folder of class folders or the like; or a label by each input's path or place.
Labels = str | os.PathLike[str] | Mapping[Any, Any]
# Each input's name, or its place if it has none, and the input or its file.
Named = Sequence[tuple[str | int, Any]]


def read_labels(
    given: Labels, inputs: Named, form: Form, columns: Mapping[str, str], digests: Mapping[str, int]
) -> Catalog:
    """A table or a mapping names some of the `inputs`. Any other data holds its own examples.

    `digests` are of the images that rows of features were made from, by which a model's record knows those.
    """
    sources: dict[str, Any] = {}
    for name, source in inputs:
        sources[str(name)] = None if str(name) in sources and not form.is_images else source
    if isinstance(given, Mapping):
        listing = _from_mapping(given, sources)
    elif _is_table(path := Path(given).expanduser()):
        listing = _from_table(path, sources, columns)
    else:
        own = {role: name for role, name in columns.items() if role != "path"}
        catalog = usable(build_catalog(*checked_listing(DataSpec.of(path, columns=own))), to_train=False)
        if (catalog.form.is_images, catalog.form.shape) != (form.is_images, form.shape):
            raise UsageError(f"This model takes {form}, and {path} holds {catalog.form}.")
        return catalog
    return usable(build_catalog(_with_examples(listing, sources, form, digests)), to_train=False)


def _is_table(path: Path) -> bool:
    if not path.exists():
        raise UsageError(f"There is no file or folder {path}. The page of `nudg monitor` saves labels.csv.")
    holds_examples = is_feature_file(path) or (path.suffix.lower() == ".parquet" and holds_images(path))
    return path.is_file() and path.suffix.lower() in TABLE_SUFFIXES and not holds_examples


def _from_mapping(given: Mapping[Any, Any], sources: Mapping[str, Any]) -> Listing:
    for name in set(map(str, given)) - sources.keys():
        raise UsageError(f"There is a label for {name}, which is not the path or the place of any input.")
    columns = {"path": [*map(str, given)], "label": [*map(as_text, given.values())]}
    table = pd.DataFrame({role: text_column(cells) for role, cells in columns.items()})
    return Listing("the mapping", table[table["label"] != ""])


def _from_table(path: Path, sources: Mapping[str, Any], columns: Mapping[str, str]) -> Listing:
    has_subjects = columns.get("subject", "").casefold() != NO_SUBJECTS
    columns = {role: name for role, name in columns.items() if role != "subject" or has_subjects}
    sheet = read_sheet(path, columns)
    if "path" in columns and not has_role(sheet.header, "path", columns["path"]):
        del columns["path"]  # It is that of the inputs' own manifest.
    if has_subjects and is_ours(sheet) and "subject" in sheet.header:
        columns.setdefault("subject", "subject")  # The page wrote it, so it is no topic.
    if not sheet.rows:
        raise UsageError(f"{path} holds no labels.")
    try:
        found = label(locate(sheet, columns, _Index(path.parent, sources)), columns | {"split": NONE})
    except UnmatchedError:
        raise UsageError(
            f"No row of {path} names one of the inputs, such as {next(iter(sources))}. Give the labels of "
            "these, or give the images that it labels too."
        ) from None
    table = found.table[[role for role in ("path", "label", "subject") if role in found.table]]
    is_given = table["path"].isin(found.found)
    raise_errors([*found.problems, *several_labels(table)])
    announce(problem for problem in found.problems if problem.kind == "votes")
    if unlabelled := sum(problem.kind == "incomplete-row" for problem in found.problems):
        log.warning(
            "Rows without a label are left out: %d. If those are the hard ones, an accuracy is too high.",
            unlabelled,
        )
    if not is_given.all():
        example = table["path"][~is_given].iloc[0]
        log.warning(
            "Rows that name none of the inputs are left out: %d, such as %s.", sum(~is_given), example
        )
    table = table[is_given].drop_duplicates(["path", "label"])
    for name in table["path"][table["path"].duplicated()]:
        raise UsageError(f"{path} gives {name} more than one label. Keep the right one.")
    spare = columns_for([found], table["path"], is_spare) if has_subjects and "subject" not in columns else {}
    return with_subjects(Listing(str(path), table, spare_columns=spare))


def _with_examples(
    listing: Listing, sources: Mapping[str, Any], form: Form, known: Mapping[str, int]
) -> Listing:
    table = listing.table
    examples = [sources[name] for name in table["path"]]
    if not examples:
        raise UsageError(f"None of the inputs has a label in {listing.name}.")
    if form.is_images:
        if not all(isinstance(each, Path) for each in examples):
            raise UsageError("Labels are for images that are files. Save these, and give their paths.")
        files = table.assign(path=text_column([str(file.absolute()) for file in examples]))
        found = file_listing(listing.name, files, Path(), [], "")
        return replace(listing, fetch=found.fetch, stamp=found.stamp)
    for name in (name for name in table["path"] if sources[name] is None):
        raise UsageError(f"Several rows of features are named {name}. Give each a path of its own.")
    # NumPy refuses a tensor that is on a GPU, needs a gradient or is of bfloat16.
    rows = np.stack([np.array(each.tolist(), form.dtype) for each in examples])
    named = zip(table["path"], rows, strict=True)
    digests = np.array([known.get(name, digest(row.tobytes())) for name, row in named], np.uint64)
    return replace(
        listing, table=table.assign(place=range(len(rows)), digest=digests), form=form, examples=rows
    )


class _Index(ImageIndex):
    """The inputs by their names. They need not be files, and a table may lie anywhere."""

    def __init__(self, folder: Path, sources: Mapping[str, Any]) -> None:
        images: Files = defaultdict(list)
        for name in (name for name, source in sources.items() if isinstance(source, Path)):
            *folders, last = name.split("/")
            images[tuple(folders)].append(last)
        super().__init__(folder, images)
        self._sources = sources
        self._names = {os.path.abspath(name): name for name in sources}  # noqa: PTH100 - it drops "..".

    def has(self, cell: str) -> bool:
        return bool(self._exact(cell)) or super().has(cell)

    def locate(
        self, cells: Sequence[str], rows: Iterable[Sequence[str]], home: Parts = (), split: str | None = None
    ) -> list[str | None]:
        """Where some paths are right as they stand, the others are not searched for."""
        if any(exact := [*map(self._exact, cells)]):
            return exact
        guesses = zip(cells, super().locate(cells, rows, home, split), strict=True)
        return [guess if guess and not self._is_another(cell, guess) else None for cell, guess in guesses]

    def _readings(self, cell: str) -> list[str]:
        """From the table's folder, and from the working one, as the commands print paths."""
        return [os.path.abspath(start / from_spreadsheet(cell)) for start in (self.root, Path())]  # noqa: PTH100

    def _exact(self, cell: str) -> str | None:
        if (name := from_spreadsheet(cell)) in self._sources and not isinstance(self._sources[name], Path):
            return name  # A row of features, whatever file has its name.
        meant = (path for path in self._readings(cell) if path in self._names or os.path.isfile(path))  # noqa: PTH113
        return self._names.get(next(meant, ""))

    def _is_another(self, cell: str, name: str) -> bool:
        """Last week's 001.png is not this week's."""
        files = [*filter(os.path.isfile, self._readings(cell))]
        return bool(files) and not filecmp.cmp(files[0], self._sources[name], shallow=False)
