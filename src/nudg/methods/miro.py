"""MIRO: stay close to the pretrained backbone's feature maps."""

import copy
import math

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus
from torch.optim import Optimizer

from nudg.base.schema import setting
from nudg.methods.erm import ERM
from nudg.methods.method import Batch, Method

_FLOOR, _FIRST_VARIANCE = 1e-5, 0.1


def drift(maps: Tensor, pretrained: Tensor, raw_variances: Tensor) -> Tensor:
    """½ mean[(f − f⁰)²/σ² + ln σ²] for n×c×h×w maps, with one variance a channel."""
    variances = softplus(raw_variances) + _FLOOR
    squares = (maps.float() - pretrained).square().mean((0, 2, 3))
    return (squares / variances + variances.log()).mean() / 2


class MIRO(ERM):
    """Keep each stage's feature maps close to those of a frozen copy of the pretrained backbone."""

    name = "miro"
    paper = "Cha et al., ECCV 2022"
    needs = ("stages",)

    class Settings(Method.Settings):
        ld: float = setting(0.1, "Weight of the drift", ge=0)
        lr_mult: float = setting(10.0, "The variances learn this many times as fast", gt=0)

    def setup(self) -> None:
        self.teacher = copy.deepcopy(self.network).requires_grad_(False)
        start = math.log(math.expm1(_FIRST_VARIANCE - _FLOOR))
        self.raw_variances = nn.ParameterList(
            torch.full((width,), start) for width in self.network.backbone.stage_widths
        )

    def make_optimizers(self) -> dict[str, Optimizer]:
        variances = {"params": list(self.raw_variances), "lr": self.context.lr * self.settings.lr_mult}
        optimizer = self.context.make_optimizer(self.network.parameters())
        optimizer.add_param_group(variances)
        return {"main": optimizer}

    def objective(self, batch: Batch) -> Tensor:
        pretrained: list[Tensor] = []
        with torch.no_grad(), self.teacher.backbone.tapped(lambda stage, maps: pretrained.append(maps)):
            self.teacher.eval().features(batch.inputs)

        drifts = []

        def compare(stage: int, maps: Tensor) -> None:
            drifts.append(drift(maps, pretrained[stage], self.raw_variances[stage]))

        with self.network.backbone.tapped(compare):
            loss = super().objective(batch)
        return loss + self.settings.ld * torch.stack(drifts).sum()
