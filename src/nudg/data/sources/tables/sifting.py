"""Which files of a data folder are worth opening as tables of labels."""

import re
from pathlib import Path

from nudg.data.images.decoding import IMAGE_SUFFIXES
from nudg.data.sources.folders.walk import Files, Parts, stem, with_suffix
from nudg.data.sources.tables.formats import TABLE_SUFFIXES
from nudg.data.sources.vocabulary import split_of, words

# More tables than this in one folder are a file for each image, such as its boxes or its caption.
_MOST_IN_A_FOLDER, _MOST_TABLES = 32, 256
_NOT_LABELS = {"submission", "prediction", "predictions", "preds", "readme", "license", "licence"}


def candidate_tables(root: Path, files: Files, images: Files) -> list[Parts]:
    """The files that may hold labels, the shallowest first."""
    found = []
    for folder, names in with_suffix(files, TABLE_SUFFIXES).items():
        if len(names) > _MOST_IN_A_FOLDER:
            common = max(TABLE_SUFFIXES, key=lambda suffix: sum(name.endswith(suffix) for name in names))
            names = [name for name in names if not name.endswith(common)]
        stems = set(map(stem, images.get(folder, ()))) if names else set()
        found += [
            (*folder, name)
            for name in names
            if stem(name) not in stems and _NOT_LABELS.isdisjoint(words(name)) and not name.startswith("~$")
        ]
    found = sorted(found, key=lambda parts: (len(parts), parts))[:_MOST_TABLES]
    return [parts for parts in found if _may_list_images(root.joinpath(*parts))]


def _may_list_images(path: Path) -> bool:
    """Most .txt and .json files are notes and settings, so those must mention an image or be named for it."""
    if path.suffix.lower() not in (".txt", ".json"):
        return True
    if path.suffix.lower() == ".txt" and (split_of(path.stem) or re.search("label|list", path.stem.lower())):
        return True
    try:
        with path.open("rb") as file:
            start = file.read(1 << 16).replace(b"\0", b"").lower()
    except OSError:
        return False
    return sum(start.count(suffix.encode()) for suffix in IMAGE_SUFFIXES) > 1
