"""What `fit` chooses among: a few ways to train, each at a few NU weights."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nudg.planning.plan import Plan
from nudg.settings import RunSettings

# Factors on the protocol's settings. Few images want a gentler run, and many classes a more thorough one.
_STYLES: dict[str, dict[str, float]] = {
    "standard": {},
    "gentle": {"lr": 1 / 3},
    "thorough": {"lr": 2, "steps": 2},
}
_NU_FACTORS = (1, 0, 10)


@dataclass(frozen=True)
class Recipe:
    style: str
    method: str
    settings: Mapping[str, Any]

    def __str__(self) -> str:
        return f"{self.style}, NU weight {self.nu:g}"

    @property
    def nu(self) -> float:
        return self.settings.get("nu", 0.0)


def recipes_around(default: Plan, weights: Sequence[str]) -> list[Recipe]:
    """The default comes first. A setting that the user gave is not varied, and `weights` replace ours."""
    method, usual = default.method, default.settings.as_dict()
    nus = sorted((RunSettings.checked({"nu": weight}).nu for weight in weights), key=lambda nu: nu == 0)
    recipes: list[Recipe] = []
    for style, factors in _STYLES.items():
        varied = {
            name: type(usual[name])(f"{usual[name] * factor:.12g}")
            for name, factor in factors.items()
            if name not in default.given
        }
        for nu in nus or [usual["nu"] * factor for factor in _NU_FACTORS]:
            name = str(dataclasses.replace(method, nu=nu > 0))
            recipe = Recipe(style, name, varied | ({"nu": nu} if nu else {}))
            if all(recipe.settings != other.settings for other in recipes):
                recipes.append(recipe)
    return recipes
