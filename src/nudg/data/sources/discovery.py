"""Find out what a folder holds: class folders, tables of labels, or both."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import pandas as pd

from nudg.base.errors import UsageError
from nudg.data.checks.problems import Problem
from nudg.data.images.decoding import DICOM_ADVICE, DICOM_SUFFIXES
from nudg.data.listing import Listing, file_listing
from nudg.data.sources.archives import ARCHIVE_SUFFIXES
from nudg.data.sources.folders.candidates import Layout
from nudg.data.sources.folders.class_folders import read_class_folders
from nudg.data.sources.folders.left_out import sort_out
from nudg.data.sources.folders.placing import EXPECTED
from nudg.data.sources.folders.tree import Tree
from nudg.data.sources.folders.walk import (
    Files,
    images_in,
    paths_of,
    skipped,
    walk,
    with_suffix,
)
from nudg.data.sources.tables.columns import ROLES, usable_rows
from nudg.data.sources.tables.in_folder import Tables
from nudg.data.sources.tables.locating import ImageIndex, VersionsError
from nudg.data.sources.tables.manifest import Located, table_split
from nudg.data.sources.tables.sifting import candidate_tables
from nudg.data.sources.vocabulary import split_of
from nudg.data.spelling import some_of, spelling_key


def read_folder(
    root: Path,
    columns: Mapping[str, str] | None = None,
    layout: Layout | None = None,
    image_root: Path | None = None,
) -> Listing:
    """A layout asks for the folders, and a label column or an image root for a table."""
    home, columns = image_root or root, columns or {}
    files, problems = walk(home)
    if not (images := images_in(files)):
        raise _no_images(home, files)
    found = sort_out(home, files, images, trust_classes=bool(layout))
    names = [] if layout else candidate_tables(root, walk(root)[0] if image_root else files, images)
    tables = Tables(root, names, columns, ImageIndex(home, found.nameable))

    if "label" in columns or image_root:
        listing = _through(tables, root, found.examples)
    else:
        try:
            by_folders = read_class_folders(root, files, found.examples, layout)
        except UsageError as refusal:
            if not (tables.labelled or tables.questions):
                raise UsageError("\n".join([str(refusal), *map(str, tables.unused())])) from refusal
            listing = _through(tables, root, found.examples)
        else:
            listing = _weigh(by_folders, tables, root, found.examples)

    listing = _with_lent_columns(listing, tables, columns)
    listing.spare_columns = tables.lend_subjects(listing.table["path"])

    left_out = found.problems
    if tables.is_used:  # A table may well have labels for what looked unlabelled.
        folders = {path.rpartition("/")[0] + "/" for path in listing.table["path"]}
        left_out = [it for it in left_out if not any(at.startswith(f"{it.path}/") for at in folders)]
    roles = {role for role in ROLES if (listing.table[role] != "").any()} - {"domain"} | {*columns}
    roles |= {"domain"} if listing.table["domain"].nunique() > 1 else set()
    pointed_out = {problem.kind for problem in listing.problems}
    listing.problems += [problem for problem in tables.overlooked(roles) if problem.kind not in pointed_out]
    listing.problems[:0] = [*problems, *left_out, *tables.unused()]
    listing.problems += skipped(files, images, tables.names)
    return listing


def _no_images(root: Path, files: Files) -> UsageError:
    if dicom := paths_of(with_suffix(files, DICOM_SUFFIXES)):
        return UsageError(f"{root} holds DICOM files, such as {dicom[0]}. {DICOM_ADVICE}")
    if archives := paths_of(with_suffix(files, ARCHIVE_SUFFIXES)):
        return UsageError(
            f"{root} holds no images, but {some_of(archives)}. Unpack, or give one as the data."
        )
    return UsageError(
        f"There are no images in {root}. {EXPECTED} If a table there names images elsewhere, give that file "
        "as the data, or their folder as --image-root."
    )


def _weigh(by_folders: Listing, tables: Tables, root: Path, examples: Files) -> Listing:
    """Class folders stand, unless tables name most of the images and say something else, or more."""
    if not tables.names:
        return by_folders
    classes = dict(zip(by_folders.table["path"], by_folders.table["label"], strict=True))
    sure = {found.located: found.labels for found in tables.labelled if found.labels.is_sure}
    agreeing = []
    for located in tables.located:
        sheet = located.sheet
        if located in sure or sheet.usual_labels:
            columns = (
                [sure[located].cells(sheet)] if located in sure else map(sheet.column, sheet.usual_labels)
            )
            if any(_sorts_alike(located.paths, cells, classes) for cells in columns):
                agreeing.append(located)
                tables.dismiss(
                    located, "the folders give the same labels. To use it, give it as the data.", "note"
                )
        elif sheet.header_row is None and len({classes.get(path) for path in located.paths} - {None}) == 1:
            tables.dismiss(located, "it is about the images of one class.", "note")
    rivals = [it for it in tables.located if (it in sure or it.sheet.usual_labels) and it not in agreeing]

    def name_most(some: list[Located]) -> bool:
        named = {path for located in some for path in located.found or ()} & classes.keys()
        rest = Counter(path.rpartition("/")[0] for path in classes.keys() - named)
        return len(named) > sum(rest[at] for at in rest if table_split(tuple(at.split("/"))) != "test")

    is_odd = len(set(classes.values())) < 2 or any(
        problem.kind == "layout" for problem in by_folders.problems
    )
    if (
        ((sure or tables.questions) and name_most(rivals))
        or any(isinstance(error, VersionsError) for error in tables.questions)
        or (is_odd and not agreeing and any(problem.severity != "note" for problem in tables.unused()))
        or (name_most(agreeing) and _say_more(tables, by_folders))
    ):
        try:
            return _through(tables, root, examples)
        except UsageError as error:
            layout = "/".join(by_folders.layout)
            raise UsageError(f"{error}\nTo label by the folders, add --layout {layout}.") from error
    return _with_loose_images(by_folders, tables, root)


def _sorts_alike(paths: Sequence[str], labels: Sequence[str], classes: Mapping[str, str]) -> bool:
    """Whether a table's labels are the folders' classes, under these names or others."""
    rows = {(classes[path], label) for path, label in zip(paths, labels, strict=True) if path in classes}
    pairs = {(spelling_key(name), spelling_key(label)) for name, label in rows if label}
    names, values = {name for name, _ in pairs}, {value for _, value in pairs}
    is_swapped = names == values and any(name != value for name, value in pairs)
    return bool(pairs) and len(pairs) == len(names) == len(values) and not is_swapped


def _say_more(tables: Tables, by_folders: Listing) -> bool:
    """Whether a table has columns for all that the folders say, and for something else."""

    def roles(table: pd.DataFrame) -> set[str]:
        return {
            role
            for role in ("domain", "group", "split", "subject")
            if role in table and table[role].nunique() > 1
        }

    return any(roles(found.table) > roles(by_folders.table) for found in tables.labelled)


def _with_loose_images(listing: Listing, tables: Tables, root: Path) -> Listing:
    """Add a split whose images are loose and whose table has the folders' classes, as in Tiny ImageNet."""
    table, classes = listing.table, set(listing.table["label"])
    if not (table["split"] != "").all() or table["domain"].nunique() > 1:
        return listing
    added: list[pd.DataFrame] = []
    used = []
    for located in tables.located:
        sheet, found = located.sheet, located.found or set()
        splits = {table_split(tuple(path.split("/")[:-1])) for path in found}
        columns = (sheet.column(at) for at in range(len(sheet.header)) if at != located.path_column)
        labels = [cells for cells in columns if len(set(cells)) > 1 and set(cells) - {""} <= classes]
        is_new = not splits & {None, "eval", *table["split"].unique(), *(rows["split"][0] for rows in added)}
        if len(splits) == len(labels) == 1 and is_new and found.isdisjoint(table["path"]):
            rows = pd.DataFrame(
                {"path": located.paths, "label": labels[0], "split": splits.pop()}, dtype=object
            )
            added.append(rows[rows["label"] != ""].reset_index(drop=True))
            used.append(tables.use(located))
    if not added:
        return listing
    table = pd.concat([table.drop(columns=["position", "domain"]), *added]).fillna("")
    named = {path for rows in added for path in rows["path"]}
    named |= {"/".join(path.split("/")[:depth]) for path in named for depth in range(1, path.count("/") + 1)}
    problems = [
        problem for problem in listing.problems if problem.kind != "no-class" or problem.path not in named
    ]
    return file_listing(
        listing.name, table, root, problems, f"{listing.reading} and through {', '.join(used)}"
    )


def _with_lent_columns(listing: Listing, tables: Tables, columns: Mapping[str, str]) -> Listing:
    """Subjects, say, may be in a table of their own, beside class folders or the table of labels."""
    wanted = {role: name for role, name in columns.items() if role not in ("path", "label", *tables.roles)}
    if not wanted:
        return listing
    cells = {role: listing.table[role].tolist() for role in ROLES}
    for role, name in wanted.items():
        lent = tables.lend(role, name)
        cells[role] = [lent.get(path, "") for path in cells["path"]]
    table, problems = usable_rows(cells, cells["path"])
    whole = file_listing(listing.name, table, tables.index.root, listing.problems + problems, listing.reading)
    whole.has_typed_labels = listing.has_typed_labels
    return whole


def _through(tables: Tables, root: Path, examples: Files) -> Listing:
    table, reading, problems = tables.combine()
    problems += _unnamed(examples, set(table["path"]))
    listing = file_listing(root.resolve().name, table, tables.index.root, problems, reading)
    listing.has_typed_labels = True
    return listing


def _unnamed(examples: Files, named: set[str]) -> Iterator[Problem]:
    rest = {
        folder: left
        for folder, names in examples.items()
        if (left := [name for name in names if "/".join((*folder, name)) not in named])
    }
    whole = {folder for folder in rest if len(rest[folder]) == len(examples[folder])}
    counts = Counter(Tree(examples).tops(whole)) + Counter({at: len(rest[at]) for at in rest.keys() - whole})
    for folder, count in sorted(counts.items()):
        is_expected = any(split_of(part) == "test" for part in folder)
        message = f"left out: no table gives a label to {count:,} images here."
        yield Problem("unlabelled", "/".join(folder) or ".", message, "note" if is_expected else "warning")
