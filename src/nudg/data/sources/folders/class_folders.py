"""The listing of images that are sorted into folders by class."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import pandas as pd

from nudg.data.images.decoding import IMAGEFOLDER_SUFFIXES
from nudg.data.listing import SOLE_DOMAIN, Listing, file_listing, text_column
from nudg.data.sources.folders.branches import Branching
from nudg.data.sources.folders.candidates import Layout
from nudg.data.sources.folders.placing import place_as_told, place_by_evidence
from nudg.data.sources.folders.tree import Tree
from nudg.data.sources.folders.walk import Files, Parts, paths_of

_COLUMNS = {"class": "label", "domain": "domain", "split": "split", "subject": "subject"}


def read_class_folders(root: Path, files: Files, examples: Files, layout: Layout | None = None) -> Listing:
    """List the `examples` among the `files`, by the layout if one is given, and otherwise by the evidence."""
    levels = Branching(Tree(examples))
    placing = place_as_told(levels, layout) if layout else place_by_evidence(levels)
    places = {folder: {"domain": SOLE_DOMAIN} | place for folder, place in placing.places.items()}
    # ImageFolder's order: by class folder, then by the path of each folder in it, then by file name.
    order = sorted(files, key=lambda parts: (parts[: placing.depth + 1], "/".join(parts)))

    kept = {folder: examples[folder] for folder in order if folder in places}
    table = pd.DataFrame({"path": text_column(paths_of(kept))})
    for role, column in _COLUMNS.items():
        table[column] = text_column([places[at].get(role, "") for at, names in kept.items() for _ in names])

    listed = None
    domain_folders = {(folder[: placing.depth], place["domain"]) for folder, place in places.items()}
    is_one_to_one = len(domain_folders) == len(dict(domain_folders)) == len({d for _, d in domain_folders})
    if is_one_to_one and "split" not in placing.layout:
        table["position"], listed = _positions({at: files[at] for at in order}, kept, dict(domain_folders))
    reading = f"as {'/'.join(placing.layout)}/image"
    listing = file_listing(root.resolve().name, table, root, placing.problems, reading)
    listing.listed = listed or listing.listed
    return replace(listing, otherwise=placing.otherwise, layout=placing.layout)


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
