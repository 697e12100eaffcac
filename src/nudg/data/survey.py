"""Open every image once, to learn whether it can be read, its size, and what it looks like."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from nudg.base.machine import map_ahead
from nudg.base.progress import task
from nudg.data.decoding import Encoded, UnreadableImageError, decode, read_bytes
from nudg.data.listing import Listing, Rows, digest
from nudg.data.problems import Problem
from nudg.data.store import RowStore

THUMBNAIL_SIDE = 12
FACTS = np.dtype(
    [("digest", "<u8"), ("size", "<i4", 2), ("thumbnail", "u1", (THUMBNAIL_SIDE, THUMBNAIL_SIDE, 3))]
)
# Handing a thread one small image at a time costs as much as decoding it.
_CHUNK = 16


def survey(listing: Listing) -> tuple[Rows, NDArray[Any], list[Problem]]:
    """The readable rows of the listing, their `FACTS`, and what is wrong with the others.

    Only images that are new or changed since the last survey are opened.
    """
    paths = listing.table["path"].tolist()
    problems: list[Problem] = []
    stamps = {}
    for row in range(len(paths)):
        try:
            stamps[row] = digest(listing.stamp(row))
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or error
            problems.append(Problem("missing", paths[row], f"left out: {reason}; correct the path."))
    rows = np.fromiter(stamps, np.intp, len(stamps))

    def examine(indices: Rows) -> list[tuple[int, NDArray[Any] | Problem]]:
        return [(index, _facts(listing.fetch(int(rows[index])), paths[rows[index]])) for index in indices]

    def produce(missing: Rows) -> Iterator[tuple[int, NDArray[Any]]]:
        chunks = (missing[start : start + _CHUNK] for start in range(0, len(missing), _CHUNK))
        with task("Checking images", len(missing)) as advance:
            for index, facts in itertools.chain.from_iterable(map_ahead(examine, chunks)):
                advance(1)
                if isinstance(facts, Problem):
                    problems.append(facts)
                else:
                    yield index, facts

    store = RowStore("survey", FACTS)
    slots = store.fill(np.fromiter(stamps.values(), np.uint64, len(stamps)), produce)
    return rows[slots >= 0], store.read(slots[slots >= 0]), problems


def content_digest(source: bytes | Image.Image) -> int:
    return digest(source if isinstance(source, bytes) else str(source.size).encode() + source.tobytes())


def _facts(source: Encoded, path: str) -> NDArray[Any] | Problem:
    try:
        content = read_bytes(source) if isinstance(source, Path) else source
        image, size = decode(content, at_least=4 * THUMBNAIL_SIDE)
    except UnreadableImageError as error:
        return Problem("unreadable", path, f"left out: {error}.".replace("..", "."))
    thumbnail = image.resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BOX)
    return np.array((content_digest(content), size, np.asarray(thumbnail)), FACTS)
