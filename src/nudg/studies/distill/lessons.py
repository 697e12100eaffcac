"""The teacher's answers for images and their altered views, as many as there is time for."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from nudg.base.errors import DamagedError, UsageError, first_line
from nudg.base.files import atomic_write
from nudg.data.altered.alterations import ALTERATIONS
from nudg.data.altered.view import AlteredView, SquareView
from nudg.data.catalog import Catalog
from nudg.data.images.views import PlainView, render, row_keys
from nudg.data.listing import Rows
from nudg.data.splits import shuffled_ranks, stratified_holdout
from nudg.evaluation.model_feed import batch_features
from nudg.models.image_classifier import ImageClassifier
from nudg.models.inference import in_batches, infer
from nudg.studies.distill.images import FEWEST_IMAGES

_HELD_BACK, _MOST_HELD_BACK, _LARGEST_HELD_BACK = 0.15, 2000, 0.25
_MOST_LESSONS, _MOST_NUMBERS, _ALTERED_VIEWS = 50_000, 50_000_000, 2
# The shares of the time by which the teacher stops. A new image teaches more than a view of an old one.
_CACHED_BY, _ALTERED_BY, _PLAIN_BY = 0.25, 0.25, 0.5
_TIMED = 16


@dataclass(frozen=True)
class Lessons:
    """A lesson is an image in one view, with the teacher's calibrated logits for it.

    Attributes:
        rows: The images' places in the catalog.
        views: 0 for the image as it is, and then the altered ones.
        is_held_back: Such an image has no view, and no copy or subject among the others.
    """

    rows: Rows
    views: Rows
    logits: NDArray[np.float32]
    is_held_back: NDArray[np.bool_]

    def save(self, file: Path) -> None:
        with atomic_write(file) as stored:
            stored.write(safetensors.numpy.save(vars(self)))

    @classmethod
    def read(cls, file: Path) -> Self:
        try:
            return cls(**safetensors.numpy.load_file(file))
        except (safetensors.SafetensorError, TypeError) as error:
            raise DamagedError(f"{file} is damaged ({first_line(error)}). Choose another --out.") from None


def numbered_view(plain: PlainView, number: int) -> SquareView:
    """The altered ones are those of training, whose features may be cached."""
    return AlteredView(plain, (*ALTERATIONS,), number - 1) if number else plain


def ask_teacher(teacher: ImageClassifier, catalog: Catalog, began: float, seconds: float) -> Lessons:
    """Each domain's images come in turn, so that a small one has its share whenever the time runs out."""
    room = min(_MOST_LESSONS, _MOST_NUMBERS // len(teacher.classes))
    waiting = np.argsort(shuffled_ranks(catalog, 0), kind="stable")[:room]
    is_held = _held_back(catalog, waiting)
    # Whatever the limit, it takes some images to learn from and some to test on.
    first = np.concatenate(
        [waiting[is_held[waiting] == side][: FEWEST_IMAGES // 2] for side in (True, False)]
    )
    found: list[tuple[Rows, int, NDArray[np.float32]]] = []
    decoding = _decoding_seconds(catalog, first[:_TIMED], teacher.view)

    def has_time(share: float) -> bool:
        """Each lesson has yet to be decoded again, for the student."""
        return time.monotonic() + decoding * sum(len(each[0]) for each in found) < began + share * seconds

    for number in range(1 + _ALTERED_VIEWS):
        teacher.use_cache(view := numbered_view(teacher.view, number))
        keys, cache = row_keys(catalog, waiting, view.levels), teacher.feature_cache
        is_cached = cache.has(keys) if cache else np.zeros(len(keys), bool)
        is_left = ~np.isin(waiting, first)
        for rows, share in (
            (first, np.inf),
            (waiting[is_left & is_cached], _CACHED_BY),
            (waiting[is_left & ~is_cached], _ALTERED_BY if number else _PLAIN_BY),
        ):
            for batch, logits in _answers(teacher, catalog, rows[:room], view, partial(has_time, share)):
                is_usable = np.isfinite(logits).all(1)
                found.append((batch[is_usable], number, logits[is_usable]))
                room -= len(batch)
        answered = np.concatenate([rows for rows, _, _ in found])
        waiting, first = waiting[np.isin(waiting, answered) & ~is_held[waiting]], first[:0]
    views = np.concatenate([np.full(len(rows), number) for rows, number, _ in found])
    return Lessons(answered, views, np.concatenate([logits for _, _, logits in found]), is_held[answered])


def _held_back(catalog: Catalog, rows: Rows) -> NDArray[np.bool_]:
    """A large set of look-alikes, or one subject's, may be all that there is of a class. So it must teach."""
    table = catalog.table.iloc[rows]
    sizes, totals = (table.groupby(column)["path"].transform("size") for column in ("cluster", "domain"))
    largest = np.maximum(1, _LARGEST_HELD_BACK * totals)
    divisible = np.flatnonzero(catalog.table["cluster"].isin(table["cluster"][sizes <= largest]))
    is_held = stratified_holdout(catalog, divisible, 0, min(_HELD_BACK, _MOST_HELD_BACK / len(rows)))
    if not is_held[rows].any():
        raise UsageError(
            "The images are of too few scenes or subjects to hold some back for a test. Add others."
        )
    return is_held


def _decoding_seconds(catalog: Catalog, rows: Rows, view: SquareView) -> float:
    began = time.monotonic()
    deque(render(catalog, rows, view), maxlen=0)
    return (time.monotonic() - began) / len(rows)


def _answers(
    teacher: ImageClassifier, catalog: Catalog, rows: Rows, view: SquareView, has_time: Callable[[], bool]
) -> Iterator[tuple[Rows, NDArray[np.float32]]]:
    def answer(batch: list[int]) -> tuple[Rows, NDArray[np.float32]]:
        features = batch_features(teacher, catalog, own := np.array(batch), view)
        return own, (teacher.network.classify(features) / teacher.temperature).cpu().numpy()

    if len(rows) and has_time():
        title = "Asking the teacher" + (" about altered views" if isinstance(view, AlteredView) else "")
        batches = in_batches(rows.tolist(), teacher.batch_size, title, len(rows))
        with closing(batches):
            for each in infer(answer, batches):
                yield each
                if not has_time():
                    return
