"""Choose the kind of inputs that a run needs."""

from collections.abc import Callable

from nudg.base.device import Compute
from nudg.data.catalog import Catalog
from nudg.data.checks.problems import announce
from nudg.data.images.levels import Levels
from nudg.data.splits import Splits
from nudg.inputs.feature_inputs import FeatureInputs, cached_features
from nudg.inputs.image_inputs import ImageInputs
from nudg.inputs.inputs import Inputs
from nudg.models.backbones.backbone import Backbone
from nudg.planning.plan import Plan


def levels_for(plan: Plan, catalog: Catalog, splits: Splits) -> Levels:
    return catalog.levels(splits.source_rows) if plan.settings.preprocessing > 1 else None


def open_inputs(
    plan: Plan, catalog: Catalog, splits: Splits, compute: Compute, backbone: Callable[[], Backbone]
) -> Inputs:
    rows, levels = splits.all_rows, levels_for(plan, catalog, splits)
    announce(catalog.problems_under(levels, rows))
    if plan.tuning.sees_images:
        return ImageInputs(plan, catalog, splits, compute, levels, backbone().blueprint)
    return FeatureInputs(
        cached_features(catalog, rows, plan.settings, compute, levels), rows, compute, levels
    )
