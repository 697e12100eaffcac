"""Train image classifiers that hold up on domains they never saw.

The names in `__all__` are the public interface. Every submodule is private.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nudg.api.comparing import compare
    from nudg.api.fitting import fit
    from nudg.api.training import train
    from nudg.averaging.swad import SWAD
    from nudg.base.schema import setting
    from nudg.methods.method import Method
    from nudg.models.saving import load
    from nudg.nuclear import NuclearNormPenalty, effective_rank, nuclear_norm, stable_rank

__all__ = [
    "SWAD",
    "Method",
    "NuclearNormPenalty",
    "compare",
    "effective_rank",
    "fit",
    "load",
    "nuclear_norm",
    "setting",
    "stable_rank",
    "train",
]

# Imported on first use, so that `nudg --help` does not wait for torch.
_HOMES = {
    "SWAD": "averaging.swad",
    "Method": "methods.method",
    "NuclearNormPenalty": "nuclear",
    "compare": "api.comparing",
    "effective_rank": "nuclear",
    "fit": "api.fitting",
    "load": "models.saving",
    "nuclear_norm": "nuclear",
    "setting": "base.schema",
    "stable_rank": "nuclear",
    "train": "api.training",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'nudg' has no attribute '{name}'")
    globals()[name] = getattr(importlib.import_module(f"nudg.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
