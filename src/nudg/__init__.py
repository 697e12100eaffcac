"""Train image classifiers that hold up on domains they never saw.

The names in `__all__` are the public interface. Every submodule is private.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nudg.api.adapting import adapt as adapt
    from nudg.api.comparing import compare as compare
    from nudg.api.distilling import distill as distill
    from nudg.api.fitting import fit as fit
    from nudg.api.training import train as train
    from nudg.averaging.swad import SWAD as SWAD
    from nudg.base.schema import setting as setting
    from nudg.methods.method import Method as Method
    from nudg.models.saving import load as load
    from nudg.nuclear import NuclearNormPenalty as NuclearNormPenalty
    from nudg.nuclear import effective_rank as effective_rank
    from nudg.nuclear import nuclear_norm as nuclear_norm
    from nudg.nuclear import stable_rank as stable_rank

# Imported on first use, so that `nudg --help` does not wait for torch.
_HOMES = {
    "SWAD": "averaging.swad",
    "Method": "methods.method",
    "NuclearNormPenalty": "nuclear",
    "adapt": "api.adapting",
    "compare": "api.comparing",
    "distill": "api.distilling",
    "effective_rank": "nuclear",
    "fit": "api.fitting",
    "load": "models.saving",
    "nuclear_norm": "nuclear",
    "setting": "base.schema",
    "stable_rank": "nuclear",
    "train": "api.training",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'nudg' has no attribute '{name}'")
    globals()[name] = getattr(importlib.import_module(f"nudg.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
