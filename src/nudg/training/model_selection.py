"""Ways to get one model out of a training. They only watch it, so several can share one."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any, cast

from torch import Tensor

from nudg.averaging.moving import MovingAverage
from nudg.averaging.swad import SWAD
from nudg.averaging.weights import copy_for_other_weights
from nudg.evaluation.evaluator import Evaluator
from nudg.methods.method import Batch
from nudg.models.networks import Network
from nudg.runs.checkpoint import WrittenOnce
from nudg.runs.documents import Record
from nudg.settings import RunSettings

Batches = Callable[[range], Iterable[Batch]]

_STATISTICS_BATCHES = 500


class Selector(ABC):
    """
    Attributes:
        records: One for each evaluation.
    """

    def __init__(self, network: Network, settings: RunSettings) -> None:
        self.network, self.settings = network, settings
        self.records: list[Record] = []

    @property
    def finished(self) -> bool:
        """Whether further training could change nothing."""
        return False

    def update(self, step: int) -> None:  # noqa: B027
        """Take in the live network after a step."""

    @abstractmethod
    def observe(self, live: Record) -> None:
        """Take in an evaluation of the live network."""

    @abstractmethod
    def chosen(self) -> Network: ...

    def state_dict(self) -> dict[str, Any]:
        return {"records": self.records}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.records = state["records"]


def make_selector(
    averaging: str,
    network: Network,
    evaluator: Evaluator,
    settings: RunSettings,
    batches: Batches,
    wait: int = 0,
) -> Selector:
    """`wait` is the step until which the method is plain ERM."""
    first = settings.first_selectable_step(wait, settings.first_averaged_step if averaging == "sma" else 0)
    if averaging == "swad":
        return ValleyAverage(network, settings, batches, first)
    return (BestMovingAverage if averaging == "sma" else BestCheckpoint)(network, settings, evaluator, first)


class BestCheckpoint(Selector):
    """The weights at the evaluation with the best validation score; the earliest, in a tie.

    With nothing to validate on, they are the last.
    """

    def __init__(
        self, network: Network, settings: RunSettings, evaluator: Evaluator, first_step: int
    ) -> None:
        super().__init__(network, settings)
        self._evaluator, self._first_step = evaluator, first_step
        self._best: dict[str, Tensor] = {}

    @property
    def candidates(self) -> list[Record]:
        return [record for record in self.records if record["step"] >= self._first_step]

    @property
    def best_record(self) -> Record:
        if self.records[-1]["validation_accuracy"] is None:
            return self.records[-1]
        return max(self.candidates or self.records[-1:], key=self._evaluator.selection_score)

    def latest(self) -> Network:
        return self.network

    def observe(self, live: Record) -> None:
        network, record = self.latest(), dict(live)
        if network is not self.network:
            record |= self._evaluator.validate(network, live["step"])
        if self.settings.track_targets:
            record["held_out"] = self._evaluator.held_out(network)
        self.records.append(record)
        if self.best_record is record:
            self._best = {name: tensor.clone() for name, tensor in network.state_dict().items()}

    def chosen(self) -> Network:
        network = copy_for_other_weights(self.network)
        network.load_state_dict(self._best)
        return network

    def state_dict(self) -> dict[str, Any]:
        best = WrittenOnce(f"{type(self).__name__}-{self.best_record['step']}", self._best)
        return {**super().state_dict(), "best": best}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._best = state["best"]


class FinalAverage(Selector):
    """The moving average as training ends, so that nothing that validates has a say in it."""

    def __init__(self, network: Network, settings: RunSettings) -> None:
        super().__init__(network, settings)
        self._average = MovingAverage(network, settings.warm_start_steps + settings.sma_start)

    def update(self, step: int) -> None:
        self._average.update()

    def observe(self, live: Record) -> None:
        self.records.append(live)

    def chosen(self) -> Network:
        return cast(Network, self._average.averaged_model())

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "average": self._average.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._average.load_state_dict(state["average"])


class BestMovingAverage(BestCheckpoint, FinalAverage):
    """The moving average at the evaluation where it validated best."""

    def latest(self) -> Network:
        return FinalAverage.chosen(self)


class ValleyAverage(Selector):
    """SWAD's average, which is fixed once the valley closes. It ignores a warm start."""

    def __init__(self, network: Network, settings: RunSettings, batches: Batches, first_step: int) -> None:
        super().__init__(network, settings)
        self._batches = batches
        self._first_step = max(settings.warm_start_steps, first_step)
        self.swad = SWAD(
            network, settings.swad_n_converge, settings.swad_n_tolerance, settings.swad_tolerance_ratio
        )

    @property
    def finished(self) -> bool:
        return self.swad.finished

    @property
    def window(self) -> tuple[int, int]:
        """The first and the last step in the average."""
        ends = [record["step"] for record in self.records if record["step"] >= self._first_step]
        begins = [self._first_step, *(end + 1 for end in ends)]
        return begins[min(self.swad.segments)], ends[max(self.swad.segments)]

    def update(self, step: int) -> None:
        if step >= self._first_step:
            self.swad.update()

    def observe(self, live: Record) -> None:
        if not self.finished:
            self.records.append(live)
            if live["step"] >= self._first_step:
                # With nothing to validate on, a level loss makes the whole run its valley.
                loss = live["validation_loss"]
                self.swad.observe(1.0 if loss is None else loss)

    def chosen(self) -> Network:
        # Its mode tells SWAD which BatchNorm layers are frozen, however long this run has gone on.
        self.network.train()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The validation loss never")  # The result says so itself.
            inputs = (batch.inputs for batch in self._batches(range(_STATISTICS_BATCHES)))
            return cast(Network, self.swad.averaged_model(inputs))

    def state_dict(self) -> dict[str, Any]:
        state = self.swad.state_dict()
        segments = {index: WrittenOnce(f"segment-{index}", part) for index, part in state["segments"].items()}
        return {**super().state_dict(), "swad": state | {"segments": segments}}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self.swad.load_state_dict(state["swad"])
