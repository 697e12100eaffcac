"""SD, spectral decoupling: keep one easy feature from starving the others of gradient."""

from torch import Tensor
from torch.nn.functional import cross_entropy

from nudg.base.schema import Uniform, setting
from nudg.methods.method import Batch, Method


class SD(Method):
    """Penalise the logits' mean square, so that one easy feature cannot starve the others of gradient."""

    name = "sd"
    paper = "Pezeshki et al., NeurIPS 2021"

    class Settings(Method.Settings):
        sd_reg: float = setting(0.1, "Weight of the penalty", Uniform(-5, -1, base=10), ge=0)

    def loss(self, features: Tensor, batch: Batch) -> Tensor:
        logits = self.network.classify(features)
        return cross_entropy(logits, batch.labels) + self.settings.sd_reg * logits.square().mean()
