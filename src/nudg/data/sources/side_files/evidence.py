"""Signs that the labels or splits are elsewhere than nudg would take them from. Each one is a question."""

import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path

from nudg.base.errors import UsageError
from nudg.data.checks.problems import question
from nudg.data.listing import Listing
from nudg.data.sources.folders.file_names import find_pattern, layout_flag
from nudg.data.sources.folders.walk import Parts, stem
from nudg.data.sources.side_files.class_lists import read_class_list
from nudg.data.sources.side_files.sifting import count_images, start_of, title_of
from nudg.data.sources.tables.columns import ROLES, has_role, is_spare, names_labels, usual_key
from nudg.data.sources.tables.label_columns import NoLabelsError, find_labels
from nudg.data.sources.tables.manifest import Located
from nudg.data.sources.tables.split_columns import NO_SPLIT
from nudg.data.sources.vocabulary import (
    is_harmless,
    is_of_labels,
    is_of_splits,
    names_a_grade,
    names_an_occasion,
    names_annotator,
    split_of,
)
from nudg.data.spelling import some_of, spelling_key

# Among other columns these only describe the subject.
_OF_A_PERSON = ("sex", "gender", "race", "ethnicity", "laterality", "side", "view")
_FEW_COLUMNS, _FEW_GRADES, _LONGEST, _MANY_NAMES = 3, 10, 60, 50


def rival_columns(located: Located, classes: Mapping[str, str]) -> dict[str, str]:
    """The flag for each column that could hold labels which the folders do not give, and its classes."""
    sheet, rivals = located.sheet, {}
    for place, title in enumerate(sheet.header):
        rows = zip(located.paths, sheet.column(place), strict=True)
        cells = [(classes.get(path), cell) for path, cell in rows if cell]
        values = {cell for _, cell in cells}
        if place == located.path_column or not 1 < len(values) < len(cells):
            continue
        folders = {folder for folder, _ in cells}
        if None not in folders and len(set(cells)) == len(folders):  # It follows from the folder.
            if len(values) == len(folders) and not (_tells_something_else(title) or sheet.usual_labels):
                return {}  # It is the label, and confirms the folders.
        elif names_labels(title) or _may_be_labels(title, values, len(cells), len(sheet.header)):
            rivals[f"--label-column {shlex.quote(title)}"] = f"classes {some_of(values, 3)}"
    return rivals


def has_own_labels(located: Located, columns: Mapping[str, str]) -> bool:
    """Whether any of its columns may be the labels, under whatever name."""
    sheet = located.sheet
    if sheet.usual_labels or "label" in columns:
        return bool(sheet.usual_labels) or has_role(sheet.header, "label", columns["label"])
    are_votes = sum(map(names_annotator, sheet.header)) > 1
    others = {
        at
        for at, title in enumerate(sheet.header)
        if (_tells_something_else(title) and not (are_votes and names_annotator(title)))
        or (len(sheet.header) > 2 and usual_key(title) in _OF_A_PERSON)
        or any(has_role([title], role, columns.get(role, role)) for role in ROLES[2:])
    }
    try:
        find_labels(sheet, {located.path_column, *others})
    except UsageError as error:
        return not isinstance(error, NoLabelsError)
    return True


def _tells_something_else(title: str) -> bool:
    last = title.rpartition(".")[2]
    return is_harmless(title) or is_spare(last) or names_an_occasion(last) or names_annotator(last)


def _may_be_labels(title: str, values: set[str], rows: int, columns: int) -> bool:
    if 2 * len(values) > rows or _tells_something_else(title):
        return False
    if columns > 2 and usual_key(title) in _OF_A_PERSON:
        return False
    if all(value.lower() in ("true", "false") or value.lstrip("-").isdecimal() for value in values):
        return names_a_grade(title) or (columns <= _FEW_COLUMNS and len(values) <= _FEW_GRADES)
    are_words = all(len(value) <= _LONGEST and value[0].isalpha() and "/" not in value for value in values)
    return are_words and not all(map(split_of, values))


def unread_labels(root: Path, files: Iterable[Parts], classes: Mapping[str, str]) -> list[str]:
    """Of files that were not read, those that have the name of a table of labels, or mention the images."""
    known, found = set(map(spelling_key, set(classes.values()))) - {""}, []
    for parts in files:
        path = root.joinpath(*parts)
        mentions = (
            0 if path.suffix.lower() in (".txt", ".md", "") or is_harmless(path.stem) else count_images(path)
        )
        if not is_of_labels(title_of(parts)) and mentions <= min(len(classes) / 2, _MANY_NAMES):
            continue
        start = spelling_key(start_of(path))
        speaks_of_classes = 2 * sum(name in start for name in known if not name.isdecimal()) > len(known)
        is_about_classes = speaks_of_classes and not count_images(path)
        if start and not is_about_classes and not read_class_list(path):
            found.append("/".join(parts))
    return found


def refuse_splits_in_names(listing: Listing) -> None:
    if found := find_pattern(dict.fromkeys(listing.table["path"].tolist(), ""), "split"):
        cause = f"The file names seem to give the splits {found[1]}."
        if "class" not in listing.layout:
            raise question(f"{cause} Put them in a column 'split', or choose:", NO_SPLIT)
        raise question(f"{cause} Choose:", {layout_flag(*listing.layout, found[0]): "takes them"} | NO_SPLIT)


def refuse_unread_splits(files: Iterable[Parts]) -> None:
    """A lone `test.csv` whose images are not there is what a competition leaves."""
    named = {"/".join(parts): title for parts in files if is_of_splits(title := stem(parts[-1]))}
    splits = {split_of(title) for title in named.values()}
    if len(splits) > 1 or None in splits:
        cause = f"{some_of(named, 3)} may give a split, but nudg cannot tell from it which image is in which."
        raise question(f"{cause} List the images in train.txt, val.txt and test.txt, or choose:", NO_SPLIT)
