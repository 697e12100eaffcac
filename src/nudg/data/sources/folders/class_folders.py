"""The listing of images that are sorted into folders by class."""

from collections import Counter
from pathlib import Path

import pandas as pd

from nudg.base.errors import UsageError
from nudg.data.images.decoding import IMAGEFOLDER_SUFFIXES
from nudg.data.listing import SOLE_DOMAIN, Listing, file_listing, text_column
from nudg.data.sources.folders.branches import Branching
from nudg.data.sources.folders.candidates import Layout
from nudg.data.sources.folders.file_names import read_names, roles_in_pattern
from nudg.data.sources.folders.placing import place_as_told, place_by_evidence
from nudg.data.sources.folders.tree import Tree
from nudg.data.sources.folders.walk import Files, Parts, paths_of
from nudg.data.sources.vocabulary import name_splits

_COLUMNS = {"class": "label", "domain": "domain", "split": "split", "subject": "subject"}


def read_class_folders(root: Path, files: Files, examples: Files, layout: Layout | None = None) -> Listing:
    """List the `examples` among the `files`, by the layout if one is given, and otherwise by the evidence."""
    levels = Branching(Tree(examples))
    pattern = layout[-1] if layout and roles_in_pattern(layout[-1]) else ""
    placing = (
        place_as_told(levels, layout[:-1] if pattern else layout) if layout else place_by_evidence(levels)
    )
    places = {folder: {"domain": SOLE_DOMAIN} | place for folder, place in placing.places.items()}
    # ImageFolder's order: by class folder, then by the path of each folder in it, then by file name.
    order = sorted(files, key=lambda parts: (parts[: placing.depth + 1], "/".join(parts)))

    kept = {folder: examples[folder] for folder in order if folder in places}
    table = pd.DataFrame({"path": text_column(paths_of(kept))})
    sizes = list(map(len, kept.values()))
    for role, column in _COLUMNS.items():
        table[column] = (
            text_column([places[at].get(role, "") for at in kept]).repeat(sizes).set_axis(table.index)
        )

    listed = None
    domain_folders = {(folder[: placing.depth], place["domain"]) for folder, place in places.items()}
    is_one_to_one = len(domain_folders) == len(dict(domain_folders)) == len({d for _, d in domain_folders})
    if pattern:
        table = _by_names(table, pattern)
    elif is_one_to_one and "split" not in placing.layout:
        table["position"], listed = _positions({at: files[at] for at in order}, kept, dict(domain_folders))
    reading = f"as {'/'.join([*placing.layout, pattern or 'image'])}"
    listing = file_listing(root.resolve().name, table, root, placing.problems, reading)
    listing.listed, listing.otherwise = listed or listing.listed, placing.otherwise
    listing.layout = placing.layout
    return listing


def _by_names(table: pd.DataFrame, pattern: str) -> pd.DataFrame:
    """The rows whose images' names fit the pattern, with what those say."""
    names = [path.rpartition("/")[2] for path in table["path"]]
    found = read_names(pattern, names)
    for role in set(roles_in_pattern(pattern)) - {"_"}:
        cells = [roles.get(role, "") for roles in found]
        splits = name_splits(set(cells))
        table[_COLUMNS[role]] = text_column(
            [splits.get(cell, "") for cell in cells] if role == "split" else cells
        )
        table = table.assign(path=table["path"].where(table[_COLUMNS[role]] != "", ""))
    if not table["path"].any():
        raise UsageError(
            f"The pattern '{pattern}' of --layout fits none of the file names, such as '{names[0]}'. "
            "In it, * stands for any text, # for a number and _ for any separator."
        )
    return table[table["path"] != ""]


def _positions(files: Files, kept: Files, domains: dict[Parts, str]) -> tuple[list[int], dict[str, int]]:
    """Each kept image's place in ImageFolder's listing of its domain, and the lengths of those listings."""
    depth = len(next(iter(domains)))
    listed: Counter[str] = Counter()
    positions: list[int] = []
    for parts, names in files.items():
        domain = domains.get(parts[:depth])
        if domain is None or len(parts) == depth:
            continue
        counted = [name for name in names if name.lower().endswith(IMAGEFOLDER_SUFFIXES)]
        places, own = range(listed[domain], listed[domain] + len(counted)), kept.get(parts, [])
        if own == counted:
            positions += places
        else:
            place_of = dict(zip(counted, places, strict=True))
            positions += (place_of.get(name, -1) for name in own)
        listed[domain] += len(counted)
    return positions, dict(listed)
