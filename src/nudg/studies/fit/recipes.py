"""What `fit` may choose among. Each recipe changes one thing in the default."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nudg.models.backbones.repository import DINOV2, SIGLIP
from nudg.planning.plan import Plan
from nudg.settings import RunSettings

# Factors on the protocol's settings. Few images want a gentler run, and many classes a more thorough one.
_STYLES: dict[str, dict[str, float]] = {"gentle": {"lr": 1 / 3}, "thorough": {"lr": 2, "steps": 2}}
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

    @property
    def row(self) -> dict[str, Any]:
        """What names it in a table of a fit's result."""
        return {"recipe": self.style, "method": self.method, "nu": self.nu}

    def under(self, shared: Mapping[str, Any]) -> "Recipe":
        return dataclasses.replace(self, settings={**shared, **self.settings})


def recipes_around(default: Plan, weights: Sequence[str]) -> tuple[list[Recipe], list[Recipe]]:
    """Those that must run, the default first; and those to add while there is time, in that order.

    A setting that the user gave is not varied, and their `weights` replace ours.
    """
    usual = default.settings.as_dict()
    asked = sorted((RunSettings.checked({"nu": weight}).nu for weight in weights), key=lambda nu: nu == 0)
    nus = list(dict.fromkeys(asked or [usual["nu"] * factor for factor in _NU_FACTORS]))

    def recipe(style: str, nu: float, **varied: Any) -> Recipe:
        return Recipe(
            style, str(dataclasses.replace(default.method, nu=nu > 0)), varied | ({"nu": nu} if nu else {})
        )

    recipes = [recipe("standard", nu) for nu in nus]
    for style, factors in _STYLES.items():
        varied = {
            name: type(usual[name])(f"{usual[name] * factor:.12g}")
            for name, factor in factors.items()
            if name not in default.given
        }
        if varied:
            recipes.append(recipe(style, nus[0], **varied))
    if may_change_backbone(default):
        recipes.append(recipe("small backbone", nus[0], backbone=DINOV2))
        if "tune" not in default.given:
            recipes.append(recipe("last blocks", nus[0], backbone=DINOV2, tune="last"))
    count = len(nus) if asked else 1
    return recipes[:count], [] if default.method.is_baseline else recipes[count:]


def may_change_backbone(default: Plan) -> bool:
    """Only where nothing that the user asked for needs the text tower."""
    is_open = not {"backbone", "describe", "prior", "head_start"} & default.given
    return is_open and default.settings.backbone == SIGLIP and default.settings.head_start != "names"
