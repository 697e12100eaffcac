"""How long runs will take on this machine, known before their backbone is downloaded."""

import shutil
import time
from collections import deque
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from nudg.base.device import choose_compute, device_kind, without_tf32
from nudg.base.files import cache_folder
from nudg.data.cache.upkeep import size_limit
from nudg.data.catalog import Catalog
from nudg.data.images.views import PlainView, render
from nudg.data.splits import Splits, union
from nudg.inputs.feature_inputs import has_cached_features
from nudg.inputs.opening import levels_for
from nudg.launch.launcher import Launcher, apart
from nudg.launch.local import worker_environments
from nudg.models.backbones.backbone import example_inputs
from nudg.models.backbones.repository import DINOV2, SIGLIP, is_fetched
from nudg.planning.plan import Plan

# The operations of a pass over one image of 224 px, and the bytes to download.
_KNOWN = {SIGLIP: (35e9, 815e6), DINOV2: (13.5e9, 88e6)}
_BLOCKS, _ACTIVATION_BYTES, _BYTES_A_SECOND = 12, 400e3, 20e6
# For each row and class of a fitted head: 768 features, two products, and 70 iterations on one core.
_FOR_A_REGRESSION = 768 * 4 * 70 / 60e9
# Seconds that go to Python rather than to arithmetic, on one core of a slow machine.
_FOR_A_RUN, _FOR_A_STEP, _FOR_A_WORKER = 4.0, 0.008, 20.0


def machine_speed(device: str, precision: str) -> tuple[float, str]:
    """Operations a second in one block of a vision transformer, and the precision that they are in."""
    compute, width, tokens = choose_compute(device, precision), 768, 196
    count = 4 if compute.device.type == "cpu" else 64
    with torch.random.fork_rng([]):
        block = nn.TransformerEncoderLayer(
            width, 12, 4 * width, activation="gelu", batch_first=True, dropout=0
        )
        block, inputs = block.to(compute.device), torch.randn(count, tokens, width).to(compute.device)
    seconds = []
    with (
        torch.no_grad(),
        without_tf32(),
        torch.autocast(compute.device.type, torch.bfloat16, compute.bfloat16),
    ):
        for _ in range(7):
            began = time.perf_counter()
            block(inputs).sum().item()
            seconds.append(time.perf_counter() - began)
    return count * tokens * (24 * width + 4 * tokens) * width / float(np.median(seconds)), compute.precision


class Costs:
    """Estimates in seconds."""

    def __init__(self, default: Plan, catalog: Catalog, launcher: Launcher) -> None:
        settings, self._catalog = default.settings, catalog
        where = settings.device, settings.precision
        is_cuda = device_kind(settings.device) == "cuda"
        speed: tuple[float, str] = (
            apart("The GPU could not be timed", machine_speed, *where) if is_cuda else machine_speed(*where)
        )
        self._rate, self._precision = speed
        self._workers = launcher.workers
        self._operations: dict[str, float] = {}
        self._cached: dict[str, NDArray[np.bool_]] = {}

    def of(self, folds: Sequence[Sequence[Plan]], finals: Sequence[Plan], splits: Splits) -> float:
        """All of `folds`, by recipe, and then the dearest of `finals`. `splits` are the final run's."""
        passes = {plan.inputs_key: plan for plan in finals if not plan.tuning.trains_backbone}
        # Only the recipe that wins is scored on the targets.
        features = [
            [self._pass(plan, splits, rows) for rows in (splits.source_rows, _scored(splits))]
            for plan in passes.values()
        ]
        validating = len(union(splits.validation))
        runs = sum(
            self._run(plan, len(splits.source_rows), validating) / self._at_once(plan)
            for own in folds
            for plan in own
        )
        final = max(self._run(plan, len(splits.all_rows), validating) for plan in finals)
        fetching = sum(downloads(finals).values()) / _BYTES_A_SECOND
        # Deep images are decoded by their sources' levels, which may differ in each fold.
        repeats = 1 + len(folds[0]) * int(self._catalog.form.is_images and self._catalog.table["depth"].any())
        passing = repeats * sum(first for first, _ in features) + max(
            (last for _, last in features), default=0
        )
        return _FOR_A_WORKER + fetching + passing + runs + final

    def has_room(self, plan: Plan, splits: Splits) -> bool:
        """Whether the activations of `--tune last` take at most half of the disk and of the cache."""
        if plan.tuning.is_light or plan.tuning.trains_backbone:
            return True
        existing = next(folder for folder in (cache_folder(), *cache_folder().parents) if folder.exists())
        return 2 * len(splits.all_rows) * _ACTIVATION_BYTES <= min(
            shutil.disk_usage(existing).free, size_limit()
        )

    def _at_once(self, plan: Plan) -> int:
        """Runs that fill the machine gain nothing from sharing it."""
        is_shared = plan.tuning.is_light and self._workers != 0
        return len(worker_environments(plan.settings, self._workers, plan.outline.form)) if is_shared else 1

    def _pass(self, plan: Plan, splits: Splits, rows: NDArray[np.intp]) -> float:
        if not self._catalog.form.is_images:
            return 0.0
        if (key := plan.inputs_key) not in self._cached:
            self._cached[key] = (
                np.zeros(len(self._catalog), bool)
                if downloads([plan])
                else has_cached_features(
                    self._catalog,
                    plan.settings,
                    self._precision,
                    levels_for(plan, self._catalog, splits),
                    plan.own_backbone,
                )
            )
        return float((~self._cached[key][rows]).sum()) * (self._forward(plan) + self._decoding)

    def _run(self, plan: Plan, examples: int, validating: int) -> float:
        settings = plan.settings
        seconds = _FOR_A_RUN + settings.steps * _FOR_A_STEP
        if settings.head_start == "fitted":  # Choosing its strengths takes 15 more, on a part of the data.
            rows = min(examples, 20_000) + 5 * min(examples, 2000)
            seconds += rows * len(self._catalog.classes) * _FOR_A_REGRESSION
        if plan.tuning.is_light:
            return seconds
        # A backward pass costs two forward ones.
        passes = 3 * settings.steps * settings.batch_size * plan.facts.domains
        passes += (settings.steps // settings.eval_every + 2) * validating + examples
        share = 1.0 if plan.tuning.trains_backbone else 1.5 * settings.last_blocks / _BLOCKS
        return seconds + passes * share * self._forward(plan)

    def _forward(self, plan: Plan) -> float:
        settings = plan.settings
        if settings.backbone in _KNOWN:
            return _KNOWN[settings.backbone][0] * (settings.image_size / 224) ** 2 / self._rate
        if settings.backbone not in self._operations:
            backbone = plan.load_backbone()
            with FlopCounterMode(display=False) as counter:
                backbone(example_inputs(plan.outline.form, settings.image_size, 2))
            self._operations[settings.backbone] = counter.get_total_flops() / 2
        return self._operations[settings.backbone] / self._rate

    @cached_property
    def _decoding(self) -> float:
        rows, began = np.linspace(0, len(self._catalog) - 1, 16).astype(np.intp), time.perf_counter()
        deque(render(self._catalog, rows, PlainView(224)), maxlen=0)
        return (time.perf_counter() - began) / len(rows)


def downloads(plans: Sequence[Plan]) -> dict[str, float]:
    """The bytes of each default backbone that these runs need, and that is not yet on this machine."""
    names = {plan.settings.backbone for plan in plans if plan.settings.pretrained}
    return {name: size for name, (_, size) in _KNOWN.items() if name in names and not is_fetched(name)}


def _scored(splits: Splits) -> NDArray[np.intp]:
    return np.setdiff1d(splits.all_rows, splits.source_rows)
