"""Every file under a folder, and which of them are images."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path

from nudg.data.checks.problems import Problem
from nudg.data.images.decoding import DICOM_ADVICE, DICOM_SUFFIXES, IMAGE_SUFFIXES
from nudg.data.listing import refuse_too_many

Parts = tuple[str, ...]
# The sorted names of the files in each folder.
Files = dict[Parts, list[str]]

_CLUTTER_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "__pycache__"}


def walk(root: Path) -> tuple[Files, list[Problem]]:
    """Goes through links, but not around a loop of them."""
    files: Files = {}
    real: dict[Parts, Path] = {}
    problems, images = [], 0

    def report(error: OSError) -> None:
        message = f"left out: the folder cannot be opened ({error.strerror})."
        problems.append(Problem("unreadable", Path(error.filename).relative_to(root).as_posix(), message))

    for folder, subfolders, names in os.walk(root, onerror=report, followlinks=True):
        parts = Path(folder).relative_to(root).parts
        real[parts] = Path(folder).resolve()
        if any(real[parts[:depth]] == real[parts] for depth in range(len(parts))):
            problems.append(Problem("skipped", "/".join(parts), "a link to a folder above it.", "note"))
            subfolders.clear()
        else:
            subfolders.sort()
            files[parts] = sorted(names)
            refuse_too_many(images := images + sum(name.lower().endswith(IMAGE_SUFFIXES) for name in names))
    return files, problems


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _CLUTTER_FOLDERS


def with_suffix(files: Files, suffixes: tuple[str, ...]) -> Files:
    """Those of some kinds that are not hidden, in the folders that have any."""
    return {
        parts: found
        for parts, names in files.items()
        if not any(map(is_hidden, parts))
        and (found := [name for name in names if name[0] != "." and name.lower().endswith(suffixes)])
    }


def images_in(files: Files) -> Files:
    return with_suffix(files, IMAGE_SUFFIXES)


def paths_of(files: Files) -> list[str]:
    prefixes = {parts: "/".join((*parts, "")) for parts in files}
    return [prefix + name for parts, prefix in prefixes.items() for name in files[parts]]


def files_of(paths: Iterable[str]) -> Files:
    files: Files = {}
    for *folders, name in (path.split("/") for path in paths):
        files.setdefault(tuple(folders), []).append(name)
    return files


def shared_folder(folders: Iterable[Sequence[str]]) -> Parts:
    """The deepest one that holds them all."""
    levels = takewhile(lambda names: len(set(names)) == 1, zip(*folders, strict=False))
    return tuple(names[0] for names in levels)


def stem(name: str) -> str:
    return name.rpartition(".")[0]


def skipped(files: Files, images: Files, reported: Collection[str] = ()) -> Iterator[Problem]:
    """Count what is no image, apart from the files that have been `reported` already."""
    found = defaultdict(list)
    parents = {parts[:-1] for parts in files if parts}
    for parts, names in files.items():
        in_hidden = any(map(is_hidden, parts))
        if not names and parts not in parents and not in_hidden:
            found["empty folder"].append("/".join(parts))
        if len(names) == len(images.get(parts, ())):
            continue
        for name in names:
            path = "/".join((*parts, name))
            if in_hidden or is_hidden(name):
                found["hidden file"].append(path)
            elif not name.lower().endswith(IMAGE_SUFFIXES) and path not in reported:
                is_dicom = name.lower().endswith(DICOM_SUFFIXES)
                found["DICOM file" if is_dicom else "non-image file"].append(path)
    for what, paths in found.items():
        message = f"skipped this {what}" + (f" and {len(paths) - 1} more." if len(paths) > 1 else ".")
        if what == "DICOM file":
            yield Problem("dicom", paths[0], f"{message} {DICOM_ADVICE}")
        else:
            yield Problem("skipped", paths[0], message, "note")
