"""The default protocol: whatever serves a user's own data best. It may improve between releases."""

from typing import TYPE_CHECKING, ClassVar

from nudg.base.schema import Search
from nudg.methods.names import MethodName
from nudg.planning.protocols.domainbed_protocol import NU_RANGE, REGULARISING_RANGES
from nudg.planning.protocols.protocol import FROM_SCRATCH, PAPER_LR, PAPER_STEPS, Protocol, Values

if TYPE_CHECKING:
    from nudg.methods.method import Method
    from nudg.models.tuning.tuning import Tuning


class Nudg(Protocol):
    name = "nudg"
    tune = "adapter"
    pools = 4
    for_untrained_networks: ClassVar = {"lr": 1e-3, "freeze_bn": False}
    is_stratified = True
    is_published = False

    def defaults(self, benchmark: str, tuning: "Tuning") -> Values:
        from_scratch = FROM_SCRATCH.get(benchmark) if tuning.trains_backbone else None
        return {"select_after_nu": True, "favour_rare": True, **(from_scratch or tuning.defaults)}

    def ranges(self, benchmark: str, method: MethodName, defaults: Values) -> dict[str, Search]:
        return {
            **(NU_RANGE if method.nu else {}),
            **REGULARISING_RANGES,
            "lr": lambda random: defaults["lr"] * 10 ** random.uniform(-0.5, 0.5),
        }

    def adjusted(self, values: Values, expected: Values, chosen: Values, method: "type[Method]") -> Values:
        """Any run keeps its number of evaluations, and a method's waits and rates keep their proportions."""
        steps = values["steps"]
        scaled = {"eval_every": max(1, round(values["eval_every"] * steps / expected["steps"]))}
        scaled |= {wait: values[wait] * steps // PAPER_STEPS for wait in method.waits}
        scaled |= {rate: values[rate] * values["lr"] / PAPER_LR for rate in method.rates}
        after_warm_start = steps - (values | scaled | chosen)["warm_start_steps"]
        for wait, left in (("nu_delay", steps), ("sma_start", after_warm_start)):
            if values[wait] > left // 2:  # Or a short run would be named for what hardly began.
                scaled[wait] = max(1, min(values[wait], left // 4))
        return {name: value for name, value in scaled.items() if name not in chosen}
