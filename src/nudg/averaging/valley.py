"""Which segments SWAD averages, as a function of the validation losses alone."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean


@dataclass(frozen=True)
class Valley:
    """Segment k is the mean of the weights between evaluations k − 1 and k.

    Attributes:
        start: The evaluation at which the loss stopped falling, once that is known.
        settled: Segments that are in the average whatever comes next. One may be there twice.
        tail: Segments that join them if training ends now.
        closed: Whether the loss has left the valley for good.
    """

    start: int | None = None
    settled: list[int] = field(default_factory=list)
    tail: list[int] = field(default_factory=list)
    closed: bool = False


def find_valley(losses: Sequence[float], n_converge: int, n_tolerance: int, tolerance_ratio: float) -> Valley:
    """The rule behind SWAD's published figures.

    It departs from the paper's plain mean between two evaluations: the average may begin before
    `start`, often counts that segment twice, and keeps a short excursion above the threshold.
    """
    candidates = range(len(losses) - n_converge + 1)
    start = next((k for k in candidates if losses[k] <= min(losses[k : k + n_converge])), None)
    if start is None:
        return Valley()
    known_at = start + n_converge - 1
    threshold = (1 + tolerance_ratio) * fmean(losses[start : known_at + 1])

    if n_tolerance <= n_converge:
        settled = list(range(start + 1, start + n_converge - n_tolerance + 1))
    else:
        low = max(0, known_at - n_tolerance + 1)
        high = min(low + n_tolerance - n_converge, known_at)
        skipped = max((k + 1 for k in range(low, high + 1) if losses[k] > threshold), default=low)
        settled = list(range(skipped + 1, high + 1))

    for latest in range(known_at + 1, len(losses)):
        oldest = max(0, latest - n_tolerance + 1)
        if oldest < start:
            continue
        if min(losses[oldest : latest + 1]) > threshold:
            return Valley(start, settled, closed=True)
        settled.append(oldest)

    remaining = range(max(1, len(losses) - n_tolerance + 1), len(losses))
    return Valley(start, settled, tail=[k for k in remaining if min(losses[k:]) <= threshold])
