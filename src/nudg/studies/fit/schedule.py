"""Decide what a fit will try, within its time limit."""

import dataclasses
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nudg.base.progress import log
from nudg.data.splits import Splits, shuffled_ranks
from nudg.inputs.class_vectors import has_class_vectors
from nudg.methods.names import BASELINES
from nudg.models.backbones.repository import DINOV2, SIGLIP
from nudg.studies.fit.costs import Costs, has_room
from nudg.studies.fit.folds import Folds
from nudg.studies.fit.recipes import Recipe, may_change_backbone, recipes_around

DEFAULT_MINUTES = 30.0
# The rest of the time is for the runs on cached features, which are not forecast.
_SHARE_PLANNED = 0.8
# Down to so many images, the better backbone is worth more than more images are.
_FEWEST_IMAGES, _FEWEST_OF_A_CLASS = 500, 20
# A schedule that cannot keep to the limit gives nothing up, unless that leaves no more than this share.
_WORTH_A_LOSS = 0.7
_STRESSED_IMAGES = 64


@dataclass(frozen=True)
class Schedule:
    """It is stored, so that a resumed fit does not depend on the machine's speed that day.

    Attributes:
        recipes: The default first.
        required: So many of them run on every fold, however they do, as long as the time lasts.
        time_limit: In minutes, with 0 for none.
        notes: What it gave up to keep to the limit.
        holds_out_pairs: Whether pairs of folds are held out too, and the smallest gain beats the default.
    """

    recipes: list[Recipe]
    required: int
    baselines: list[Recipe]
    time_limit: float
    notes: list[str]
    holds_out_pairs: bool = False

    @classmethod
    def read(cls, stored: Mapping[str, Any]) -> "Schedule":
        values = {field.name: stored[field.name] for field in dataclasses.fields(cls)}
        for key in ("recipes", "baselines"):
            values[key] = [Recipe(**each) for each in stored[key]]
        return cls(**values)


class Scheduler:
    def __init__(self, folds: Folds, weights: Sequence[str], costs: Costs) -> None:
        self._folds, self._costs, self._default = folds, costs, folds.default
        self._required, self._optional = recipes_around(folds.default, weights)
        default = folds.default
        is_able = default.outline.form.is_images and not default.method_type.refits_head
        is_open = is_able and "stress" not in default.given
        self._usual: dict[str, Any] = {"stress": _STRESSED_IMAGES} if is_open else {}

    def within(self, minutes: float, began: float) -> Schedule:
        """`began` is when the command did, by `time.monotonic`."""
        least = self._least(self._usual)  # This may download the backbone, which uses up some of the time.
        spent = time.monotonic() - began
        budget = _SHARE_PLANNED * 60 * minutes - spent if minutes else math.inf
        shared, notes = self._what_all_share(budget, spent) if least > budget else (self._usual, [])
        recipes, baselines = [each.under(shared) for each in self._required], self._baselines(shared)
        held_out, _ = self._folds.usable(recipes[0])
        optional, left_out = [each.under(shared) for each in self._optional], []
        if not held_out:
            recipes, optional = self._by_stress(recipes, optional), []
        for recipe in optional:
            is_new = all(recipe.settings != other.settings for other in recipes)
            if is_new and not self._folds.obstacle(recipe, held_out[0]):
                fits = has_room(self._folds.plan(recipe), len(self._split(shared).all_rows))
                if fits and self._seconds([*recipes, recipe, *baselines]) <= budget:
                    recipes.append(recipe)
                else:
                    left_out.append(recipe)
        if left_out:
            notes.append(f"--time-limit, or the cache, left no room for: {'; '.join(map(str, left_out))}.")
        if obstacle := self._folds.obstacle(Recipe("linear", "linear", shared)):
            notes.append(f"There is no linear row. {obstacle}")
        schedule = Schedule(recipes, len(self._required), baselines, minutes, notes)
        self._announce(schedule, spent)
        return schedule

    def _by_stress(self, required: list[Recipe], optional: list[Recipe]) -> list[Recipe]:
        """With one source, those that share the default's cached features, and so cost next to nothing.

        A stress is no evidence that another backbone will do better on a real shift.
        """
        plan = self._folds.plan(required[0])
        is_able = plan.tuning.is_light and plan.settings.stress and plan.settings.select_by == "accuracy"
        if self._folds.candidates or not is_able:
            return required[:1]
        usable = [each for each in optional if not self._folds.obstacle(each)]
        return required + [each for each in usable if self._folds.plan(each).inputs_key == plan.inputs_key]

    def _what_all_share(self, budget: float, spent: float) -> tuple[dict[str, Any], list[str]]:
        """For the recipes that must run: fewer images, then no altered ones, then the small backbone."""
        default, usual = self._default, self._usual
        if default.tuning.trains_backbone or not default.outline.form.is_images:
            return usual, []
        unaltered: dict[str, Any] = (
            {"views": 0} if default.settings.views and "views" not in default.given else {}
        )
        savings = [unaltered, *([unaltered | {"backbone": DINOV2}] if may_change_backbone(default) else [])]
        shared = self._thinned(usual, budget)
        for saving in savings:
            if self._least(shared) > budget:
                shared = min(shared, self._thinned(saving, budget), key=self._least)
        if self._least(shared) > max(budget, _WORTH_A_LOSS * (spent + self._least(usual)) - spent):
            return usual, []
        notes = []
        if "views" in shared:
            notes.append("To keep to --time-limit, it sees no altered views, which help on a hard shift.")
        if usual and "stress" not in shared:
            notes.append("To keep to --time-limit, it makes no stress tests.")
        if "backbone" in shared:
            notes.append("To keep to --time-limit, it uses the small backbone, which reads no class names.")
        if "images_per_class" in shared:
            used, whole = (len(self._split(each).source_rows) for each in (shared, {}))
            notes.append(
                f"To keep to --time-limit, it uses {used:,} of the sources' {whole:,} images. They are "
                "spread evenly over the classes and domains, so its scores give small ones more weight."
            )
        return shared, notes

    def _thinned(self, shared: dict[str, Any], budget: float) -> dict[str, Any]:
        """The most images that fit, or else the fewest that are of use. Every class keeps some."""
        catalog, default = self._folds.catalog, self._default
        if "images_per_class" in default.given:
            return shared
        splits = default.split(catalog)
        ordered = np.sort(shuffled_ranks(catalog, default.trial)[splits.source_rows])
        count, fewest = len(ordered), max(_FEWEST_IMAGES, _FEWEST_OF_A_CLASS * len(splits.classes))
        candidate = shared
        while self._least(candidate) > budget and (count := int(count * 0.93)) >= fewest:
            fewer = shared | {"images_per_class": math.ceil(100 * ordered[count]) / 100}
            if (
                self._folds.obstacle(self._required[0].under(fewer))
                or self._split(fewer).classes != splits.classes
            ):
                break
            candidate = fewer
        return candidate

    def _least(self, shared: Mapping[str, Any]) -> float:
        """The seconds of what must run."""
        return self._seconds([each.under(shared) for each in self._required] + self._baselines(shared))

    def _split(self, shared: Mapping[str, Any]) -> Splits:
        return self._folds.plan(self._required[0].under(shared)).split(self._folds.catalog)

    def _baselines(self, shared: Mapping[str, Any]) -> list[Recipe]:
        linear, zero_shot = (Recipe(name, name, shared) for name in BASELINES)
        if self._folds.obstacle(linear):
            return []
        settings = self._folds.plan(linear).settings
        # The default backbones are known without fetching them.
        is_known = settings.backbone in (SIGLIP, DINOV2) and settings.pretrained
        has_names = (
            settings.backbone == SIGLIP if is_known else has_class_vectors(self._folds.catalog, settings)
        )
        return [linear, zero_shot] if has_names else [linear]

    def _seconds(self, recipes: Sequence[Recipe]) -> float:
        return self._costs.of([self._folds.plan(recipe) for recipe in recipes])

    def _announce(self, schedule: Schedule, spent: float) -> None:
        minutes = (spent + self._seconds(schedule.recipes + schedule.baselines)) / 60
        tried = "; ".join(map(str, schedule.recipes))
        if schedule.baselines:
            tried += f"; and beside them {' and '.join(each.method for each in schedule.baselines)}"
        log.info("fit will try, with %s: %s.", self._folds.plan(schedule.recipes[0]).settings.backbone, tried)
        # The forecast has every recipe on every fold, though most are dropped after one.
        log.info("It may take up to %d min, apart from the runs on cached features.", math.ceil(minutes))
        for note in schedule.notes:
            log.info("%s", note)
        if schedule.time_limit and minutes > schedule.time_limit:
            log.warning(
                "That is over the limit of %g min, and is the least that it can do.", schedule.time_limit
            )
