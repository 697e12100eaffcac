"""Every file under a folder, and which of them are images."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path

from nudg.data.checks.problems import Problem
from nudg.data.images.decoding import DICOM_ADVICE, DICOM_SUFFIXES, IMAGE_SUFFIXES, begins_like_an_image
from nudg.data.listing import refuse_too_many

Parts = tuple[str, ...]
# The sorted names of the files in each folder.
Files = dict[Parts, list[str]]

_CLUTTER_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "__pycache__"}
_SUFFIX = re.compile(r"\.[a-z]\w*~?$", re.IGNORECASE)
# Pictures that nudg does not read.
_UNREAD = {
    "DICOM": DICOM_SUFFIXES,
    "JPEG XL": (".jxl",),
    "camera raw": (".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2", ".pef", ".raw"),
    "medical image": (".nii", ".nii.gz", ".nrrd", ".mha"),
    "microscopy": (".czi", ".nd2", ".lif", ".svs", ".ndpi"),
    "graphics": (".exr", ".hdr", ".psd", ".svg", ".eps", ".jxr", ".qoi", ".dds", ".pcx"),
    "video": (".mp4", ".mov", ".avi", ".mkv", ".webm"),
}


class _BareImage(str):
    """The name of a file that has no suffix, and is an image by its first bytes."""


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
            files[parts] = [_told_by_content(name, folder, parts) for name in sorted(names)]
            refuse_too_many(images := images + sum(map(is_image, files[parts])))
    return files, problems


def _told_by_content(name: str, folder: str, parts: Parts) -> str:
    is_bare = not _SUFFIX.search(name) and not any(map(is_hidden, (*parts, name)))
    return _BareImage(name) if is_bare and begins_like_an_image(Path(folder, name)) else name


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES) or isinstance(name, _BareImage)


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _CLUTTER_FOLDERS


def with_suffix(files: Files, suffixes: tuple[str, ...]) -> Files:
    return _those(files, lambda name: name.lower().endswith(suffixes))


def images_in(files: Files) -> Files:
    return _those(files, is_image)


def _those(files: Files, is_wanted: Callable[[str], bool]) -> Files:
    """Those that are not hidden, in the folders that have any."""
    return {
        parts: found
        for parts, names in files.items()
        if not any(map(is_hidden, parts))
        and (found := [name for name in names if name[0] != "." and is_wanted(name)])
    }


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
    return name if isinstance(name, _BareImage) else name.rpartition(".")[0] or name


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
        stems = set(map(stem, images.get(parts, ())))
        for name in names:
            path = "/".join((*parts, name))
            if in_hidden or is_hidden(name):
                found["hidden file"].append(path)
            elif not is_image(name) and path not in reported:
                kind = next((kind for kind in _UNREAD if name.lower().endswith(_UNREAD[kind])), None)
                # A raw file beside its JPEG is no loss.
                found[kind if kind and stem(name) not in stems else "non-image file"].append(path)
    for what, paths in found.items():
        more = f" and {len(paths) - 1} more." if len(paths) > 1 else "."
        if what in _UNREAD:
            advice = DICOM_ADVICE if what == "DICOM" else "nudg does not read those. Convert them to PNG."
            message = f"skipped this {what} file{more} {advice}"
            yield Problem(what.lower().replace(" ", "-"), paths[0], message)
        else:
            yield Problem("skipped", paths[0], f"skipped this {what}{more}", "note")
