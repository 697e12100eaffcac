"""Images in folders."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from nudg.base.errors import UsageError
from nudg.data.checks.problems import Problem
from nudg.data.images.decoding import IMAGE_SUFFIXES, IMAGEFOLDER_SUFFIXES
from nudg.data.listing import SOLE_DOMAIN, SPLIT_NAMES, Listing, file_listing, refuse_too_many
from nudg.data.sources.layout import EXPECTED, Parts, read_layout

_CLUTTER_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "__pycache__"}


def read_folder(root: Path) -> Listing:
    files, problems = walk(root)
    images = {
        parts: shown
        for parts, names in files.items()
        if (shown := [name for name in names if is_image(parts, name)])
    }
    if not images:
        raise UsageError(f"There are no images in {root}. {EXPECTED}")
    places, notes = read_layout({parts: len(names) for parts, names in images.items()})
    problems += [*notes, *_skipped(files)]
    for parts in sorted(images.keys() - places.keys()):
        message = "left out: it is in no class folder. Move it into one."
        problems += [Problem("no-class", "/".join((*parts, name)), message) for name in images[parts]]

    domain_of = {folder: domain for folder, domain, _ in places.values()}
    depth = len(next(iter(domain_of)))
    listed: Counter[str] = Counter()
    rows = []
    # ImageFolder's order: by class folder, then by the path of each folder in it, then by file name.
    for parts in sorted(files, key=lambda parts: (parts[: depth + 1], "/".join(parts))):
        domain = domain_of.get(parts[:depth])
        if domain is None or len(parts) == depth:
            continue
        for name in files[parts]:
            counted = name.lower().endswith(IMAGEFOLDER_SUFFIXES)
            if parts in places and is_image(parts, name):
                rows.append(
                    ("/".join((*parts, name)), places[parts][2], domain, listed[domain] if counted else -1)
                )
            listed[domain] += counted
    table = pd.DataFrame(rows, columns=["path", "label", "domain", "position"], dtype=object)
    table["position"] = table["position"].astype(int)

    splits = {domain: SPLIT_NAMES.get(domain.lower()) for domain in domain_of.values()}
    if len(splits) > 1 and all(splits.values()) and "train" in splits.values():
        message = f"The folders {', '.join(splits)} are read as the splits of one domain."
        problems.append(Problem("split-folders", "", message, "note"))
        table = table.assign(split=table["domain"].map(splits), domain=SOLE_DOMAIN).drop(columns="position")
        return file_listing(root.resolve().name, table, root, problems)
    if "train" in splits.values() and not all(splits.values()):
        message = (
            f"The folders {', '.join(splits)} are read as domains, and each trains unless it is a --target. "
            "If they are splits, name them train, validation and test."
        )
        problems.append(Problem("split-folders", "", message))
    listing = file_listing(root.resolve().name, table, root, problems)
    listing.listed = dict(listed)
    return listing


def is_image(parts: Parts, name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES) and not any(map(_is_hidden, (*parts, name)))


def walk(root: Path) -> tuple[dict[Parts, list[str]], list[Problem]]:
    """The sorted file names of every folder, through links but not around a loop of them."""
    files: dict[Parts, list[str]] = {}
    problems = []
    images = 0

    def visit(parts: Parts, ancestors: frozenset[Path]) -> None:
        nonlocal images
        folder = root.joinpath(*parts)
        real = folder.resolve()
        if real in ancestors:
            problems.append(Problem("skipped", "/".join(parts), "a link to a folder above it.", "note"))
            return
        try:
            with os.scandir(folder) as scan:
                entries = sorted((entry.name, entry.is_dir()) for entry in scan)
        except OSError as error:
            message = f"left out: the folder cannot be opened ({error.strerror})."
            problems.append(Problem("unreadable", "/".join(parts), message))
            return
        files[parts] = [name for name, is_folder in entries if not is_folder]
        images += sum(name.lower().endswith(IMAGE_SUFFIXES) for name in files[parts])
        refuse_too_many(images)
        for name, is_folder in entries:
            if is_folder:
                visit((*parts, name), ancestors | {real})

    visit((), frozenset())
    return files, problems


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _CLUTTER_FOLDERS


def _skipped(files: dict[Parts, list[str]]) -> Iterator[Problem]:
    found = defaultdict(list)
    parents = {parts[:-1] for parts in files if parts}
    for parts, names in files.items():
        in_hidden = any(map(_is_hidden, parts))
        if not names and parts not in parents and not in_hidden:
            found["empty folder"].append("/".join(parts))
        for name in names:
            if in_hidden or _is_hidden(name):
                found["hidden file"].append("/".join((*parts, name)))
            elif not name.lower().endswith(IMAGE_SUFFIXES):
                found["non-image file"].append("/".join((*parts, name)))
    for what, paths in found.items():
        message = f"skipped this {what}" + (f" and {len(paths) - 1} more." if len(paths) > 1 else ".")
        yield Problem("skipped", paths[0], message, "note")
