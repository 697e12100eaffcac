"""A split that is given apart from the labels: by lists such as `train.txt`, or by another table's column."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import PurePath

from nudg.data.checks.problems import Problem, question
from nudg.data.listing import Listing, text_column
from nudg.data.sources.folders.walk import shared_folder, stem
from nudg.data.sources.tables.manifest import Located, split_places
from nudg.data.sources.tables.split_columns import NO_SPLIT, split_cells
from nudg.data.sources.vocabulary import beside_split, is_harmless, is_of_splits, name_splits, split_of
from nudg.data.spelling import some_of

# Lists that share more of the images than this are several ways to split them, and no slip.
_SLIPS = 0.05
_NEARLY_ALL = 0.9


def with_given_splits(listing: Listing, tables: Mapping[str, Located]) -> tuple[Listing, set[str]]:
    """The listing's own splits stay, but a list may hold out some that train. Also gives the tables used."""
    paths, before = listing.table["path"].tolist(), listing.table["split"].tolist()
    lists = _lists(
        tables, {path for path, split in zip(paths, before, strict=True) if split in ("", "train")}
    )
    if has_splits := any(before):
        lists = {key: named for key, named in lists.items() if key[1] not in set(before)}
    held_out = [named for (_, split), named in lists.items() if split != "train"]
    names = {name for name, _ in lists}
    if not held_out:
        listed = set().union(*lists.values())
        if (
            lists
            and len(listed) < _NEARLY_ALL * len(paths)
            and all(len(tables[it].sheet.header) == 1 for it in names)
        ):
            cause = f"{some_of(names)} lists {len(listed):,} of the {len(paths):,} images for training."
            raise question(
                f"{cause} List the others in a val.txt or test.txt beside it, or choose:", NO_SPLIT
            )
        return listing, set()
    _refuse_selections(lists, tables, sum(split in ("", "train") for split in before))

    splits: dict[str, str] = {}
    disputed = set()
    for (_, split), named in sorted(lists.items(), key=lambda each: each[0][1] != "train"):
        # One such as trainval.txt holds the whole of another.
        own = named.difference(*(it for it in held_out if it < named)) if split == "train" else named
        disputed |= {path for path in own if splits.get(path, split) != split}
        splits |= dict.fromkeys(own, split)
    if len(disputed) > max(1, _SLIPS * len(splits)):
        cause = (
            f"{some_of(names)} put {len(disputed):,} images in more than one split, such as {min(disputed)}."
        )
        raise question(f"{cause} Keep the lists of one split and move the others away, or choose:", NO_SPLIT)
    problems = [
        Problem("leak", path, "it is listed for two splits, and does not train.") for path in sorted(disputed)
    ]
    rest = "" if any(split == "train" for _, split in lists) else "train"
    cells = text_column(
        [splits.get(path, split if has_splits else rest) for path, split in zip(paths, before, strict=True)]
    )
    if unlisted := [path for path, cell in zip(paths, cells, strict=True) if not cell]:
        message = f"left out: no list gives a split to {len(unlisted):,} images, such as this."
        problems.append(Problem("no-split", unlisted[0], message))
    reading = f"{listing.reading}, with splits from {some_of(names, 3)}"
    whole = replace(
        listing,
        table=listing.table.assign(split=cells),
        reading=reading,
        problems=listing.problems + problems,
    )
    return whole.only(cells != ""), names


def with_folders_splits(listing: Listing) -> Listing:
    """Where a listing has no splits, and its images are in folders that do."""
    if listing.table["split"].any():
        return listing
    folders = [path.rpartition("/")[0] for path in listing.table["path"]]
    above = len(shared_folder(folder.split("/") for folder in set(folders)))
    named = {folder: next(filter(split_of, folder.split("/")[above:]), "") for folder in set(folders)}
    splits = name_splits(named.values())
    if len(set(splits.values())) < 2 or any(folder and not name for folder, name in named.items()):
        return listing
    cells = text_column([splits.get(named[folder], "train") for folder in folders])
    return replace(listing, table=listing.table.assign(split=cells))


def split_name(name: str) -> str:
    """A table's own name if that mentions a split, or else that of its nearest folder which does."""
    return next(filter(split_of, reversed(stem(name).split("/"))), "")


def _refuse_selections(
    lists: Mapping[tuple[str, str], set[str]], tables: Mapping[str, Located], count: int
) -> None:
    """A name such as `test_hard` is no split's, unless lists such as `lab_train` and `lab_test` have all."""
    odd = {
        (name, split): beside_split(split_name(name))
        for name, split in lists
        if not (
            is_of_splits(split_name(name)) or split_places(tables[name].sheet, [tables[name].path_column])
        )
    }
    stems = {rest for (_, split), rest in odd.items() if split == "train"}
    paired = {key for key, rest in odd.items() if rest in stems}
    if len(set().union(*(lists[key] for key in paired))) >= _NEARLY_ALL * count:
        odd = {key: rest for key, rest in odd.items() if key not in paired}
    for name, split in odd:
        given = (named for key, named in lists.items() if key[1] == split and key not in odd)
        if lists[name, split].difference(*given):
            cause = f"{name} lists {len(lists[name, split]):,} images, which may or may not be a split."
            raise question(
                f"{cause} Call it {split}{PurePath(name).suffix}, move it away, or choose:", NO_SPLIT
            )


def _lists(tables: Mapping[str, Located], paths: set[str]) -> dict[tuple[str, str], set[str]]:
    """Those of these images that each table gives to each split."""
    said: dict[tuple[str, str], set[str]] = {}
    for name, located in tables.items():
        if places := split_places(sheet := located.sheet, [located.path_column]):
            cells = split_cells({sheet.header[at]: sheet.column(at) for at in places})
        else:
            cells = [split_name(name) if not is_harmless(stem(name.rpartition("/")[2])) else ""] * len(
                located.paths
            )
        for path, cell in zip(located.paths, cells, strict=True):
            if cell and path in paths:
                said.setdefault((name, cell), set()).add(path)
    splits = name_splits({cell for _, cell in said})
    lists: dict[tuple[str, str], set[str]] = {}
    for (name, cell), named in said.items():
        if cell not in splits:
            raise question(
                f"{name} has the split '{cell}'. Call it train, validation or test, or choose:", NO_SPLIT
            )
        lists.setdefault((name, splits[cell]), set()).update(named)
    return lists
