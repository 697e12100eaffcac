"""The listing of images that are sorted into folders by class."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from nudg.data.checks.problems import Problem
from nudg.data.images.decoding import IMAGEFOLDER_SUFFIXES
from nudg.data.listing import SOLE_DOMAIN, Listing, file_listing, text_column
from nudg.data.sources.folders.branches import Branching
from nudg.data.sources.folders.candidates import Layout
from nudg.data.sources.folders.placing import Placing, place_as_told, place_by_evidence
from nudg.data.sources.folders.tree import Tree
from nudg.data.sources.folders.walk import Files, Parts

_COLUMNS = {"class": "label", "domain": "domain", "split": "split", "subject": "subject"}
_NAMED_ONE_BY_ONE = 5


def read_class_folders(root: Path, files: Files, examples: Files, layout: Layout | None = None) -> Listing:
    """List the `examples` among the `files`, by the layout if one is given, and otherwise by the evidence."""
    tree = Tree(examples)
    placing = place_as_told(Branching(tree), layout) if layout else place_by_evidence(Branching(tree))
    places = {folder: {"domain": SOLE_DOMAIN} | place for folder, place in placing.places.items()}
    # ImageFolder's order: by class folder, then by the path of each folder in it, then by file name.
    order = sorted(files, key=lambda parts: (parts[: placing.depth + 1], "/".join(parts)))

    columns: dict[str, list[str]] = {"path": [], **{column: [] for column in _COLUMNS.values()}}
    for folder in filter(places.__contains__, order):
        prefix, names = "/".join(folder), examples[folder]
        columns["path"] += [f"{prefix}/{name}" for name in names]
        for role, column in _COLUMNS.items():
            columns[column] += [places[folder].get(role, "")] * len(names)
    table = pd.DataFrame({name: text_column(cells) for name, cells in columns.items()})

    listed = None
    domain_folders = {(folder[: placing.depth], place["domain"]) for folder, place in places.items()}
    is_one_to_one = len(domain_folders) == len(dict(domain_folders)) == len({d for _, d in domain_folders})
    if is_one_to_one and "split" not in placing.layout:
        kept = {folder: examples[folder] for folder in places}
        table["position"], listed = _positions({at: files[at] for at in order}, kept, dict(domain_folders))
    problems = [*placing.problems, *_without_class(tree, placing)]
    listing = file_listing(root.resolve().name, table, root, problems, f"as {'/'.join(placing.layout)}/image")
    listing.listed, listing.otherwise = listed or listing.listed, placing.otherwise
    listing.layout = placing.layout
    return listing


def _positions(files: Files, kept: Files, domains: dict[Parts, str]) -> tuple[list[int], dict[str, int]]:
    """Each kept image's place in ImageFolder's listing of its domain, and the lengths of those listings."""
    depth = len(next(iter(domains)))
    listed: Counter[str] = Counter()
    positions = []
    for parts, names in files.items():
        domain = domains.get(parts[:depth])
        if domain is None or len(parts) == depth:
            continue
        wanted, count = set(kept.get(parts, ())), listed[domain]
        for name in names:
            counted = name.lower().endswith(IMAGEFOLDER_SUFFIXES)
            if name in wanted:
                positions.append(count if counted else -1)
            count += counted
        listed[domain] = count
    return positions, dict(listed)


def _without_class(tree: Tree, placing: Placing) -> Iterator[Problem]:
    for folder, count in tree.tops(tree.images.keys() - placing.places.keys()).items():
        if count <= _NAMED_ONE_BY_ONE and len(tree.images.get(folder, ())) == count:
            message = "left out: it is in no class folder. Move it into one."
            yield from (
                Problem("no-class", "/".join((*folder, name)), message) for name in tree.images[folder]
            )
        else:
            message = f"left out: its {count:,} images are in no class folder of this layout."
            yield Problem("no-class", "/".join(folder) or ".", message)
