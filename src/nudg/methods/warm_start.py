"""The linear-probe warm start: Kumar et al., ICLR 2022, as ERM++ shortens it."""

import torch
from torch import Tensor
from torch.optim import Optimizer

from nudg.methods.erm import ERM
from nudg.methods.method import Batch


class WarmStart(ERM):
    """Moves the head alone, so that a random head's gradients do not distort pretrained features.

    The loop runs it for the first steps of any method. NU has no gradient here, and is left out.
    """

    def make_optimizers(self) -> dict[str, Optimizer]:
        return {"main": self.context.make_optimizer(self.network.head.parameters())}

    def objective(self, batch: Batch) -> Tensor:
        with torch.no_grad():
            features = self.network.features(batch.inputs)
        return self.loss(features, batch)
