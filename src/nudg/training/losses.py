"""Each step's loss and penalty, and the error for a run that has diverged."""

import math
from statistics import fmean

import torch
from torch import Tensor

from nudg.base.errors import RunError


class DivergedError(RunError):
    pass


class LossLog:
    """Reading a loss waits for the device, so they stay there until something has to wait anyway.

    Attributes:
        values: The loss and the penalty of each step that has been read since the last evaluation.
    """

    def __init__(self) -> None:
        self.values: list[list[float]] = []
        self._unread: dict[int, Tensor] = {}
        self._is_mostly_penalty = False

    def add(self, step: int, loss: Tensor, penalty: Tensor) -> None:
        self._unread[step] = torch.stack([loss, penalty])
        if loss.device.type == "cpu":
            self.read()

    def read(self) -> None:
        pairs = torch.stack([*self._unread.values()]).tolist() if self._unread else []
        for step, (loss, penalty) in zip(self._unread, pairs, strict=True):
            if not math.isnan(penalty):
                self._is_mostly_penalty = penalty > 0 and (math.isinf(penalty) or penalty > loss / 2)
            if not math.isfinite(loss):
                raise self.diverged("loss is", step)
        self.values += pairs
        self._unread = {}

    def take_means(self) -> tuple[float, float, int]:
        """The mean loss, the mean penalty and the number of steps since this was last called."""
        self.read()
        losses, penalties = zip(*self.values, strict=True)
        self.values = []
        return fmean(losses), fmean(penalties), len(losses)

    def diverged(self, subject: str, step: int) -> DivergedError:
        blames_nu = self._is_mostly_penalty
        advice = "NU's penalty was most of the loss: lower --nu" if blames_nu else "Try a lower --lr"
        return DivergedError(f"The {subject} not finite at step {step}, so the run stopped. {advice}.")
