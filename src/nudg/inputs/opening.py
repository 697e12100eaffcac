"""Choose the kind of inputs that a run needs."""

from collections.abc import Callable, Iterable

import numpy as np

from nudg.base.device import Compute
from nudg.data.altered.view import SquareView
from nudg.data.catalog import Catalog
from nudg.data.checks.problems import announce
from nudg.data.checks.tones import fit_depths, refuse_mixed_cameras
from nudg.data.images.levels import ANY_LIGHT, COLOUR, PEAK, Levels
from nudg.data.listing import Rows
from nudg.data.splits import Splits, union
from nudg.inputs.altered_rows import frozen_views
from nudg.inputs.dataset_inputs import DatasetInputs
from nudg.inputs.feature_inputs import FeatureInputs
from nudg.inputs.frozen_inputs import FrozenInputs
from nudg.inputs.image_inputs import ImageInputs
from nudg.inputs.inputs import Inputs
from nudg.inputs.scaled_inputs import ScaledInputs
from nudg.models.backbones.backbone import Backbone
from nudg.planning.plan import Plan


def levels_for(plan: Plan, catalog: Catalog, splits: Splits) -> Levels:
    if not catalog.form.is_images or plan.settings.naive_preprocessing:
        return None
    sources = catalog.table.iloc[splits.source_rows]
    if not plan.settings.safeguards:
        return {depth: levels for depth, levels in fit_depths(sources).items() if depth != COLOUR}
    levels = catalog.levels(splits.source_rows)
    refuse_mixed_cameras(sources, levels)
    if levels[PEAK] == ANY_LIGHT:
        # One file cannot tell its own white here. A depth that only targets have bears on no training.
        return fit_depths(catalog.table.iloc[splits.all_rows]) | levels
    return levels


def joined_views(catalog: Catalog, plans: Iterable[Plan]) -> list[tuple[SquareView, Rows]]:
    """What some runs that share a frozen backbone pass through it between them."""
    joined: dict[str, tuple[SquareView, Rows]] = {}
    distinct = {
        (plan.targets, plan.sources, plan.trial, own.protocol, own.views, own.augment, own.stress): plan
        for plan in plans
        for own in [plan.settings]
    }
    for plan in distinct.values():
        splits = plan.split(catalog)
        for view, rows in frozen_views(plan.settings, catalog, splits, levels_for(plan, catalog, splits)):
            joined[repr(view)] = view, np.union1d(joined.get(repr(view), (view, rows))[1], rows)
    return [*joined.values()]


def open_inputs(
    plan: Plan, catalog: Catalog, splits: Splits, compute: Compute, backbone: Callable[[], Backbone]
) -> Inputs:
    if not catalog.form.is_images:
        return _open_arrays(plan, catalog, splits, compute)
    rows, levels = splits.all_rows, levels_for(plan, catalog, splits)
    announce(catalog.problems_under(levels, rows))
    if plan.tuning.trains_backbone:
        return ImageInputs(plan, catalog, splits, compute, levels, backbone().config)
    return FrozenInputs(plan, catalog, splits, compute, levels)


def _open_arrays(plan: Plan, catalog: Catalog, splits: Splits, compute: Compute) -> Inputs:
    form, has_backbone = catalog.form, plan.tuning.trains_backbone
    raw: Inputs
    if form.kind == "features":
        raw = FeatureInputs(catalog.features, splits.all_rows, compute)
        is_ready = form.is_embedding and not has_backbone  # As an adapter gets them from the images.
    else:
        raw = DatasetInputs(plan, catalog, compute)
        is_ready = has_backbone
    if is_ready:
        return raw
    scaled = ScaledInputs(raw, union(splits.train))
    # An embedding's weak features are mostly noise, which scaling would magnify for a fitted head.
    return raw if plan.settings.head_start != "random" and scaled.share_units else scaled
