"""How long a fit's backbones will work, from the time that each takes over a real batch.

Runs on cached features count for nothing here. They are short, and the deadline stops those that are late.
"""

import dataclasses
import shutil
import time
from collections.abc import Sequence

import numpy as np
import torch

from nudg.base.device import choose_compute, without_tf32
from nudg.base.files import cache_folder
from nudg.base.progress import log
from nudg.data.cache.upkeep import size_limit
from nudg.data.catalog import Catalog
from nudg.data.images.views import PlainView, render
from nudg.data.splits import Splits, union
from nudg.inputs.altered_rows import frozen_views, training_views
from nudg.inputs.feature_inputs import BackboneFeatures
from nudg.inputs.opening import levels_for
from nudg.launch.launcher import Launcher
from nudg.models.backbones.backbone import example_inputs, placed, unit_images
from nudg.models.backbones.cutting import blocks_of
from nudg.models.backbones.repository import DINOV2, SIGLIP, is_fetched
from nudg.models.featurizers import encode
from nudg.planning.plan import Plan
from nudg.studies.fit.folds import Folds

_MEGABYTES = {SIGLIP: 815, DINOV2: 88}
# What `--tune last` keeps of an image: DINOv2-small's 257 tokens of 384 numbers.
_ACTIVATION_BYTES = 257 * 384 * 4


def time_backbone(plan: Plan, catalog: Catalog) -> tuple[float, int]:
    """The seconds that it takes to decode one example and pass it forward, and the backbone's blocks."""
    size, compute = plan.settings.image_size, choose_compute(plan.settings.device, plan.settings.precision)
    backbone = placed(plan.load_backbone(), compute.device).eval()
    rows = np.linspace(0, len(catalog) - 1, 8 if compute.device.type == "cpu" else 64).astype(np.intp)
    with torch.no_grad(), without_tf32():
        for _ in range(2):  # The first pass also sets up the kernels.
            began = time.perf_counter()
            if catalog.form.is_images:
                inputs = unit_images(compute.send(np.stack([*render(catalog, rows, PlainView(size))])))
            else:
                inputs = compute.send(example_inputs(catalog.form, size, len(rows)))
            encode(backbone, inputs, compute.bfloat16).cpu()
    return (time.perf_counter() - began) / len(rows), len([*blocks_of(backbone)])


class Costs:
    """A backbone is fetched and timed only if it has work to do."""

    def __init__(self, folds: Folds, launcher: Launcher) -> None:
        self._folds, self._catalog, self._launcher = folds, folds.catalog, launcher
        self._timings: dict[str, tuple[float, int]] = {}
        self._downloads = {name: size for name, size in _MEGABYTES.items() if not is_fetched(name)}

    def of(self, plans: Sequence[Plan]) -> float:
        """In seconds, for each of these final runs on every fold, and then the dearest of them in full."""
        for plan in plans:
            if plan.settings.pretrained and (size := self._downloads.pop(plan.settings.backbone, 0)):
                log.info("fit downloads %s (%d MB).", plan.settings.backbone, size)
        splits, folds = plans[0].split(self._catalog), self._folds.candidates
        # The baselines come last, and share the features of the first recipe that has their backbone.
        frozen = {plan.inputs_key: plan for plan in reversed(plans) if not plan.tuning.trains_backbone}
        features = sum(self._features(plan, splits) for plan in frozen.values())
        cross_validation = sum(
            self._training(dataclasses.replace(plan, sources=tuple(set(plan.sources) - fold)), splits)
            for plan in plans
            for fold in folds
        )
        return features + cross_validation + max(self._training(plan, splits) for plan in plans)

    def _features(self, plan: Plan, splits: Splits) -> float:
        catalog, settings, folds = self._catalog, plan.settings, len(self._folds.candidates)
        if not catalog.form.is_images:
            return 0.0
        compute = choose_compute(settings.device, settings.precision)
        features = BackboneFeatures(catalog, settings, compute, plan.own_backbone)
        run = settings, catalog, splits, levels_for(plan, catalog, splits)
        missing = {repr(view): len(features.missing(rows, view)) for view, rows in frozen_views(*run)}
        count: float = sum(missing.values())
        viewed = training_views(*run)
        if folds and sum(len(rows) for _, rows in viewed) < settings.views * len(union(splits.train)):
            # A fold spreads as many views over fewer domains, and so alters some other images.
            count += sum(missing[repr(view)] for view, _ in viewed) / (folds - 1)
        # Images of high bit depth are decoded by their sources' levels, which may differ in each fold.
        repeats = 1 + folds if catalog.table["depth"].any() else 1
        return repeats * count * self._timing(plan)[0] if count else 0.0

    def _training(self, plan: Plan, splits: Splits) -> float:
        if plan.tuning.is_light:
            return 0.0
        settings, (seconds, blocks) = plan.settings, self._timing(plan)
        # A backward pass costs two forward ones.
        passes = 3 * settings.steps * settings.batch_size * plan.facts.domains + len(splits.all_rows)
        passes += (settings.steps // settings.eval_every + 2) * len(union(splits.validation))
        share = 1 if plan.tuning.trains_backbone else settings.last_blocks / max(blocks, settings.last_blocks)
        return passes * share * seconds

    def _timing(self, plan: Plan) -> tuple[float, int]:
        if (name := plan.settings.backbone) not in self._timings:
            failure = "The GPU could not be timed"
            self._timings[name] = self._launcher.on_device(failure, time_backbone, plan, self._catalog)
        return self._timings[name]


def has_room(plan: Plan, examples: int) -> bool:
    """Whether the activations of `--tune last` take at most half of the disk and of the cache."""
    if plan.tuning.is_light or plan.tuning.trains_backbone:
        return True
    existing = next(folder for folder in (cache_folder(), *cache_folder().parents) if folder.exists())
    return 2 * examples * _ACTIVATION_BYTES <= min(shutil.disk_usage(existing).free, size_limit())
