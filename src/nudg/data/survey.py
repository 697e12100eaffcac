"""Open every image once, to learn whether it can be read, its size, and what it looks like."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nudg.base.machine import map_ahead
from nudg.base.progress import task
from nudg.base.seeds import digest
from nudg.data.facts import FACTS, examine
from nudg.data.listing import Listing, Rows
from nudg.data.problems import Problem
from nudg.data.store import RowStore

_CHUNK = 32
# Opening a small image is mostly Python, which threads cannot share. So many repay starting processes.
_WORTH_PROCESSES = 2000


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

    def produce(missing: Rows) -> Iterator[tuple[int, NDArray[Any]]]:
        chunks = [missing[start : start + _CHUNK] for start in range(0, len(missing), _CHUNK)]
        sources = ([listing.fetch(row) for row in rows[chunk].tolist()] for chunk in chunks)
        findings = map_ahead(examine, sources, processes=len(missing) >= _WORTH_PROCESSES)
        with task("Checking images", len(missing)) as advance:
            for chunk, (facts, faults) in zip(chunks, findings, strict=True):
                for place, index in enumerate(chunk.tolist()):
                    if place in faults:
                        problems.append(
                            Problem("unreadable", paths[rows[index]], f"left out: {faults[place]}.")
                        )
                    else:
                        yield index, facts[place]
                advance(len(chunk))

    store = RowStore("survey", FACTS)
    slots = store.fill(np.fromiter(stamps.values(), np.uint64, len(stamps)), produce)
    return rows[slots >= 0], store.read(slots[slots >= 0]), problems
