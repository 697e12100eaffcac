"""Carry out a fit in its folder: cross-validate over the sources, choose, then train the final model."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nudg.analysis.reading import FIT
from nudg.base.errors import RunError, UsageError
from nudg.base.files import read_document, require_unused, sole_writer, write_document
from nudg.base.progress import log
from nudg.base.seeds import seed_hash
from nudg.data.catalog import Catalog
from nudg.data.spelling import some_of
from nudg.data.splits import JOINED_TARGETS
from nudg.launch.jobs import Job
from nudg.launch.launcher import Launcher, finish_jobs, prepare
from nudg.planning.plan import Plan
from nudg.planning.planner import plan_run
from nudg.runs import run_folder
from nudg.runs.documents import FitDocument, ResultDocument
from nudg.runs.file_names import RESULT
from nudg.studies.fit.estimate import (
    Fold,
    Scores,
    choose,
    estimate,
    estimate_from_many,
    mean_held_out,
    unflattered,
)
from nudg.studies.fit.recipes import Recipe, recipes_around
from nudg.training.losses import DIVERGED
from nudg.training.run import run_training

FOLDS = "rehearsals"
# Every pair of folds is held out, so their number must stay small.
_MOST_FOLDS = 5


class Fitting:
    """One fit. Each fold of its cross-validation holds out some of the final model's sources.

    Args:
        default: The run that `train` would make, without `--nu`.
        given: The user's settings.
        weights: The user's NU weights, if any.
    """

    def __init__(
        self, default: Plan, given: Mapping[str, Any], weights: Sequence[str], catalog: Catalog
    ) -> None:
        self._default, self._given, self._catalog = default, dict(given), catalog
        self._weights = [str(weight) for weight in weights]
        self._recipes = recipes_around(default, weights)

    def run(self, out: Path, launcher: Launcher) -> int | None:
        """`out` ends as an ordinary run folder. Returns as `run_training` does."""
        for recipe in self._recipes:
            self._plan(recipe).check()
        self._default.split(self._catalog)
        if not (out / FOLDS).is_dir():
            with sole_writer(out):
                require_unused(out)
        with sole_writer(out / FOLDS):
            self._claim(out)
            recipe, findings = self._cross_validate(out.absolute() / FOLDS, launcher)
            final = dataclasses.replace(self._plan(recipe), findings=findings)
            run_folder.claim(final, self._catalog, out)
            log.info("Training the final model on %s, in %s.", some_of(final.sources, 8), out)
            return run_training({out: final}, self._catalog, callback=launcher.callback)

    def _claim(self, out: Path) -> None:
        """Refuse another fit's folder. This fit's own gives back the defaults and recipes it began with."""
        file, default = out / FOLDS / FIT, self._default
        if not (file.exists() and any(map(run_folder.has_progress, [out, *file.parent.iterdir()]))):
            about = {"settings": default.identity, "given": sorted(default.given), "weights": self._weights}
            recipes = list(map(dataclasses.asdict, self._recipes))
            data = run_folder.describe_data(default, self._catalog)
            write_document(file, about | {"recipes": recipes, "data": data})
            return
        stored = read_document(file, FitDocument)
        inherited = run_folder.stored_defaults(out, stored, default)
        run_folder.refuse_other_data(out, stored["data"], self._catalog)
        if [*map(float, stored["weights"])] != [*map(float, self._weights)]:
            before, now = (",".join(each) or "left to fit" for each in (stored["weights"], self._weights))
            raise UsageError(
                f"{out} holds other settings: nu was {before}, and is now {now}. Choose another --out."
            )
        self._given |= {name: value for name, value in inherited.items() if name != "nu"}
        self._recipes = [Recipe(**recipe) for recipe in stored["recipes"]]

    def _plan(self, recipe: Recipe, held_out: Fold = frozenset()) -> Plan:
        default = self._default
        # A fold has fewer sources than the final run, and must pool them if that does.
        pools = {"pools": default.settings.pools} if held_out and default.settings.pools else {}
        plan = plan_run(
            default.data,
            default.outline,
            recipe.method,
            {**pools, **self._given, **recipe.settings},
            targets=sorted(held_out) or default.targets,
            sources=[name for name in default.sources if name not in held_out],
            trial=default.trial,
            plugins=default.plugins,
        )
        return dataclasses.replace(plan, is_fold=bool(held_out))

    def _obstacle(self, held_out: Fold) -> str | None:
        """Why no run can hold these sources out, if none can."""
        try:
            plan = self._plan(self._recipes[0], held_out)
            plan.check()
            plan.split(self._catalog)
        except UsageError as error:
            return f"{some_of(held_out)} cannot be held out: {error}"
        return None

    def _folds(self) -> tuple[list[Fold], list[Fold], list[str]]:
        """What is held out to estimate; the pairs that allow a choice, if all can run; and what to tell."""
        sources = self._default.sources
        if len(sources) == 1:
            return [], [], ["With one source domain, fit cannot estimate a new one's accuracy, nor choose."]
        count = min(len(sources), _MOST_FOLDS)
        dealt = (frozenset(sources[start::count]) for start in range(count))
        obstacles = {fold: self._obstacle(fold) for fold in dealt}
        folds = [fold for fold, obstacle in obstacles.items() if not obstacle]
        notes = [obstacle for obstacle in obstacles.values() if obstacle]
        if len(folds) < 2:
            return [], [], [*notes, "So fit cannot estimate the accuracy on a new domain, nor choose."]
        if len(self._recipes) == 1:
            return folds, [], notes
        pairs = [first | second for first, second in itertools.combinations(folds, 2)]
        found = filter(None, map(self._obstacle, pairs))
        obstacle = "That takes three domains." if count == 2 else next(found, None)
        if obstacle:
            default = f"the default recipe ({self._recipes[0]})"
            return folds, [], [*notes, f"No recipe could be chosen fairly, so this is {default}. {obstacle}"]
        return folds, pairs, notes

    def _cross_validate(self, home: Path, launcher: Launcher) -> tuple[Recipe, dict[str, Any]]:
        folds, pairs, notes = self._folds()
        recipes = self._recipes if pairs else self._recipes[:1]
        if not folds:
            return recipes[0], {"estimate": None, "recipe": recipes[0].style, "recipes": [], "notes": notes}

        finished = self._results(recipes, [*folds, *pairs], home, launcher)
        diverged = (recipe for index, recipe in enumerate(recipes) if index not in finished)
        notes += [f"A recipe diverged, and was left out: {recipe}." for recipe in diverged]
        recipes, results = [recipes[index] for index in finished], list(finished.values())
        held_out = [results[0][fold] for fold in folds]
        notes += [
            f"The estimate leaves out {sum(unseen.values())} images of {name}: no other domain has "
            "their classes."
            for each in held_out
            for name, target in each["targets"].items()
            if (unseen := target["unseen_classes"])
        ]
        accuracies = _scores(results, "accuracy")
        by_group = self._default.settings.select_by == "worst-group"
        merits = _scores(results, "worst_group") if by_group else accuracies
        images = {name: scores["images"] for each in held_out for name, scores in _domains(each).items()}
        # Among small domains, each image counts the same. Otherwise each domain does.
        weights = images if self._plan(recipes[0]).pools else None
        best = recipes[choose(merits, folds, weights=weights)]
        table = [
            {
                "recipe": recipe.style,
                "method": recipe.method,
                "nu": recipe.nu,
                "accuracy": mean_held_out(own, folds, weights=weights),
                **({"worst_group": mean_held_out(merit, folds, weights=weights)} if by_group else {}),
                "chosen": recipe is best,
            }
            for recipe, own, merit in zip(recipes, accuracies, merits, strict=True)
        ]
        fair = unflattered(accuracies, folds, merits, weights)
        expected = (estimate_from_many if weights else estimate)(fair, images)
        return best, {"estimate": expected, "recipe": best.style, "recipes": table, "notes": notes}

    def _results(
        self, recipes: Sequence[Recipe], held_out: Sequence[Fold], home: Path, launcher: Launcher
    ) -> dict[int, dict[Fold, dict[str, Any]]]:
        """By the place of each recipe that did not diverge. Any other failure may pass, so it is raised."""
        catalog, jobs = self._catalog, {}
        for (index, recipe), held in itertools.product(enumerate(recipes), held_out):
            folder = home / _folder_name(recipe, held)
            plan = run_folder.reconcile(self._plan(recipe, held), catalog, folder)
            run_folder.set_aside_damaged_result(folder)
            jobs[index, held] = folder, Job({folder: plan}, fingerprint=catalog.fingerprint)
        everything = [job for _, job in jobs.values()]
        prepare(catalog, [job.plan for job in everything if not job.is_finished], is_local=True)
        for folder, job in jobs.values():
            run_folder.claim(job.plan, catalog, folder)

        failures = finish_jobs(everything, home, launcher)
        failed = {index for (index, _), (_, job) in jobs.items() if not job.is_finished}
        if len(failed) == len(recipes) or not all(DIVERGED in failure for failure in failures):
            first = min(failures, key=lambda failure: DIVERGED in failure)
            raise RunError(f"{len(failures)} of the runs on held-out sources failed. One was {first}")
        return {
            index: {held: read_document(jobs[index, held][0] / RESULT, ResultDocument) for held in held_out}
            for index in range(len(recipes))
            if index not in failed
        }


def _scores(results: Sequence[Mapping[Fold, Any]], metric: str) -> list[Scores]:
    """The accuracy stands in for the worst group in a domain that has no group labels."""
    return [
        {
            held: {name: scores.get(metric, scores["accuracy"]) for name, scores in _domains(result).items()}
            for held, result in own.items()
        }
        for own in results
    ]


def _domains(result: Mapping[str, Any]) -> dict[str, Any]:
    """The scores of each held-out domain. Pooled ones share the worst group of them all."""
    if "domains" not in (joined := result["targets"].get(JOINED_TARGETS, {})):
        return result["targets"]
    shared = {"worst_group": joined["worst_group"]} if "worst_group" in joined else {}
    return {name: scores | shared for name, scores in joined["domains"].items()}


def _folder_name(recipe: Recipe, held_out: Fold) -> str:
    names = sorted(held_out)
    # The hash keeps "a+b" and "c" apart from "a" and "b+c".
    return (
        f"{recipe.style}.nu{recipe.nu!r}.{run_folder.slug('+'.join(names))}.{seed_hash(*names) % 16**4:04x}"
    )
