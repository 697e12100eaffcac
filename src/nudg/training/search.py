"""The seeded draws of a search over settings."""

import itertools
from collections.abc import Mapping
from typing import Any

from nudg.base.errors import UsageError
from nudg.base.settings import Choice, Like, Search, Uniform, draw_setting
from nudg.methods.names import MethodName
from nudg.training.protocols import DOMAINBED_NAMES, FROM_SCRATCH

_SWAD_GRID = [
    {"lr": lr, "dropout": dropout, "weight_decay": decay}
    for lr, dropout, decay in itertools.product((1e-5, 3e-5, 5e-5), (0.0, 0.1, 0.5), (1e-4, 1e-6))
]


def run_ranges(protocol: str, benchmark: str, method: MethodName, default_lr: float) -> dict[str, Search]:
    """The ranges of the settings that every run has. The swad protocol walks its grid instead."""
    if protocol == "swad":
        return {}
    ranges: dict[str, Search] = {"nu": Uniform(-2.5, -1.5, base=10)} if method.nu else {}
    if protocol == "domainbed" and benchmark in FROM_SCRATCH:
        ranges["lr"] = Uniform(-4.5, -2.5, base=10)
        ranges["batch_size"] = Uniform(3, 9, base=2, whole=True)
        ranges["weight_decay"] = Choice(0.0)
        return ranges
    ranges["weight_decay"] = Uniform(-6, -2, base=10)
    ranges["dropout"] = Choice(0.0, 0.1, 0.5)
    if protocol == "nudg":
        ranges["lr"] = lambda random: default_lr * 10 ** random.uniform(-0.5, 0.5)
        return ranges
    ranges["lr"] = Uniform(-5, -3.5, base=10)
    if method.base == "erm" and method.nu:
        ranges["batch_size"] = Uniform(5, 6, base=2, whole=True)
    elif method.base != "arm":
        ranges["batch_size"] = Uniform(3, 5 if benchmark == "domainnet" else 5.5, base=2, whole=True)
    return ranges


def draw_settings(
    protocol: str, ranges: Mapping[str, Search], own: Mapping[str, Search | Like], draw: int, trial: int
) -> dict[str, Any]:
    """Values for the run's `ranges` and the method's `own`. Draw 0 is the defaults, and gives none."""
    if draw == 0:
        return {}
    if protocol == "swad" and draw > len(_SWAD_GRID):
        most = len(_SWAD_GRID) + 1
        raise UsageError(f"The swad protocol has its defaults and a fixed grid: --search is at most {most}.")
    searches = dict(ranges)
    for name, search in own.items():
        if not isinstance(search, Like):
            searches[name] = search
        elif search.name in ranges:
            searches[name] = ranges[search.name]
    drawn = {
        name: draw_setting(search, DOMAINBED_NAMES.get(name, name), draw, trial)
        for name, search in searches.items()
    }
    return drawn | _SWAD_GRID[draw - 1] if protocol == "swad" else drawn
