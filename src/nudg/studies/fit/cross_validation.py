"""Carry out a fit in its folder: cross-validate over the sources, choose, then train the final model."""

import dataclasses
import json
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from nudg.analysis.reading import FIT
from nudg.base.errors import RunError, UsageError
from nudg.base.files import read_document, require_unused, sole_writer, write_document
from nudg.base.progress import log
from nudg.base.seeds import seed_hash
from nudg.data.spelling import some_of
from nudg.data.splits import JOINED_TARGETS
from nudg.launch.jobs import Job
from nudg.launch.launcher import Launcher, finish_jobs, prepare
from nudg.methods.names import BASELINES
from nudg.runs import run_folder
from nudg.runs.documents import FitDocument, ResultDocument
from nudg.runs.file_names import RESULT
from nudg.studies.fit.choice import Fold, Rule, Scores
from nudg.studies.fit.costs import Costs
from nudg.studies.fit.estimate import estimate, estimate_from_many
from nudg.studies.fit.folds import Folds
from nudg.studies.fit.recipes import Recipe
from nudg.studies.fit.schedule import DEFAULT_MINUTES, Schedule, Scheduler
from nudg.training.losses import DIVERGED
from nudg.training.run import run_training

FOLDS = "rehearsals"

# The result of a recipe's run, by what that held out.
Results = dict[Fold, dict[str, Any]]


class Fitting:
    """One fit. Each fold of its cross-validation holds out some of the final model's sources.

    Args:
        weights: The user's NU weights, if any.
        minutes: The user's time limit, if any.
        began: When the command did, by `time.monotonic`.
    """

    def __init__(self, folds: Folds, weights: Sequence[str], minutes: float | None, began: float) -> None:
        self._folds, self._catalog = folds, folds.catalog
        self._weights, self._minutes, self._began = [str(weight) for weight in weights], minutes, began

    def run(self, out: Path, launcher: Launcher) -> int | None:
        """`out` ends as an ordinary run folder. Returns as `run_training` does."""
        self._folds.default.split(self._catalog)
        if not (out / FOLDS).is_dir():
            with sole_writer(out):
                require_unused(out)
        with sole_writer(out / FOLDS):
            schedule = self._claim(out, launcher)
            recipe, findings = self._cross_validate(schedule, out.absolute() / FOLDS, launcher)
            final = dataclasses.replace(self._folds.plan(recipe), findings=findings)
            run_folder.claim(final, self._catalog, out)
            log.info("Training the final model on %s, in %s.", some_of(final.sources, 8), out)
            return run_training({out: final}, self._catalog, callback=launcher.callback)

    def _claim(self, out: Path, launcher: Launcher) -> Schedule:
        """Refuse another fit's folder. This fit's own gives back the defaults and schedule it began with."""
        file, default = out / FOLDS / FIT, self._folds.default
        minutes = DEFAULT_MINUTES if self._minutes is None else self._minutes
        about = {"settings": default.identity, "given": sorted(default.given), "weights": self._weights}
        request = about | {"data": run_folder.describe_data(default, self._catalog), "time_limit": minutes}
        has_progress = file.exists() and any(map(run_folder.has_progress, [out, *file.parent.iterdir()]))
        if not has_progress:
            # One that was stopped in its pass over the images has no run yet, and still keeps its schedule.
            with suppress(UsageError):
                stored = read_document(file, FitDocument) if file.exists() else {}
                if all(stored.get(key) == value for key, value in json.loads(json.dumps(request)).items()):
                    return Schedule.read(stored)
            scheduler = Scheduler(self._folds, self._weights, Costs(default, self._catalog, launcher))
            schedule = scheduler.within(minutes, time.monotonic() - self._began)
            write_document(file, request | dataclasses.asdict(schedule))
            return schedule
        stored = read_document(file, FitDocument)
        inherited = run_folder.stored_defaults(out, stored, default)
        run_folder.refuse_other_data(out, stored["data"], self._catalog)
        if [*map(float, stored["weights"])] != [*map(float, self._weights)]:
            before, now = (",".join(each) or "left to fit" for each in (stored["weights"], self._weights))
            raise UsageError(
                f"{out} holds other settings: nu was {before}, and is now {now}. Choose another --out."
            )
        if self._minutes is not None and stored.get("time_limit", minutes) != minutes:
            raise UsageError(
                f"{out} holds a fit that was planned for --time-limit {stored['time_limit']:g}. Choose "
                "another --out; the features that it computed are used again."
            )
        given = {**self._folds.given, **{name: value for name, value in inherited.items() if name != "nu"}}
        self._folds = dataclasses.replace(self._folds, given=given)
        return Schedule.read(stored)

    def _cross_validate(
        self, schedule: Schedule, home: Path, launcher: Launcher
    ) -> tuple[Recipe, dict[str, Any]]:
        recipes, is_format_1 = schedule.recipes, schedule.time_limit is None
        folds, notes = self._folds.usable(recipes[0])
        pairs = self._folds.pairs(recipes[0], folds) if is_format_1 and len(recipes) > 1 else []
        if not folds or (is_format_1 and not pairs):
            recipes = recipes[:1]
        # With nothing to hold out, the baselines are still scored, on the validation images.
        runs = [(recipe, [*folds, *pairs]) for recipe in recipes]
        runs += [(baseline, folds or [frozenset()]) for baseline in schedule.baselines]
        found = self._results(runs, home, launcher)
        notes = [*schedule.notes, *notes]
        notes += [
            f"A recipe diverged, and was left out: {run[0]}."
            for run, own in zip(runs, found, strict=True)
            if own is None
        ]
        baselines = {
            each.method: own
            for each, own in zip(schedule.baselines, found[len(recipes) :], strict=True)
            if own
        }
        if not folds:
            scores = {name: own[frozenset()]["validation_accuracy"] for name, own in baselines.items()}
            return recipes[0], {
                "estimate": None,
                "recipe": recipes[0].style,
                "recipes": [],
                "baselines": scores,
                "notes": notes,
            }

        results = [own for own in found[: len(recipes)] if own]
        recipes = [recipe for recipe, own in zip(recipes, found, strict=False) if own]
        held_out = [results[0][fold] for fold in folds]
        notes += [
            f"The estimate leaves out {sum(unseen.values())} images of {name}: no other domain has "
            "their classes."
            for each in held_out
            for name, target in each["targets"].items()
            if (unseen := target["unseen_classes"])
        ]
        accuracies = _scores(results, "accuracy")
        by_group = self._folds.default.settings.select_by == "worst-group"
        merits = _scores(results, "worst_group") if by_group else accuracies
        images = {name: scores["images"] for each in held_out for name, scores in _domains(each).items()}
        # Among small domains, each image counts the same. Otherwise each domain does.
        weights = images if self._folds.plan(recipes[0]).pools else None
        judged = self._smallest_groups(images) if by_group else images
        rule = Rule(folds, weights, None if is_format_1 else judged)
        best = recipes[rule.choose(merits)]
        table = [
            {
                "recipe": recipe.style,
                "method": recipe.method,
                "nu": recipe.nu,
                "accuracy": rule.mean(own),
                **({"worst_group": rule.mean(merit)} if by_group else {}),
                "chosen": recipe is best,
            }
            for recipe, own, merit in zip(recipes, accuracies, merits, strict=True)
        ]
        scores = dict(zip(baselines, map(rule.mean, _scores([*baselines.values()], "accuracy")), strict=True))
        expected = (estimate_from_many if weights else estimate)(rule.unflattered(accuracies, merits), images)
        return best, {
            "estimate": expected,
            "monitor_errors": [
                target["accuracy"] - target["estimate_without_labels"]
                for result in results[recipes.index(best)].values()
                for target in result["targets"].values()
                if "estimate_without_labels" in target
            ],
            "recipe": best.style,
            "recipes": table,
            "baselines": scores,
            "notes": notes,
        }

    def _smallest_groups(self, images: Mapping[str, int]) -> dict[str, int]:
        """A worst group's accuracy may rest on as few images as this, in each domain."""
        groups = self._catalog.counts("domain", "group")
        return {
            name: min([count, *(size for group, size in groups.get(name, {}).items() if group)])
            for name, count in images.items()
        }

    def _results(
        self, runs: Sequence[tuple[Recipe, Sequence[Fold]]], home: Path, launcher: Launcher
    ) -> list[Results | None]:
        """None for a recipe that diverged. Any other failure may pass, so it is raised."""
        catalog, jobs = self._catalog, {}
        for index, (recipe, held_out) in enumerate(runs):
            for held in held_out:
                folder = home / _folder_name(recipe, held)
                plan = run_folder.reconcile(self._folds.plan(recipe, held), catalog, folder)
                run_folder.set_aside_damaged_result(folder)
                jobs[index, held] = folder, Job({folder: plan}, fingerprint=catalog.fingerprint)
        everything = [job for _, job in jobs.values()]
        prepare(catalog, [job.plan for job in everything if not job.is_finished], is_local=True)
        for folder, job in jobs.values():
            run_folder.claim(job.plan, catalog, folder)

        failures = finish_jobs(everything, home, launcher) if everything else []
        failed = {index for (index, _), (_, job) in jobs.items() if not job.is_finished}
        is_hopeless = all(index in failed for index, run in enumerate(runs) if run[0].method not in BASELINES)
        if failures and (is_hopeless or not all(DIVERGED in failure for failure in failures)):
            first = min(failures, key=lambda failure: DIVERGED in failure)
            raise RunError(f"{len(failures)} of the runs on held-out sources failed. One was {first}")
        return [
            None
            if index in failed
            else {held: read_document(jobs[index, held][0] / RESULT, ResultDocument) for held in held_out}
            for index, (_, held_out) in enumerate(runs)
        ]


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
    style = recipe.style.replace(" ", "-")
    return f"{style}.nu{recipe.nu!r}.{run_folder.slug('+'.join(names))}.{seed_hash(*names) % 16**4:04x}"
