"""The simple moving average: Arpit et al., "Ensemble of Averages", NeurIPS 2022."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from nudg.averaging.weights import RunningMean, assign, copy_for_other_weights, moved, weights_and_statistics


class MovingAverage:
    """Follows the model until update `start`, counted from 1; from then it is the plain mean of the
    weights since update `start` − 1, BatchNorm statistics included."""

    def __init__(self, model: nn.Module, start: int = 100) -> None:
        self._model = model
        self._start = start
        self._updates = 0
        self._mean = RunningMean()

    def update(self) -> None:
        self._updates += 1
        if self._updates >= self._start - 1:
            self._mean.add(weights_and_statistics(self._model))

    def averaged_model(self) -> nn.Module:
        averaged = copy_for_other_weights(self._model)
        if self._mean.count:
            assign(weights_and_statistics(averaged), self._mean.mean)
        return averaged

    def state_dict(self) -> dict[str, Any]:
        return {"updates": self._updates, "mean": self._mean.mean, "count": self._mean.count}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._updates = state["updates"]
        self._mean = RunningMean(moved(state["mean"], weights_and_statistics(self._model)), state["count"])
