"""Which of the augmentation's alterations a run makes."""

import numpy as np

from nudg.base.progress import log
from nudg.data.catalog import Catalog
from nudg.data.images.draws import ALTERATIONS
from nudg.data.images.levels import Levels
from nudg.data.images.views import CropView, PlainView, render
from nudg.data.listing import Rows
from nudg.planning.plan import Plan

_BY_SETTING = {"auto": ALTERATIONS, "full": ALTERATIONS, "crop": ("crop", "flip"), "none": ()}
_IMAGES, _MOST_CLASSES, _FEWEST_A_CLASS, _MOST_A_CLASS = 1000, 100, 20, 300
_SMALLEST_SIDE, _LARGEST_SIDE = 32, 64


def choose_alterations(
    plan: Plan, catalog: Catalog, training_rows: Rows, levels: Levels
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The alterations to make, and notes on any that are left out."""
    settings, asked = plan.settings, _BY_SETTING[plan.settings.augment]
    if settings.augment != "auto" or not settings.safeguards:
        return asked, ()
    from nudg.data.images.label_safety import harmful_alterations  # scikit-learn is slow to import.

    log.info("Checking that the augmentation keeps the labels.")
    rows, labels = _sample(catalog, training_rows)
    sizes, side = catalog.sizes[rows], int(np.clip(settings.image_size, _SMALLEST_SIDE, _LARGEST_SIDE))
    views = PlainView(side, levels=levels), CropView.serving(side, sizes, levels)
    plain, uncropped = (np.stack(list(render(catalog, rows, view))) for view in views)
    harmful = harmful_alterations(plain, uncropped, sizes, labels)
    if harmful is None:
        kept: tuple[str, ...] = ()
        note = "Images were not augmented, since they could not show that augmenting keeps their labels."
    else:
        kept = tuple(name for name in asked if name not in harmful)
        note = f"The augmentation left out what would change these images' labels: {', '.join(harmful)}."
    return kept, () if kept == asked else (f"{note} --set augment=full makes every alteration.",)


def _sample(catalog: Catalog, rows: Rows) -> tuple[Rows, Rows]:
    """Some distinct images of each of the largest classes, and their labels. No seed has a say in it."""
    table = catalog.table.iloc[rows].assign(row=rows).sort_values("digest", kind="stable")
    table = table.drop_duplicates("digest")
    largest = table.groupby("label").size().nlargest(_MOST_CLASSES).index
    each = int(np.clip(_IMAGES // len(largest), _FEWEST_A_CLASS, _MOST_A_CLASS))
    table = table[table["label"].isin(largest)].groupby("label").head(each)
    return table["row"].to_numpy(), table["label"].factorize(sort=True)[0]
