"""Find out what a folder holds: class folders, tables of labels, or both."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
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
from nudg.data.sources.folders.walk import Files, images_in, paths_of, skipped, walk, with_suffix
from nudg.data.sources.tables.columns import (
    ROLES,
    has_role,
    is_spare,
    joined,
    match_columns,
    roles_in,
    usable_rows,
)
from nudg.data.sources.tables.in_folder import Tables
from nudg.data.sources.tables.locating import ImageIndex, VersionsError
from nudg.data.sources.tables.manifest import Located, columns_for
from nudg.data.sources.tables.sifting import candidate_tables
from nudg.data.sources.vocabulary import nearest_split, split_of, subject_named_by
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
        raise UsageError(_why_no_images(home, files))
    found = sort_out(home, files, images, trust_classes=bool(layout))
    names = [] if layout else candidate_tables(root, walk(root)[0] if image_root else files, images)
    tables = Tables(root, names, columns, ImageIndex(home, found.nameable))

    if "label" in columns or image_root:
        listing = _through(tables)
    else:
        try:
            by_folders = read_class_folders(root, files, found.examples, layout)
        except UsageError as refusal:
            if not (tables.labelled or tables.questions):
                raise UsageError("\n".join(map(str, [refusal, *tables.unused.values()]))) from refusal
            listing = _through(tables)
        else:
            listing = _weigh(by_folders, tables) if names else by_folders

    listing = _with_lent_columns(listing, tables, columns)
    paths = listing.table["path"].tolist()
    listing.spare_columns = columns_for(tables.located, paths, is_spare)
    for located in tables.located:  # One that has no labels may be there for its subjects.
        has_labels = located in tables.sure or located.sheet.usual_labels
        if not has_labels and any(map(subject_named_by, located.sheet.header)):
            tables.use(located)
    # A table may well have labels for what looked unlabelled.
    folders = {path.rpartition("/")[0] + "/" for path in paths} if tables.combined else set()
    problems += [it for it in found.problems if not any(at.startswith(f"{it.path}/") for at in folders)]
    listing.problems[:0] = [*problems, *tables.unused.values()]
    listing.problems += _unlisted(found.examples, set(paths))
    listing.problems += skipped(files, images, {"/".join(parts) for parts in names})
    return listing


def _why_no_images(root: Path, files: Files) -> str:
    if dicom := paths_of(with_suffix(files, DICOM_SUFFIXES)):
        return f"{root} holds DICOM files, such as {dicom[0]}. {DICOM_ADVICE}"
    if archives := paths_of(with_suffix(files, ARCHIVE_SUFFIXES)):
        return f"{root} holds no images, but {some_of(archives)}. Unpack, or give one as the data."
    return (
        f"There are no images in {root}. {EXPECTED} If a table there names images elsewhere, give that file "
        "as the data, or their folder as --image-root."
    )


def _weigh(by_folders: Listing, tables: Tables) -> Listing:
    """Class folders stand, unless tables name most of the images and say something else, or more."""
    classes = dict(zip(by_folders.table["path"], by_folders.table["label"], strict=True))
    sure: dict[Located, list[str]] = {found: found.labels.cells(found.sheet) for found in tables.sure}
    agreeing, rivals = [], []
    for located in tables.located:
        sheet = located.sheet
        columns = [sure[located]] if located in sure else list(map(sheet.column, sheet.usual_labels))
        if any(_sorts_alike(located.paths, cells, classes) for cells in columns):
            agreeing.append(located)
            tables.dismiss(sheet.path, "the folders give the same labels.", "note")
        elif columns:
            rivals.append(located)
        elif sheet.header_row is None and len({classes.get(path) for path in located.paths} - {None}) == 1:
            tables.dismiss(sheet.path, "it is about the images of one class.", "note")

    def name_most(some: list[Located]) -> bool:
        named = {path for located in some for path in located.found or ()} & classes.keys()
        rest = Counter(path.rpartition("/")[0] for path in classes.keys() - named)
        return len(named) > sum(rest[at] for at in rest if nearest_split(at.split("/")) != "test")

    says_more = any(roles_in(found.table) > roles_in(by_folders.table) for found in tables.labelled)
    is_odd = len(set(classes.values())) < 2 or any(it.kind == "layout" for it in by_folders.problems)
    if (
        ((sure or tables.questions) and name_most(rivals))
        or any(isinstance(error, VersionsError) for error in tables.questions)
        or (is_odd and not agreeing and any(it.severity != "note" for it in tables.unused.values()))
        or (says_more and name_most(agreeing))
    ):
        try:
            return _through(tables)
        except UsageError as error:
            layout = "/".join(by_folders.layout)
            raise UsageError(f"{error}\nTo label by the folders, add --layout {layout}.") from error
    for located in tables.located:
        by_folders = _with_loose_images(by_folders, located, tables)
    return by_folders


def _sorts_alike(paths: Sequence[str], labels: Sequence[str], classes: Mapping[str, str]) -> bool:
    """Whether a table's labels are the folders' classes, under these names or others."""
    rows = {(classes[path], label) for path, label in zip(paths, labels, strict=True) if path in classes}
    pairs = {(spelling_key(name), spelling_key(label)) for name, label in rows if label}
    names, values = {name for name, _ in pairs}, {value for _, value in pairs}
    is_swapped = names == values and any(name != value for name, value in pairs)
    return bool(pairs) and len(pairs) == len(names) == len(values) and not is_swapped


def _with_loose_images(listing: Listing, located: Located, tables: Tables) -> Listing:
    """Add a split whose images are loose and whose table has the folders' classes, as in Tiny ImageNet."""
    table, sheet, found = listing.table, located.sheet, located.found or set()
    splits = {nearest_split(path.split("/")[:-1]) for path in found}
    given = set(table["split"].unique())
    if len(splits) > 1 or splits & {None, "eval", *given} or "" in given or "domain" in roles_in(table):
        return listing
    classes = {"", *table["label"].unique()}
    labels = [cells for cells in map(sheet.column, range(len(sheet.header))) if set(cells) <= classes]
    if len(labels := [it for it in labels if len(set(it)) > 1]) != 1 or not found.isdisjoint(table["path"]):
        return listing
    rows = pd.DataFrame({"path": located.paths, "label": labels[0], "split": splits.pop()}, dtype=object)
    table = pd.concat([table.drop(columns=["position", "domain"]), rows[rows["label"] != ""]]).fillna("")
    reading = f"{listing.reading} and through {tables.use(located)}"
    return file_listing(listing.name, table, tables.root, listing.problems, reading)


def _with_lent_columns(listing: Listing, tables: Tables, columns: Mapping[str, str]) -> Listing:
    """Subjects, say, may be in a table of their own, beside class folders or the table of labels."""
    wanted = {
        role: name
        for role, name in columns.items()
        if role in ROLES[2:] and not any(has_role(it.sheet.header, role, name) for it in tables.combined)
    }
    if not wanted:
        return listing
    cells = {role: listing.table[role].tolist() for role in ROLES}
    lent = columns_for(tables.located, cells["path"], bool)
    for role, places in match_columns(list(lent), wanted, f"No table has the {some_of(wanted)}", ()).items():
        if role in wanted:
            cells[role] = list(map(joined, zip(*([*lent.values()][at] for at in places), strict=True)))
    for located in tables.located:
        if any(has_role(located.sheet.header, *each) for each in wanted.items()):
            tables.use(located)
    table, problems = usable_rows(cells, cells["path"])
    whole = file_listing(listing.name, table, tables.index.root, listing.problems + problems, listing.reading)
    return replace(whole, has_typed_labels=listing.has_typed_labels)


def _through(tables: Tables) -> Listing:
    table, reading, problems = tables.combine()
    listing = file_listing(tables.root.resolve().name, table, tables.index.root, problems, reading)
    return replace(listing, has_typed_labels=True)


def _unlisted(examples: Files, listed: set[str]) -> Iterator[Problem]:
    """The images that have been given no class, by the fewest folders that hold them."""
    rest = {
        folder: left
        for folder, names in examples.items()
        if (left := [name for name in names if "/".join((*folder, name)) not in listed])
    }
    whole = {folder for folder in rest if len(rest[folder]) == len(examples[folder])}
    counts = Counter(Tree(examples).tops(whole)) + Counter({at: len(rest[at]) for at in rest.keys() - whole})
    for folder, count in sorted(counts.items()):
        is_expected = any(split_of(part) == "test" for part in folder)
        names = f", such as {some_of(rest[folder], 3)}" if folder in rest else ""
        message = f"left out: no class folder and no table gives a label to {count:,} images here{names}."
        yield Problem("unlabelled", "/".join(folder) or ".", message, "note" if is_expected else "warning")
