"""Where no domain can be held out, choose among a fit's recipes by stresses that they did not train on."""

from collections.abc import Sequence
from typing import Any

from nudg.studies.fit.choice import Rule
from nudg.studies.fit.fold_runs import Results
from nudg.studies.fit.recipes import Recipe


def choose_by_stress(runs: Sequence[tuple[Recipe, Results | None]]) -> tuple[Recipe, list[dict[str, Any]]]:
    """The recipe, and a row for each that was scored. The first is the default."""
    tried = [(recipe, stress) for recipe, own in runs if own and (stress := own[frozenset()]["stress"])]
    if not tried:
        return runs[0][0], []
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
