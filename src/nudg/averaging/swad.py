"""SWAD: Cha et al., "Domain Generalization by Seeking Flat Minima", NeurIPS 2021."""

import copy
import math
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from torch import Tensor, nn

from nudg.averaging.valley import Valley, find_valley
from nudg.averaging.weights import (
    RunningMean,
    assign,
    batch_norms,
    copy_for_other_weights,
    moved,
    reestimate_statistics,
    snapshot,
)


class SWAD:
    """Averages a model's weights over every step of the valley in its validation loss.

    Call `update` after each optimizer step and `observe` after each evaluation. Stop when `finished`,
    or when your budget ends, and take `averaged_model()`.

    Args:
        model: The model being trained. It is only read.
        n_converge: The valley starts at the first loss that the next `n_converge` − 1 do not beat.
        n_tolerance: It ends after this many losses in a row above the threshold.
        tolerance_ratio: The threshold is this share above the mean loss at the start.

    >>> model = nn.Linear(1, 1)
    >>> swad = SWAD(model)
    >>> for loss in [2, 1, 0.6, 0.5, 0.4, 0.45, 0.5, 0.5, 0.6] + [0.7] * 5:
    ...     swad.update()
    ...     swad.observe(loss)
    >>> swad.finished, swad.segments
    (True, [4, 4, 5, 6, 7])
    """

    def __init__(
        self, model: nn.Module, n_converge: int = 3, n_tolerance: int = 6, tolerance_ratio: float = 0.3
    ) -> None:
        if n_converge < 1 or n_tolerance < 1 or tolerance_ratio < 0:
            raise ValueError("n_converge and n_tolerance must be 1 or more, and tolerance_ratio 0 or more.")
        self._model = model
        self._parameters = list(model.parameters())
        self._rule = (n_converge, n_tolerance, tolerance_ratio)
        self._losses: list[float] = []
        self._valley = Valley()
        self._open = RunningMean()
        self._open_buffers: list[Tensor] = []
        self._settled = RunningMean()
        # Closed segments that may still be needed: their mean parameters, and the buffers they began with.
        self._recent: dict[int, dict[str, list[Tensor]]] = {}

    @property
    def started(self) -> bool:
        """Whether the loss has stopped falling, so that there is a valley to average."""
        return self._valley.start is not None

    @property
    def finished(self) -> bool:
        """Whether the loss has left the valley. Further calls then change nothing."""
        return self._valley.closed

    @property
    def segments(self) -> list[int]:
        """The evaluations, from 0, whose segments make up the average. The last if no valley began."""
        if self._valley.start is None:
            return [len(self._losses) - 1] if self._losses else []
        return self._valley.settled + self._valley.tail or [self._valley.start]

    def update(self) -> None:
        """Take in the model's weights as they are now."""
        if self.finished:
            return
        if self._open.count == 0:
            self._open_buffers = snapshot(self._model.buffers())
        self._open.add(self._parameters)

    def observe(self, validation_loss: float | Tensor) -> None:
        """Close the current segment with the live model's validation loss, without any penalty."""
        if self.finished:
            return
        loss = validation_loss.item() if isinstance(validation_loss, Tensor) else float(validation_loss)
        if not math.isfinite(loss):
            raise ValueError(f"The validation loss is {loss}, so SWAD cannot place it.")
        if self._open.count == 0:  # An evaluation before any step, or two in a row.
            self.update()
        self._recent[len(self._losses)] = {"parameters": self._open.mean, "buffers": self._open_buffers}
        self._open, self._open_buffers = RunningMean(), []
        self._losses.append(loss)
        self._valley = find_valley(self._losses, *self._rule)
        for index in self._valley.settled[self._settled.count :]:
            self._settled.add(self._recent[index]["parameters"])

        oldest = math.inf if self.finished else len(self._losses) - max(self._rule[:2])
        self._recent = {k: each for k, each in self._recent.items() if k >= oldest or k == self._valley.start}

    def averaged_model(self, batches: Iterable[Any] | None = None) -> nn.Module:
        """A copy of the model with the averaged parameters. Training may go on afterwards.

        Args:
            batches: Training inputs, or tuples that begin with them, from which to re-estimate the
                statistics of BatchNorm layers that were not frozen. They are not read otherwise.
        """
        if not self._losses:
            raise RuntimeError("SWAD has nothing to average yet: call update(), then observe().")
        if not self.started:
            warnings.warn(
                "The validation loss never levelled off: SWAD gives its last segment.", stacklevel=2
            )
        mean = copy.deepcopy(self._settled)
        for index in self.segments[mean.count :]:
            mean.add(self._recent[index]["parameters"])

        averaged = copy_for_other_weights(self._model)
        averaged.zero_grad()
        assign(averaged.parameters(), mean.mean)
        first = self.segments[0] if self._valley.start is None else self._valley.start
        assign(averaged.buffers(), self._recent[first]["buffers"])
        moving = [
            layer
            for layer, live in zip(batch_norms(averaged), batch_norms(self._model), strict=True)
            if live.track_running_stats
            and (live.training or live.num_batches_tracked != layer.num_batches_tracked)
        ]
        if moving and batches is not None:
            reestimate_statistics(averaged, moving, batches)
        elif moving:
            warnings.warn(
                "The BatchNorm statistics do not fit the averaged weights: pass training batches to "
                "averaged_model().",
                stacklevel=2,
            )
        return averaged

    def state_dict(self) -> dict[str, Any]:
        """Tensors and plain values. As with a module's, the tensors are not copied."""
        return {
            "losses": list(self._losses),
            "open": {"mean": self._open.mean, "count": self._open.count, "buffers": self._open_buffers},
            "settled": {"mean": self._settled.mean, "count": self._settled.count},
            "segments": dict(self._recent),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        live: dict[str, Any] = {"parameters": self._parameters, "buffers": list(self._model.buffers())}
        self._losses = list(state["losses"])
        self._valley = find_valley(self._losses, *self._rule)
        self._open, self._settled = (
            RunningMean(moved(each["mean"], self._parameters), each["count"])
            for each in (state["open"], state["settled"])
        )
        self._open_buffers = moved(state["open"]["buffers"], live["buffers"])
        self._recent = {
            index: {kind: moved(segment[kind], like) for kind, like in live.items()}
            for index, segment in state["segments"].items()
        }
