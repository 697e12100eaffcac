"""Score a fit's recipes on held-out sources, choose one, and say what to expect of it."""

from collections.abc import Mapping, Sequence
from statistics import fmean, harmonic_mean
from typing import Any

from nudg.base.errors import RunError
from nudg.data.splits import JOINED_TARGETS
from nudg.runs.class_figures import class_figures, joined_tally
from nudg.runs.review import joined_review
from nudg.studies.fit.choice import Fold, Rule, Scores
from nudg.studies.fit.estimate import estimate, estimate_from_many
from nudg.studies.fit.fold_runs import FoldRuns, Results
from nudg.studies.fit.folds import Folds
from nudg.studies.fit.recipes import Recipe
from nudg.studies.fit.schedule import Schedule
from nudg.studies.fit.stress_choice import choose_by_stress


def cross_validate(folds: Folds, schedule: Schedule, fold_runs: FoldRuns) -> tuple[Recipe, dict[str, Any]]:
    """The chosen recipe, and the findings for its result."""
    recipes, needs_pairs = schedule.recipes, schedule.holds_out_pairs
    usable, notes = folds.usable(recipes[0])
    pairs = folds.pairs(recipes[0], usable) if needs_pairs and len(recipes) > 1 else []
    candidates = recipes if not folds.candidates else recipes[:1]
    if not usable or (needs_pairs and not pairs):
        recipes = recipes[:1]
    required, optional = recipes[: schedule.required], recipes[schedule.required :]
    # With nothing to hold out, the baselines are still scored, on the validation images.
    default, *others = fold_runs.results(
        [(recipes[0], [*usable, *pairs])] + [(each, usable or [frozenset()]) for each in schedule.baselines],
        are_essential=True,
    )
    baselines = {each.method: own for each, own in zip(schedule.baselines, others, strict=True) if own}
    # If the default diverged, the fit has nothing without the user's other weights.
    asked = fold_runs.results([(each, [*usable, *pairs]) for each in required[1:]], are_essential=not default)
    tried = list(zip(required, [default, *asked], strict=True))
    findings: dict[str, Any] = {
        "estimate": None,
        "recipes": [],
        "stressed_recipes": [],
        "dropped": [],
        "notes": [*schedule.notes, *notes],
    }
    if not usable:
        scores = {name: own[frozenset()]["validation_accuracy"] for name, own in baselines.items()}
        scores = {name: score for name, score in scores.items() if score is not None}
        alone = [(each, [frozenset[str]()]) for each in candidates if len(candidates) > 1]
        tried = list(zip(candidates, fold_runs.results(alone), strict=False))
        findings["notes"] += fold_runs.notes_on(tried)
        best, findings["stressed_recipes"] = choose_by_stress(tried) if tried else (recipes[0], [])
        return best, findings | {"recipe": best.style, "baselines": scores}

    if default:
        optional, findings["dropped"] = _screen(optional, default, Scorer(folds, usable, default), fold_runs)
    in_full = fold_runs.results([(recipe, usable) for recipe in optional], are_essential=not default)
    tried += zip(optional, in_full, strict=True)
    findings["notes"] += fold_runs.notes_on(tried)
    finished = [(recipe, own) for recipe, own in tried if own]
    if not finished:
        raise RunError(f"Every recipe failed on held-out sources. One was {fold_runs.divergence}")
    first = finished[0][1]
    findings["notes"] += [
        f"The estimate leaves out {sum(unseen.values())} images of {name}: no other domain has their classes."
        for fold in usable
        for name, target in first[fold]["targets"].items()
        if (unseen := target["unseen_classes"])
    ]
    for key, effect in (
        ("left_out", "leaves out"),
        ("leaks", "keeps the protocol's split, and is flattered by"),
    ):
        counts = (first[fold].get(key, {}).get(name, 0) for fold in usable for name in first[fold]["targets"])
        if count := sum(counts):
            findings["notes"].append(
                f"The estimate {effect} {count:,} examples whose copy or subject trained."
            )
    scorer = Scorer(folds, usable, first, allows_for_noise=not needs_pairs)
    best, verdict = scorer.choose(finished, is_cut_short=bool(fold_runs.late))
    scores = {name: scorer.rule.mean(_scores(own, "accuracy")) for name, own in baselines.items()}
    return best, findings | verdict | {"baselines": scores}


class Scorer:
    """Compares recipes by what their runs select by: accuracy, balanced accuracy, or the worst group's.

    Args:
        sample: Any recipe's results, which tell how large each domain is.
    """

    def __init__(
        self, folds: Folds, usable: Sequence[Fold], sample: Results, allows_for_noise: bool = True
    ) -> None:
        self._metric = "accuracy"
        self._images = judged = {
            name: scores["images"] for fold in usable for name, scores in _domains(sample[fold]).items()
        }
        if folds.default.settings.select_by == "worst-group":
            # A worst group's accuracy may rest on as few images as the smallest group has.
            self._metric, groups = "worst_group", folds.catalog.counts("domain", "group")
            judged = {
                name: min([count, *(size for group, size in groups.get(name, {}).items() if group)])
                for name, count in self._images.items()
            }
        elif any(sample[fold]["rare_classes"] for fold in usable):
            self._metric = "balanced_accuracy"
            judged = {
                name: max(1, round(self._images[name] * _evenness(sample[fold])))
                for fold in usable
                for name in _domains(sample[fold])
            }
        # Among small domains, each image counts the same. Otherwise each domain does.
        weights = self._images if folds.default.pools else None
        self.rule = Rule(usable, weights, judged if allows_for_noise else None)

    def merits(self, results: Results) -> Scores:
        return _scores(results, self._metric)

    def choose(
        self, finished: Sequence[tuple[Recipe, Results]], is_cut_short: bool = False
    ) -> tuple[Recipe, dict[str, Any]]:
        rule, accuracies = self.rule, [_scores(own, "accuracy") for _, own in finished]
        merits = [self.merits(own) for _, own in finished]
        best, results = finished[rule.choose(merits)]
        table = [
            recipe.row
            | {
                "accuracy": rule.mean(accuracy),
                self._metric: rule.mean(merit),
                "chosen": recipe is best,
            }
            for (recipe, _), accuracy, merit in zip(finished, accuracies, merits, strict=True)
        ]
        choices = rule.nested_choices(merits)
        if (
            is_cut_short
        ):  # The rivals were screened on that fold, and those that lost there never ran in full.
            hardest = rule.hardest(merits[0])
            choices[hardest] = min(0, choices[hardest], key=lambda each: rule.on(hardest, merits[each]))
        by_domain = {
            name: value for fold, at in choices.items() for name, value in accuracies[at][fold].items()
        }
        targets = [each for fold, at in choices.items() for each in finished[at][1][fold]["targets"].values()]
        expected = (estimate_from_many if rule.weights else estimate)(
            dict(sorted(by_domain.items())), self._images
        )
        if all(tallies := [each["classes"] for each in targets]):
            expected |= class_figures([joined_tally(tallies)] if rule.weights else tallies)
        return best, {
            "estimate": expected,
            "recipe": best.style,
            "recipes": table,
            "review": joined_review(targets),
            "monitor_checks": [
                target["monitor_check"]
                for result in results.values()
                for target in result["targets"].values()
                if "monitor_check" in target
            ],
        }


def _screen(
    recipes: list[Recipe], default: Results, scorer: Scorer, fold_runs: FoldRuns
) -> tuple[list[Recipe], list[dict[str, Any]]]:
    """The recipes that have a chance on the default's hardest fold, and a row for each of the others."""
    rule, usual = scorer.rule, scorer.merits(default)
    hardest = rule.hardest(usual)
    hopeful, dropped = [], []
    for recipe, own in zip(recipes, fold_runs.results([(each, [hardest]) for each in recipes]), strict=True):
        if own and rule.has_a_chance(scorer.merits(own), usual):
            hopeful.append(recipe)
        elif recipe not in fold_runs.late:
            gain = rule.on(hardest, scorer.merits(own)) - rule.on(hardest, usual) if own else None
            dropped.append(recipe.row | {"held_out": sorted(hardest), "gain": gain})
    in_full = [
        scorer.merits(own) for own in fold_runs.results([(each, rule.folds) for each in hopeful]) if own
    ]
    # A rival that gives the estimate for that fold must not have been picked there, or it would flatter it.
    return (recipes, []) if rule.choose([usual, *in_full], hardest) else (hopeful, dropped)


def _evenness(result: Mapping[str, Any]) -> float:
    """A balanced accuracy is as noisy as a plain one on this share of the held-out examples."""
    sizes = [
        count for _, count in joined_tally([each["classes"] for each in result["targets"].values()]).values()
    ]
    return harmonic_mean(sizes) / fmean(sizes)


def _scores(results: Results, metric: str) -> Scores:
    """The accuracy stands in for the worst group in a domain that has no group labels."""
    return {
        held: {name: scores.get(metric, scores["accuracy"]) for name, scores in _domains(result).items()}
        for held, result in results.items()
    }


def _domains(result: Mapping[str, Any]) -> dict[str, Any]:
    """The scores of each held-out domain. Pooled ones share the worst group and the balance of them all."""
    if "domains" not in (joined := result["targets"].get(JOINED_TARGETS, {})):
        return result["targets"]
    shared = {key: joined[key] for key in ("worst_group", "balanced_accuracy") if key in joined}
    return {name: scores | shared for name, scores in joined["domains"].items()}
