"""Which files of a data folder are worth opening, and which say by their names that they must be."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import filterfalse
from pathlib import Path

from nudg.data.images.decoding import IMAGE_SUFFIXES
from nudg.data.sources.folders.walk import Files, Parts, is_image, stem, with_suffix
from nudg.data.sources.tables.documents import DOCUMENTS
from nudg.data.sources.tables.formats import TABLE_SUFFIXES
from nudg.data.sources.tables.locating import ImageIndex
from nudg.data.sources.vocabulary import is_of_classes, is_of_labels, is_of_splits, split_of, words

_NOTES = (*DOCUMENTS, ".txt")
_SIDECARS = (*_NOTES, ".csv", ".cls", ".label", ".lbl")
READ_SUFFIXES = (*TABLE_SUFFIXES, *_SIDECARS, ".names")
# Programs keep labels in these too, and nudg does not read them.
_OPAQUE = (
    *(".mat", ".npy", ".npz", ".pkl", ".pickle", ".pt", ".h5", ".hdf5", ".db", ".sqlite", ".sqlite3"),
    *(".rds", ".rdata", ".feather", ".arrow", ".dat", ".geojson", ".toml", ".arff", ".numbers", ".md", ""),
)
# More tables than this in one folder are a file for each of something, and no lists.
_MOST_IN_A_FOLDER, _MOST_TABLES = 32, 256
_TRIED, _TRIED_IDS = 8, 64
_NOT_LABELS = {"submission", "prediction", "predictions", "preds", "readme", "license", "licence", "thumbs"}


@dataclass
class SideFiles:
    """
    Attributes:
        tables: Those that may list images, the shallowest first.
        sidecars: By suffix, those that are each named for one image.
        others: The rest that could hold labels, a few of each folder.
    """

    tables: list[Parts] = field(default_factory=list)
    sidecars: dict[str, list[Parts]] = field(default_factory=dict)
    others: list[Parts] = field(default_factory=list)


def sift(root: Path, files: Files, index: ImageIndex | None = None) -> SideFiles:
    """Without an index of the images, no file is a sidecar."""
    side = SideFiles()
    tables: list[Parts] = []
    for suffix, found in _by_folder_and_suffix(files):
        if is_many := len(found) > _MOST_IN_A_FOLDER:
            tried = found[:: len(found) // _TRIED]
        else:
            tried = found = [
                it for it in found if _NOT_LABELS.isdisjoint(words(it[-1])) and it[-1][:2] != "~$"
            ]
        paired = [
            it for it in tried if index and not _is_a_list(stem(it[-1])) and index.has_stem(stem(it[-1]))
        ]
        if paired and 2 * len(paired) >= len(tried):
            if suffix in _SIDECARS:
                side.sidecars.setdefault(suffix, []).extend(found if is_many else paired)
            else:
                side.others.append(paired[0])
            tried = [] if is_many else [it for it in found if it not in paired]
        lists = _lists_among(found) if is_many else tried
        (tables if suffix in TABLE_SUFFIXES else side.others).extend(lists)
        side.others += [it for it in tried if it not in lists]
    for parts in sorted(tables, key=lambda parts: (len(parts), parts))[:_MOST_TABLES]:
        (side.tables if _may_list_images(root.joinpath(*parts), index) else side.others).append(parts)
    return side


def _by_folder_and_suffix(files: Files) -> Iterator[tuple[str, list[Parts]]]:
    known = {*READ_SUFFIXES, *_OPAQUE}
    for folder, names in with_suffix(files, ("",)).items():
        kinds: dict[str, list[Parts]] = {}
        for name in filterfalse(is_image, names):
            if (suffix := name[name.rfind(".") :].lower() if "." in name else "") in known:
                kinds.setdefault(suffix, []).append((*folder, name))
        yield from kinds.items()


def _lists_among(many: list[Parts]) -> list[Parts]:
    """Such as `classes.txt` and `val.txt`, but not VOC's `person_val.txt`, of which each class has one."""
    ends = [parts[-1].partition("_")[2] for parts in many]
    counts = Counter(filter(None, ends))
    return [
        it for it, end in zip(many, ends, strict=True) if counts[end] <= _TRIED and _is_a_list(stem(it[-1]))
    ]


def _is_a_list(name: str) -> bool:
    return not re.search(r"\d", name) and (is_of_labels(name) or is_of_splits(name) or is_of_classes(name))


def _may_list_images(path: Path, index: ImageIndex | None) -> bool:
    """Most text files and documents are notes and settings, so those must mention images or labels."""
    if path.suffix.lower() not in _NOTES or is_of_labels(path.stem) or is_of_splits(path.stem):
        return True
    if path.suffix.lower() == ".txt" and (split_of(path.stem) or re.search("label|list", path.stem.lower())):
        return True
    ids = {word for word in re.findall(r"[\w-]+", start_of(path)) if not (word.isdecimal() or word.isalpha())}
    return count_images(path) > 1 or bool(
        index and sum(map(index.has_stem, sorted(ids)[:: len(ids) // _TRIED_IDS + 1])) > 2
    )


def count_images(path: Path) -> int:
    """How many the start of a file mentions."""
    return sum(map(start_of(path).count, IMAGE_SUFFIXES))


def start_of(path: Path) -> str:
    """In lower case, whatever its format."""
    try:
        with path.open("rb") as file:
            return file.read(1 << 16).replace(b"\0", b"").decode(errors="replace").lower()
    except OSError:
        return ""


def title_of(parts: Parts) -> str:
    """A file's name, or its folder's if that says more, as with `labels/1.mat`."""
    return parts[-2] if len(parts) > 1 and is_of_labels(parts[-2]) else Path(parts[-1]).stem
