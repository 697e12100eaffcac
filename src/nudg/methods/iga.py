"""IGA, inter-environmental gradient alignment: the same gradient in every domain."""

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from nudg.base.device import fully_differentiable
from nudg.base.schema import Uniform, setting
from nudg.methods.method import Batch, Method


class IGA(Method):
    """Penalise how far each domain's gradient, over all the weights, lies from their mean."""

    name = "iga"
    paper = "Koyama and Yamaguchi 2020"
    needs = ("two domains",)

    class Settings(Method.Settings):
        penalty: float = setting(1000.0, "Weight of the squared distances", Uniform(1, 5, base=10), ge=0)

    def step(self, batch: Batch) -> Tensor:
        # A pass for each domain, as in AND-mask. The fused kernels of attention have no second derivative.
        with sdpa_kernel(SDPBackend.MATH), fully_differentiable(self.network):
            by_domain = [self.network.features(inputs) for inputs in batch.by_domain(batch.inputs)]
        losses = [*map(self.risk, by_domain, batch.by_domain(batch.labels))]
        parameters = self.parameters_of()
        each = [
            torch.autograd.grad(loss, parameters, create_graph=True, materialize_grads=True)
            for loss in losses
        ]
        stacked = map(torch.stack, zip(*each, strict=True))
        spread = sum((grads - grads.mean(0)).square().sum() for grads in stacked)
        loss = torch.stack(losses).mean() + self.settings.penalty * spread
        return self.descend(loss + self.penalty(torch.cat(by_domain), batch))
