"""Where no domain can be held out, choose among a fit's recipes by stresses that they did not train on."""

from collections.abc import Sequence
from typing import Any

from nudg.studies.fit.choice import Rule
from nudg.studies.fit.fold_runs import FoldRuns
from nudg.studies.fit.recipes import Recipe


def choose_by_stress(recipes: Sequence[Recipe], fold_runs: FoldRuns) -> tuple[Recipe, list[dict[str, Any]]]:
    """The recipe, and a row for each that was scored. The first is the default."""
    runs = fold_runs.results([(recipe, [frozenset()]) for recipe in recipes]) if len(recipes) > 1 else [None]
    results = [own[frozenset()] if own else None for own in runs]
    if not results[0] or not results[0]["stress"]:
        return recipes[0], []
    tried = [(recipe, own["stress"]) for recipe, own in zip(recipes, results, strict=True) if own]
    # Each stress stands in for a held-out domain, so a gain must be as clear as it must be there.
    scores = [
        {frozenset([name]): {name: test["accuracy"]} for name, test in stress["tests"].items()}
        for _, stress in tried
    ]
    first = tried[0][1]
    # They all alter the same images, so together they are no surer than one of them.
    rule = Rule([*scores[0]], images=dict.fromkeys(first["tests"], max(1, first["images"] // len(scores[0]))))
    best = tried[rule.choose(scores)][0]
    return best, [
        recipe.row | {"unaltered": stress["unaltered"], "stressed": stress["mean"], "chosen": recipe is best}
        for recipe, stress in tried
    ]
