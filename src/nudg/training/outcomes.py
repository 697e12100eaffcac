"""Ways to get one model out of a training run. They only watch, so several can share one run."""

import copy
import itertools
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, cast

from torch import Tensor

from nudg.averaging.moving import MovingAverage
from nudg.averaging.swad import SWAD
from nudg.models.networks import Network
from nudg.training.checkpoint import Lasting
from nudg.training.examiner import Examiner, Record
from nudg.training.settings import RunSettings

_STATISTICS_BATCHES = 500


class BestCheckpoint:
    """The weights at the evaluation with the best validation score; the earliest, in a tie.

    Attributes:
        records: One for each evaluation.
    """

    finished = False

    def __init__(self, network: Network, examiner: Examiner, settings: RunSettings) -> None:
        self.network, self.examiner, self.settings = network, examiner, settings
        self.records: list[Record] = []
        self._best: dict[str, Tensor] = {}

    def update(self, step: int) -> None:
        pass

    def observe(self, live: Record) -> None:
        """Take in an evaluation of the live network."""
        self._consider(self.network, live)

    def latest(self) -> Network:
        return self.network

    @property
    def best_record(self) -> Record:
        return max(self.candidates or self.records[-1:], key=self.examiner.selection_score)

    @property
    def candidates(self) -> list[Record]:
        return [record for record in self.records if record["step"] >= self.settings.first_selectable_step]

    def chosen(self) -> Network:
        network = copy.deepcopy(self.network)
        network.load_state_dict(self._best)
        return network

    def state_dict(self) -> dict[str, Any]:
        best = Lasting(f"{type(self).__name__}-{self.best_record['step']}", self._best)
        return {"records": self.records, "best": best}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.records, self._best = state["records"], state["best"]

    def _consider(self, network: Network, record: Record) -> None:
        if self.settings.track_targets:
            record = {**record, "held_out": self.examiner.held_out(network)}
        self.records.append(record)
        if self.best_record is record:
            self._best = {name: tensor.clone() for name, tensor in network.state_dict().items()}


class BestMovingAverage(BestCheckpoint):
    """The same, but the moving average is what is validated and kept."""

    def __init__(self, network: Network, examiner: Examiner, settings: RunSettings) -> None:
        super().__init__(network, examiner, settings)
        self._average = MovingAverage(network, settings.warm_start_steps + settings.sma_start)

    def update(self, step: int) -> None:
        self._average.update()

    def observe(self, live: Record) -> None:
        averaged = self.latest()
        self._consider(averaged, live | self.examiner.validate(averaged, live["step"]))

    def latest(self) -> Network:
        return cast(Network, self._average.averaged_model())

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "average": self._average.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._average.load_state_dict(state["average"])


class ValleyAverage:
    """SWAD's average, which is fixed once the valley closes. It ignores a warm start."""

    def __init__(
        self, network: Network, settings: RunSettings, batches: Callable[[], Iterable[Tensor]]
    ) -> None:
        self.network, self.settings, self._batches = network, settings, batches
        self.records: list[Record] = []
        self._first_step = max(settings.warm_start_steps, settings.first_selectable_step)
        self._swad = SWAD(
            network, settings.swad_n_converge, settings.swad_n_tolerance, settings.swad_tolerance_ratio
        )

    @property
    def finished(self) -> bool:
        return self._swad.finished

    @property
    def found_valley(self) -> bool:
        return self._swad.started

    @property
    def window(self) -> tuple[int, int]:
        """The first and the last step in the average."""
        first = self._first_step
        ends = [record["step"] for record in self.records if record["step"] >= first]
        begins = [first, *(end + 1 for end in ends)]
        return begins[min(self._swad.segments)], ends[max(self._swad.segments)]

    def update(self, step: int) -> None:
        if step >= self._first_step:
            self._swad.update()

    def observe(self, live: Record) -> None:
        if self.finished:
            return
        self.records.append(live)
        if live["step"] >= self._first_step:
            self._swad.observe(live["validation_loss"])

    def chosen(self) -> Network:
        # Its mode tells SWAD which BatchNorm layers are frozen, however long this run has gone on.
        self.network.train()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The validation loss never")  # The result says so itself.
            return cast(
                Network, self._swad.averaged_model(itertools.islice(self._batches(), _STATISTICS_BATCHES))
            )

    def state_dict(self) -> dict[str, Any]:
        state = self._swad.state_dict()
        state["segments"] = {
            index: Lasting(f"segment-{index}", part) for index, part in state["segments"].items()
        }
        return {"records": self.records, "swad": state}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.records = state["records"]
        self._swad.load_state_dict(state["swad"])


Outcome = BestCheckpoint | ValleyAverage
