"""The two ten-line scripts that any method should beat. Each is a head as it starts, and takes no step."""

from typing import ClassVar

import torch
from torch import Tensor

from nudg.methods.erm import ERM
from nudg.methods.method import Batch

_NO_TRAINING = {
    "tune": "adapter",
    "steps": 1,
    "eval_every": 1,
    "warm_start_steps": 0,
    "dropout": 0.0,
    "views": 0,
}


class Linear(ERM):
    """Logistic regression on a frozen backbone's features, each row scaled to the same length."""

    name = "linear"
    paper = "Radford et al., ICML 2021"
    fixed_settings: ClassVar = _NO_TRAINING | {"head_start": "fitted", "head_l2": 1.0, "prior": 0.0}

    @torch.no_grad()
    def step(self, batch: Batch) -> Tensor:
        return self.objective(batch)


class ZeroShot(Linear):
    """The class whose name an image-text backbone finds nearest. It learns from no image."""

    name = "zero-shot"
    fixed_settings: ClassVar = _NO_TRAINING | {"head_start": "names", "head_l2": None, "prior": None}
