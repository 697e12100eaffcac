"""Score a fit's recipes on held-out sources, choose one, and say what to expect of it."""

from collections.abc import Mapping, Sequence
from typing import Any

from nudg.base.errors import RunError
from nudg.data.splits import JOINED_TARGETS
from nudg.studies.fit.choice import Fold, Rule, Scores
from nudg.studies.fit.estimate import estimate, estimate_from_many
from nudg.studies.fit.folds import Folds
from nudg.studies.fit.recipes import Recipe
from nudg.studies.fit.rehearsals import Rehearsals, Results
from nudg.studies.fit.schedule import Schedule


def cross_validate(folds: Folds, schedule: Schedule, rehearsals: Rehearsals) -> tuple[Recipe, dict[str, Any]]:
    """The chosen recipe, and the findings for its result."""
    recipes, is_format_1 = schedule.recipes, schedule.time_limit is None
    usable, notes = folds.usable(recipes[0])
    pairs = folds.pairs(recipes[0], usable) if is_format_1 and len(recipes) > 1 else []
    if not usable or (is_format_1 and not pairs):
        recipes = recipes[:1]
    required, optional = recipes[: schedule.required], recipes[schedule.required :]
    # With nothing to hold out, the baselines are still scored, on the validation images.
    found = rehearsals.results(
        [(recipe, [*usable, *pairs]) for recipe in required]
        + [(baseline, usable or [frozenset()]) for baseline in schedule.baselines]
    )
    tried = list(zip(required, found, strict=False))
    baselines = {
        each.method: own for each, own in zip(schedule.baselines, found[len(required) :], strict=True) if own
    }
    findings: dict[str, Any] = {
        "estimate": None,
        "recipes": [],
        "dropped": [],
        "notes": [*schedule.notes, *notes],
    }
    if not usable:
        scores = {name: own[frozenset()]["validation_accuracy"] for name, own in baselines.items()}
        return recipes[0], findings | {"recipe": recipes[0].style, "baselines": scores}

    if found[0]:
        optional, findings["dropped"] = _screen(
            optional, found[0], Judge(folds, usable, found[0]), rehearsals
        )
    tried += zip(optional, rehearsals.results([(recipe, usable) for recipe in optional]), strict=True)
    findings["notes"] += [
        f"A recipe diverged, and was left out: {recipe}." for recipe, own in tried if not own
    ]
    finished = [(recipe, own) for recipe, own in tried if own]
    if not finished:
        raise RunError(f"Every recipe failed on held-out sources. One was {rehearsals.divergence}")
    first = finished[0][1]
    findings["notes"] += [
        f"The estimate leaves out {sum(unseen.values())} images of {name}: no other domain has their classes."
        for fold in usable
        for name, target in first[fold]["targets"].items()
        if (unseen := target["unseen_classes"])
    ]
    judge = Judge(folds, usable, first, allows_for_noise=not is_format_1)
    best, verdict = judge.choose(finished)
    scores = {name: judge.rule.mean(_scores(own, "accuracy")) for name, own in baselines.items()}
    return best, findings | verdict | {"baselines": scores}


class Judge:
    """Compares recipes by their accuracy, or on data with groups by their worst group's.

    Args:
        sample: Any recipe's results, which tell how large each domain is.
    """

    def __init__(
        self, folds: Folds, usable: Sequence[Fold], sample: Results, allows_for_noise: bool = True
    ) -> None:
        self._by_group = folds.default.settings.select_by == "worst-group"
        self._images = judged = {
            name: scores["images"] for fold in usable for name, scores in _domains(sample[fold]).items()
        }
        if self._by_group:  # A worst group's accuracy may rest on as few images as the smallest group has.
            groups = folds.catalog.counts("domain", "group")
            judged = {
                name: min([count, *(size for group, size in groups.get(name, {}).items() if group)])
                for name, count in self._images.items()
            }
        # Among small domains, each image counts the same. Otherwise each domain does.
        weights = self._images if folds.default.pools else None
        self.rule = Rule(usable, weights, judged if allows_for_noise else None)

    def merits(self, results: Results) -> Scores:
        return _scores(results, "worst_group" if self._by_group else "accuracy")

    def choose(self, finished: Sequence[tuple[Recipe, Results]]) -> tuple[Recipe, dict[str, Any]]:
        rule, accuracies = self.rule, [_scores(own, "accuracy") for _, own in finished]
        merits = [self.merits(own) for _, own in finished]
        best, results = finished[rule.choose(merits)]
        table = [
            _row(recipe)
            | {
                "accuracy": rule.mean(accuracy),
                **({"worst_group": rule.mean(merit)} if self._by_group else {}),
                "chosen": recipe is best,
            }
            for (recipe, _), accuracy, merit in zip(finished, accuracies, merits, strict=True)
        ]
        by_domain = rule.unflattered(accuracies, merits)
        return best, {
            "estimate": (estimate_from_many if rule.weights else estimate)(by_domain, self._images),
            "recipe": best.style,
            "recipes": table,
            "monitor_errors": [
                target["accuracy"] - target["estimate_without_labels"]
                for result in results.values()
                for target in result["targets"].values()
                if "estimate_without_labels" in target
            ],
        }


def _screen(
    recipes: list[Recipe], default: Results, judge: Judge, rehearsals: Rehearsals
) -> tuple[list[Recipe], list[dict[str, Any]]]:
    """The recipes that have a chance on the default's hardest fold, and a row for each of the others."""
    rule, usual = judge.rule, judge.merits(default)
    hardest = rule.hardest(usual)
    hopeful, dropped = [], []
    for recipe, own in zip(recipes, rehearsals.results([(each, [hardest]) for each in recipes]), strict=True):
        if own and rule.has_a_chance(judge.merits(own), usual):
            hopeful.append(recipe)
        else:
            gain = rule.on(hardest, judge.merits(own)) - rule.on(hardest, usual) if own else None
            dropped.append(_row(recipe) | {"held_out": sorted(hardest), "gain": gain})
    in_full = [
        judge.merits(own) for own in rehearsals.results([(each, rule.folds) for each in hopeful]) if own
    ]
    # A rival that gives the estimate for that fold must not have been picked there, or it would flatter it.
    return (recipes, []) if rule.choose([usual, *in_full], hardest) else (hopeful, dropped)


def _row(recipe: Recipe) -> dict[str, Any]:
    return {"recipe": recipe.style, "method": recipe.method, "nu": recipe.nu}


def _scores(results: Results, metric: str) -> Scores:
    """The accuracy stands in for the worst group in a domain that has no group labels."""
    return {
        held: {name: scores.get(metric, scores["accuracy"]) for name, scores in _domains(result).items()}
        for held, result in results.items()
    }


def _domains(result: Mapping[str, Any]) -> dict[str, Any]:
    """The scores of each held-out domain. Pooled ones share the worst group of them all."""
    if "domains" not in (joined := result["targets"].get(JOINED_TARGETS, {})):
        return result["targets"]
    shared = {"worst_group": joined["worst_group"]} if "worst_group" in joined else {}
    return {name: scores | shared for name, scores in joined["domains"].items()}
