"""The variant of DomainBed's protocol that SWAD (Cha et al., NeurIPS 2021) and the NU paper use."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

from nudg.base.errors import UsageError
from nudg.base.seeds import seed_hash
from nudg.data.outline import Outline
from nudg.methods.names import MethodName
from nudg.planning.protocols.domainbed_protocol import WATERBIRDS
from nudg.planning.protocols.protocol import Protocol, Values

if TYPE_CHECKING:
    from nudg.methods.method import Method

_GRID = list(itertools.product((1e-5, 3e-5, 5e-5), (0.0, 0.1, 0.5), (1e-4, 1e-6)))


class Swad(Protocol):
    name = "swad"
    search_departures = ("the grid searched in every trial, not in the first alone",)
    usual: ClassVar = {"eval_every": 100}
    by_benchmark: ClassVar = {
        "vlcs": {"eval_every": 50, "swad_tolerance_ratio": 0.2},
        "domainnet": {"steps": 15_001, "eval_every": 500},
        "waterbirds": WATERBIRDS,
    }

    def seed(
        self, outline: Outline, method: MethodName, targets: Sequence[str], draw: int, trial: int
    ) -> int:
        # SWAD's code keeps 0 in every trial, and so repeats itself on data that has its own splits.
        return seed_hash(trial) if trial else 0

    def grid_point(self, draw: int) -> Values:
        if draw > len(_GRID):
            most = len(_GRID) + 1
            raise UsageError(
                f"The swad protocol has its defaults and a fixed grid: --search is at most {most}."
            )
        return dict(zip(("lr", "dropout", "weight_decay"), _GRID[draw - 1], strict=True))

    def adjusted(self, values: Values, expected: Values, chosen: Values, method: "type[Method]") -> Values:
        """A run ends on an evaluation, but one shorter than an interval must not shrink to a single step."""
        steps, every = values["steps"], values["eval_every"]
        if every > steps:
            return {"eval_every": max(1, steps - 1)}
        return {"steps": steps // every * every + 1} if every > 1 else {}
