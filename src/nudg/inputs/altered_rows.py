"""Which of a run's images are seen in which altered views. Their number does not grow with the data."""

import numpy as np

from nudg.data.altered.alterations import ALTERATIONS
from nudg.data.altered.stresses import STRESSES
from nudg.data.altered.view import AlteredView, SquareView
from nudg.data.catalog import Catalog
from nudg.data.images.levels import Levels
from nudg.data.images.views import PlainView
from nudg.data.listing import Rows
from nudg.data.splits import Splits, shuffled_ranks, union
from nudg.settings import RunSettings

_IMAGES_A_VIEW = 500
_BY_SETTING = {"auto": (*ALTERATIONS,), "full": (*ALTERATIONS,), "crop": ("crop", "flip"), "none": ()}

Viewed = list[tuple[AlteredView, Rows]]


def training_views(settings: RunSettings, catalog: Catalog, splits: Splits, levels: Levels) -> Viewed:
    """Of training images alone, so a view is never on the other side of a split from its image.

    No image gets a second view until each has one.
    """
    if not settings.views or not (among := _BY_SETTING[settings.augment]):
        return []
    rows, most = _evenly(catalog, union(splits.train)), _IMAGES_A_VIEW * settings.views
    return [
        (AlteredView(_plain(settings, levels), among, number), np.sort(rows[:room]))
        for number in range(settings.views)
        if (room := most - number * len(rows)) > 0
    ]


def stress_views(settings: RunSettings, catalog: Catalog, splits: Splits, levels: Levels) -> Viewed:
    """Each stress on the same validation images."""
    if not settings.stress or not splits.validation:
        return []
    rows = np.sort(_evenly(catalog, union(splits.validation))[: settings.stress])
    return [(AlteredView(_plain(settings, levels), (name,)), rows) for name in STRESSES]


def frozen_views(
    settings: RunSettings, catalog: Catalog, splits: Splits, levels: Levels
) -> list[tuple[SquareView, Rows]]:
    """Everything that a run passes through a frozen backbone."""
    run = settings, catalog, splits, levels
    return [(_plain(settings, levels), splits.all_rows), *training_views(*run), *stress_views(*run)]


def _plain(settings: RunSettings, levels: Levels) -> PlainView:
    return PlainView(settings.image_size, settings.center_crop, levels)


def _evenly(catalog: Catalog, rows: Rows) -> Rows:
    """Each class of each domain in turn. The order is the same in every fold and trial, which share views."""
    return rows[np.argsort(shuffled_ranks(catalog, 0)[rows], kind="stable")]
