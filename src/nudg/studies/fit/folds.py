"""The runs of a fit: each recipe on all the sources, and on each fold of them."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from nudg.base.errors import UsageError
from nudg.data.catalog import Catalog
from nudg.data.spelling import some_of
from nudg.methods.names import BASELINES
from nudg.planning.plan import Plan
from nudg.planning.planner import plan_run
from nudg.settings import RunSettings
from nudg.studies.fit.choice import Fold
from nudg.studies.fit.recipes import Recipe

_MOST_FOLDS = 5


@dataclasses.dataclass(frozen=True)
class Folds:
    """
    Attributes:
        default: The run that `train` would make, without `--nu`.
        given: The user's settings.
    """

    default: Plan
    given: Mapping[str, Any]
    catalog: Catalog

    def plan(self, recipe: Recipe, held_out: Fold = frozenset()) -> Plan:
        default, given = self.default, self.given
        if recipe.method in BASELINES:  # They have none of the method's own settings.
            given = {name: value for name, value in given.items() if name in RunSettings.fields()}
        given = {**(default.for_folds if held_out else {}), **given, **recipe.settings}
        if held_out and given.get("stress"):  # A held-out domain is the better test.
            given["stress"] = 0
        plan = plan_run(
            default.data,
            default.outline,
            recipe.method,
            given,
            targets=sorted(held_out) or default.targets,
            sources=[name for name in default.sources if name not in held_out],
            trial=default.trial,
            plugins=default.plugins,
        )
        return dataclasses.replace(plan, is_fold=bool(held_out))

    def obstacle(self, recipe: Recipe, held_out: Fold = frozenset()) -> str | None:
        """Why this run cannot be made, if it cannot."""
        try:
            plan = self.plan(recipe, held_out)
            plan.check()
            plan.split(self.catalog)
        except UsageError as error:
            return str(error)
        return None

    @cached_property
    def candidates(self) -> list[Fold]:
        sources = self.default.sources
        count = min(len(sources), _MOST_FOLDS)
        return [frozenset(sources[start::count]) for start in range(count)] if count > 1 else []

    def usable(self, recipe: Recipe) -> tuple[list[Fold], list[str]]:
        """The folds that can be held out, which are none or at least two; and what to tell of the others."""
        if not self.candidates:
            return [], ["With one source domain, fit cannot estimate a new one's accuracy."]
        obstacles = {fold: self.obstacle(recipe, fold) for fold in self.candidates}
        folds = [fold for fold, obstacle in obstacles.items() if not obstacle]
        notes = [f"{some_of(fold)} cannot be held out: {why}" for fold, why in obstacles.items() if why]
        if len(folds) < 2:
            return [], [*notes, "So fit cannot estimate the accuracy on a new domain, nor choose."]
        return folds, notes

    def pairs(self, recipe: Recipe, folds: Sequence[Fold]) -> list[Fold]:
        """A schedule that `holds_out_pairs` chooses only if it can hold out them all."""
        pairs = [first | second for first, second in itertools.combinations(folds, 2)]
        return [] if len(folds) < 3 or any(self.obstacle(recipe, pair) for pair in pairs) else pairs
