"""The default protocol: whatever serves a user's own data best. It may improve between releases."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from nudg.base.schema import Search
from nudg.methods.names import MethodName
from nudg.planning.protocols.domainbed_protocol import NU_RANGE, REGULARISING_RANGES
from nudg.planning.protocols.protocol import FROM_SCRATCH, PAPER_STEPS, Protocol, Values

if TYPE_CHECKING:
    from nudg.models.tuning.tuning import Tuning


class Nudg(Protocol):
    name = "nudg"
    tune = "adapter"
    pools = 4
    for_untrained_networks: ClassVar = {"lr": 1e-3, "freeze_bn": False}
    is_stratified = True
    is_published = False

    def defaults(self, benchmark: str, method: MethodName, tuning: "Tuning") -> Values:
        from_scratch = FROM_SCRATCH.get(benchmark) if tuning.trains_backbone else None
        return {"select_after_nu": True, "favour_rare": True, **(from_scratch or tuning.defaults)}

    def ranges(self, benchmark: str, method: MethodName, defaults: Values) -> dict[str, Search]:
        return {
            **(NU_RANGE if method.nu else {}),
            **REGULARISING_RANGES,
            "lr": lambda random: defaults["lr"] * 10 ** random.uniform(-0.5, 0.5),
        }

    def adjusted(self, values: Values, expected: Values, chosen: Mapping[str, Any], schedule: str) -> Values:
        """A run of any length keeps its number of evaluations, and a method's wait its share of the run."""
        scaled = {"eval_every": max(1, round(values["eval_every"] * values["steps"] / expected["steps"]))}
        for wait in ("nu_delay", "sma_start"):  # Or a short run would be named for what never began.
            if values[wait] >= values["steps"] - 1:
                scaled[wait] = max(1, min(values[wait], values["steps"] // 4))
        if schedule:
            scaled[schedule] = values[schedule] * values["steps"] // PAPER_STEPS
        return {name: value for name, value in scaled.items() if name not in chosen}
