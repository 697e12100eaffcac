"""Read a folder or a manifest, with all that lies beside its images."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from nudg.base.errors import UsageError
from nudg.data.benchmarks.known import recognise
from nudg.data.checks.problems import Problem
from nudg.data.listing import NONE, Listing, file_listing
from nudg.data.sources.archives import ARCHIVE_SUFFIXES
from nudg.data.sources.folders.candidates import Layout
from nudg.data.sources.folders.class_folders import read_class_folders
from nudg.data.sources.folders.left_out import sort_out
from nudg.data.sources.folders.placing import EXPECTED
from nudg.data.sources.folders.tree import Tree
from nudg.data.sources.folders.walk import (
    Files,
    Parts,
    files_of,
    images_in,
    paths_of,
    skipped,
    walk,
    with_suffix,
)
from nudg.data.sources.side_files.class_lists import with_class_names
from nudg.data.sources.side_files.evidence import has_own_labels, refuse_splits_in_names, refuse_unread_splits
from nudg.data.sources.side_files.in_folder import Tables
from nudg.data.sources.side_files.joins import join
from nudg.data.sources.side_files.sifting import READ_SUFFIXES, SideFiles, sift
from nudg.data.sources.side_files.split_lists import with_folders_splits, with_given_splits
from nudg.data.sources.side_files.weighing import weigh, without_labels
from nudg.data.sources.tables.columns import ROLES, has_role, is_spare, joined, match_columns, usable_rows
from nudg.data.sources.tables.formats import read_sheet
from nudg.data.sources.tables.locating import ImageIndex
from nudg.data.sources.tables.manifest import columns_for, is_ours, label, locate_near
from nudg.data.sources.tables.split_columns import split_cells
from nudg.data.sources.vocabulary import split_of, subject_named_by
from nudg.data.spelling import some_of


def read_folder(
    root: Path,
    columns: Mapping[str, str] | None = None,
    layout: Layout | None = None,
    image_root: Path | None = None,
) -> Listing:
    """A layout takes the labels from the folders, and a label column or an image root from a table."""
    home, columns = image_root or root, columns or {}
    files, problems = walk(home)
    if not (images := images_in(files)):
        raise UsageError(_why_no_images(home, files))
    found = sort_out(home, files, images, trust_classes=bool(layout))
    index = ImageIndex(home, found.nameable)
    beside = {at: names for at, names in files.items() if len(names) > len(images.get(at, ()))}
    side = sift(root, walk(root)[0] if image_root else beside, index)

    by_folders = refusal = None
    try:
        if not ("label" in columns or image_root):
            by_folders = read_class_folders(root, files, found.examples, layout)
    except UsageError as error:
        if layout:
            raise
        refusal = error
    classes = _classes(by_folders) if by_folders else {}
    tables = Tables(root, side, columns, index, classes)
    # A published benchmark is read and split as the papers do it, whatever lists come with it.
    is_published = bool(by_folders and recognise(by_folders.table["domain"].unique()))
    if by_folders:
        listing = by_folders if layout or is_published else weigh(by_folders, classes, tables)
    elif refusal and not (tables.labelled or tables.questions):
        raise without_labels(refusal, paths_of(found.examples), tables)
    else:
        listing = tables.listing()

    listing = _with_lent_columns(listing, tables, columns)
    is_whole = listing is by_folders and len(classes) == sum(map(len, found.examples.values()))
    unlisted = [] if is_whole else list(_unlisted(found.examples, listing.table["path"]))
    if not is_published and "split" not in columns:
        listing = _with_splits(listing, tables)
    if not layout:
        lists = (root.joinpath(*parts) for parts in (*side.tables, *side.others))
        listing, used = with_class_names(listing, root, lists)
        tables.unused = {path: problem for path, problem in tables.unused.items() if path not in used}
    paths = listing.table["path"].tolist()
    listing.spare_columns = columns_for(tables.located, paths, is_spare)
    for located in tables.located:  # One that has no labels may be there for its subjects.
        has_labels = located in tables.sure or located.sheet.usual_labels
        if not has_labels and any(map(subject_named_by, located.sheet.header)):
            tables.use(located)
    # A table may well have labels for what looked unlabelled.
    folders = {path.rpartition("/")[0] + "/" for path in paths} if tables.combined else set()
    problems += [it for it in found.problems if not any(at.startswith(f"{it.path}/") for at in folders)]
    listing.problems[:0] = [*problems, *tables.unused.values(), *tables.faults]
    opened = {"/".join(parts) for parts in chain(side.tables, *side.sidecars.values())}
    listing.problems += [*unlisted, *skipped(files, images, opened)]
    return listing


def read_manifest(path: Path, columns: Mapping[str, str], image_root: Path | None = None) -> Listing:
    """Tables beside it may add the labels that it lacks, the classes' names, or the lists of a split."""
    located, folder = locate_near(path, columns, image_root), path.parent
    side = sift(folder, {(): neighbours_of(path)})
    if not has_own_labels(located, columns):
        for (name,) in side.tables:
            with suppress(UsageError, OSError):
                located = join(located, read_sheet(folder / name, columns), columns) or located
    labelled = label(located, columns)
    reading = f"through {path.name}{labelled.describe()}"
    listing = file_listing(path.stem, labelled.table, image_root or folder, labelled.problems, reading)
    if "split" not in columns:
        listing = _with_lists_beside(with_folders_splits(listing), path, side.tables)
    if not is_ours(labelled.sheet):
        lists_of_classes = [path, *(folder / name for (name,) in (*side.tables, *side.others))]
        listing = replace(with_class_names(listing, folder, lists_of_classes)[0], has_typed_labels=True)
    listing.spare_columns = columns_for([labelled], listing.table["path"], is_spare)
    return listing


def neighbours_of(manifest: Path) -> list[str]:
    """The names of the files that the reading of a manifest may rest on."""
    names = os.listdir(manifest.parent)  # noqa: PTH208 - they may be a million images.
    return sorted(name for name in names if name != manifest.name and name.lower().endswith(READ_SUFFIXES))


def _with_lists_beside(listing: Listing, manifest: Path, neighbours: list[Parts]) -> Listing:
    """One list alone is passed over, since its ids may be those of other images that are numbered alike."""
    lists, paths = [parts for parts in neighbours if split_of(parts[0])], listing.table["path"]
    is_split = split_of(manifest.stem) or listing.table["split"].any()
    if is_split or len({split_of(name) for (name,) in lists}) < 2:
        return listing
    tables = Tables(manifest.parent, SideFiles(lists), {}, ImageIndex(manifest.parent, files_of(paths)), {})
    if 2 * len({path for located in tables.located for path in located.found or ()}) <= len(paths):
        return listing
    return with_given_splits(listing, {tables.name(located): located for located in tables.located})[0]


def _classes(listing: Listing) -> dict[str, str]:
    return dict(zip(listing.table["path"].tolist(), listing.table["label"].tolist(), strict=True))


def _with_splits(listing: Listing, tables: Tables) -> Listing:
    """Take the split that the data gives in any way, or ask about one that it seems to give."""
    if listing.has_typed_labels or "class" not in listing.layout:
        listing = with_folders_splits(listing)
    others = {tables.name(it): it for it in tables.located if it not in tables.combined}
    listing, used = with_given_splits(listing, others) if others else (listing, set())
    for name in used:
        tables.use(others[name])
    if not listing.table["split"].any():
        refuse_unread_splits(tables.unread)
        refuse_splits_in_names(listing)
    return listing


def _why_no_images(root: Path, files: Files) -> str:
    if unread := [str(problem) for problem in skipped(files, {}) if problem.severity == "warning"]:
        return "\n".join([f"{root} holds no images that nudg reads.", *unread])
    if archives := paths_of(with_suffix(files, ARCHIVE_SUFFIXES)):
        return f"{root} holds no images, but {some_of(archives)}. Unpack, or give one as the data."
    return (
        f"There are no images in {root}. {EXPECTED} If a table there names images elsewhere, give that file "
        "as the data, or their folder as --image-root."
    )


def _with_lent_columns(listing: Listing, tables: Tables, columns: Mapping[str, str]) -> Listing:
    """Subjects, say, may be in a table of their own, beside class folders or the table of labels."""
    wanted = {
        role: name
        for role, name in columns.items()
        if role in ROLES[2:]
        and name != NONE
        and not any(has_role(it.sheet.header, role, name) for it in tables.combined)
    }
    if not wanted:
        return listing
    cells = {role: listing.table[role].tolist() for role in ROLES}
    lent = columns_for(tables.located, cells["path"], bool)
    for role, places in match_columns(list(lent), wanted, f"No table has the {some_of(wanted)}", ()).items():
        if role in wanted:
            cells[role] = list(map(joined, zip(*([*lent.values()][at] for at in places), strict=True)))
    if "split" in wanted:
        cells["split"] = split_cells({wanted["split"]: cells["split"]})
    for located in tables.located:
        if any(has_role(located.sheet.header, *each) for each in wanted.items()):
            tables.use(located)
    table, problems = usable_rows(cells, cells["path"])
    whole = file_listing(listing.name, table, tables.index.root, listing.problems + problems, listing.reading)
    return replace(whole, has_typed_labels=listing.has_typed_labels, layout=listing.layout)


def _unlisted(examples: Files, paths: Iterable[str]) -> Iterator[Problem]:
    """The images that have been given no class, by the fewest folders that hold them."""
    listed = set(paths)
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
