"""Open every image once, to learn whether it can be read, its size, and what it looks like."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nudg.base.errors import RunError
from nudg.base.machine import map_ahead
from nudg.base.progress import task
from nudg.base.seeds import digest
from nudg.data.cache.store import RowStore
from nudg.data.checks.facts import FACTS, examine
from nudg.data.checks.problems import Problem
from nudg.data.images.traits import WARNINGS
from nudg.data.listing import Listing, Rows

# Opening a small image is mostly Python, which threads cannot share. So many repay starting processes.
_WORTH_PROCESSES = 2000
# Enters every key. Raise it when the facts of some file change, so that those in the cache are passed over.
_FACTS_VERSION = 2


def survey(listing: Listing) -> tuple[Rows, NDArray[Any], list[Problem]]:
    """The readable rows of the listing, their `FACTS`, and what is wrong with any image.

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

    def produce(missing: Rows) -> Iterator[NDArray[Any] | None]:
        # Large chunks cost less to hand out, and small ones keep every worker busy to the end.
        size = min(max(len(missing) // 512, 32), 128)
        chunks = [rows[missing[start : start + size]].tolist() for start in range(0, len(missing), size)]
        sources = ([listing.fetch(row) for row in chunk] for chunk in chunks)
        findings = map_ahead(examine, sources, processes=len(missing) >= _WORTH_PROCESSES)
        with task("Checking images", len(missing)) as advance:
            for chunk, (facts, faults) in zip(chunks, findings, strict=True):
                for place, row in enumerate(chunk):
                    if place in faults:
                        problems.append(Problem("unreadable", paths[row], f"left out: {faults[place]}."))
                        yield None
                    elif _still_has(listing, row, stamps[row]):
                        yield facts[place]
                    else:
                        raise changed(paths[row])
                advance(len(chunk))

    keys = np.fromiter(stamps.values(), np.uint64, len(stamps)) ^ np.uint64(_FACTS_VERSION)
    facts, readable = RowStore("survey", FACTS).gather(keys, produce)
    rows, facts = rows[readable], facts[readable]
    if problems and not len(rows):  # The error that there are no images should come with a cause.
        problems[0] = replace(problems[0], severity="error")
    for trait, (kind, message) in WARNINGS.items():
        problems += [Problem(kind, paths[row], message) for row in rows[facts["traits"] & trait > 0]]
    return rows, facts, problems


def changed(path: str) -> RunError:
    return RunError(
        f"{path} has changed since this command began. Repeat the command once nothing is changing the data. "
        "If it stops here again, run `nudg cache --clear`."
    )


def _still_has(listing: Listing, row: int, stamp: int) -> bool:
    """Facts are kept under a stamp only if it was the image's both before and after they were read."""
    try:
        return digest(listing.stamp(row)) == stamp
    except OSError:
        return False
