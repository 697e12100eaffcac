"""Whether the labels come from the folders or from the files beside the images. A doubt is a question."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import pandas as pd

from nudg.base.errors import UsageError
from nudg.data.checks.problems import question
from nudg.data.listing import Listing, file_listing
from nudg.data.sources.folders.file_names import find_pattern, layout_flag
from nudg.data.sources.side_files.evidence import rival_columns, unread_labels
from nudg.data.sources.side_files.in_folder import Tables, sorts_alike
from nudg.data.sources.tables.columns import roles_in
from nudg.data.sources.tables.locating import VersionsError
from nudg.data.sources.tables.manifest import Labelled, Located
from nudg.data.sources.vocabulary import has_verdict, is_harmless, nearest_split
from nudg.data.spelling import some_of


def weigh(by_folders: Listing, classes: Mapping[str, str], tables: Tables) -> Listing:
    """Class folders stand, unless tables name most of the images and say something else, or more."""
    sure: dict[Located, list[str]] = {found: found.labels.cells(found.sheet) for found in tables.sure}
    agreeing, rivals = [], []
    for located in tables.located:
        sheet = located.sheet
        usual = filter(any, map(sheet.column, sheet.usual_labels))
        columns = [sure[located]] if located in sure else list(usual)
        if any(sorts_alike(located.paths, cells, classes) for cells in columns):
            agreeing.append(located)
            tables.dismiss(sheet.path, "the folders give the same labels.", "note")
        elif columns and (sheet.header_row is not None or not is_harmless(sheet.path.stem)):
            rivals.append(located)
        elif not rival_columns(located, classes):
            tables.dismiss(sheet.path, "it gives no labels.", "note")

    is_confirmed = _name_most(agreeing, classes)
    is_odd = len(set(classes.values())) < 2 or any(it.kind == "layout" for it in by_folders.problems)
    if (
        ((sure or tables.questions) and _name_most(rivals, classes))
        or any(isinstance(error, VersionsError) for error in tables.questions)
        or (is_odd and not agreeing and any(it.severity != "note" for it in tables.unused.values()))
        or (is_confirmed and any(_says_more(found, by_folders) for found in tables.labelled))
    ):
        otherwise = f"To label by the folders, add {layout_flag(*by_folders.layout)}."
        try:
            return replace(tables.listing(), otherwise="" if agreeing or is_odd else otherwise)
        except UsageError as error:
            raise UsageError(f"{error}\n{otherwise}") from error

    listing = by_folders
    for located in tables.located:
        listing = _with_loose_images(listing, located, tables)
    if not is_confirmed:
        _refuse_other_labels(by_folders, classes, tables, [it for it in tables.located if it not in agreeing])
    return listing


def without_labels(refusal: UsageError, paths: Sequence[str], tables: Tables) -> UsageError:
    """Why the folders give no classes, with whatever else may."""
    unlabelled = {path for path in paths if nearest_split(path.split("/")[:-1]) == "test"}
    classes = dict.fromkeys([path for path in paths if path not in unlabelled] or paths, "")
    said = [refusal, *tables.unused.values(), *_unread(tables, classes)]
    if found := find_pattern(classes, "class"):
        options = {layout_flag(found[0]): f"classes {found[1]}"}
        said.append(question("The file names seem to hold the labels:", options))
    return UsageError("\n".join(map(str, said)))


def _name_most(tables: Sequence[Located], classes: Mapping[str, str]) -> bool:
    """Sidecars that a whole class lacks may mark where a defect is, so those are a question."""
    if not (named := {path for located in tables for path in located.found or ()} & classes.keys()):
        return False
    rest = Counter((path.rpartition("/")[0], classes[path]) for path in classes.keys() - named)
    rest = Counter({key: count for key, count in rest.items() if nearest_split(key[0].split("/")) != "test"})
    lacking = {name for _, name in rest} - {classes[path] for path in named}
    return len(named) > rest.total() and not (lacking and all(it.sheet.unit == "file" for it in tables))


def _says_more(found: Labelled, by_folders: Listing) -> bool:
    """A split alone is lent to the folders, whose names are better than a table's numbers."""
    own, known = roles_in(found.table), roles_in(by_folders.table)
    return own > known and not (own - known == {"split"} and found.table["label"].str.isdecimal().all())


def _refuse_other_labels(
    by_folders: Listing, classes: Mapping[str, str], tables: Tables, others: Sequence[Located]
) -> None:
    names = set(classes.values())
    keep = {layout_flag(*by_folders.layout): f"the folders' classes {some_of(names, 3)}"}
    for located in (it for it in others if it.sheet.path in tables.unused):
        # Among `good` and `bad`, a table of the bad ones only tells how they are bad.
        is_detail = has_verdict(names) and len({classes.get(path) for path in located.found or ()}) == 1
        flags = {} if is_detail or is_harmless(located.sheet.path.stem) else rival_columns(located, classes)
        if flags:
            cause = f"{tables.name(located)} may hold other labels for {len(located.found or ()):,} images."
            raise question(f"{cause} Choose:", flags | keep)
    if unread := _unread(tables, classes):
        raise question(f"{unread[0]} Or take the labels from the folders:", keep)
    if not has_verdict(names) and (found := find_pattern(classes, "class")):
        instead = "_" if "domain" in by_folders.layout or len(names) < 2 else "domain"
        levels = [instead if role == "class" else role for role in by_folders.layout]
        pattern, values = found
        options = {layout_flag(*levels, pattern): f"classes {values}"}
        if instead == "domain":
            flag = layout_flag(*by_folders.layout, pattern.replace("{class}", "{domain}"))
            options[flag] = f"domains {values}"
        raise question("The file names seem to hold other labels than the folders. Choose:", options | keep)


def _unread(tables: Tables, classes: Mapping[str, str]) -> list[str]:
    if not (names := unread_labels(tables.root, tables.unread, classes)):
        return []
    why = f" It was {problem.message}" if (problem := tables.unused.get(tables.root / names[0])) else ""
    return [
        f"{some_of(names, 3)} may hold labels, but nudg cannot tell from it which image has which.{why} Make "
        "a CSV file of it with the columns path and label, and give that as the data."
    ]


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
