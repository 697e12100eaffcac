"""AND-mask: move a weight only where the domains agree on the direction."""

import torch
from torch import Tensor

from nudg.averaging.weights import add_to
from nudg.base.schema import Uniform, setting
from nudg.methods.method import Batch, Method, gradients


def agreed_gradient(by_domain: Tensor, threshold: float) -> Tensor:
    """The mean of E gradients where their signs agree enough, scaled up for what was dropped."""
    kept = by_domain.sign().mean(0).abs() >= threshold
    return by_domain.mean(0) * kept / (1e-10 + kept.float().mean())


class ANDMask(Method):
    """Move a weight only where the domains' gradients agree in sign. NU's gradient is added unmasked."""

    name = "and-mask"
    paper = "Parascandolo et al., ICLR 2021"
    needs = ("two domains",)

    class Settings(Method.Settings):
        tau: float = setting(1.0, "The agreement needed", Uniform(0.5, 1), ge=0, le=1)

    def step(self, batch: Batch) -> Tensor:
        parameters = self.parameters_of()
        # A pass for each domain, so that each backward pass covers only its own images.
        by_domain = [self.network.features(inputs) for inputs in batch.by_domain(batch.inputs)]
        losses = [*map(self.risk, by_domain, batch.by_domain(batch.labels))]
        penalty = self.penalty(torch.cat(by_domain), batch)
        each = [gradients(loss, parameters, keep_graph=penalty.requires_grad) for loss in losses]
        update = [self.combined(torch.stack(same)) for same in zip(*each, strict=True)]
        if penalty.requires_grad:
            add_to(update, gradients(penalty, parameters))
        self.apply_gradients(update)
        return (torch.stack(losses).mean() + penalty).detach()

    def combined(self, by_domain: Tensor) -> Tensor:
        return agreed_gradient(by_domain, self.settings.tau)
