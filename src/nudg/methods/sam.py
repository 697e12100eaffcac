"""SAM: descend from the worst point nearby, and so into flat minima."""

from collections.abc import Callable

import torch
from torch import Tensor

from nudg.base.schema import Choice, setting
from nudg.methods.erm import ERM
from nudg.methods.lookahead import displaced
from nudg.methods.method import Batch, Method, gradients


def sharpness_aware_gradients(
    objective: Callable[[], Tensor], parameters: list[Tensor], radius: float
) -> tuple[Tensor, list[Tensor]]:
    """The loss here, and its gradient at θ + ρ·g/‖g‖. A zero gradient stays where it is."""
    loss = objective()
    grads = gradients(loss, parameters)
    scale = radius / torch.nn.utils.get_total_norm(grads).clamp_min(1e-12)
    with displaced(parameters, [grad * scale for grad in grads]):
        return loss.detach(), gradients(objective(), parameters)


class SAM(ERM):
    """Use the gradient at the worst point nearby, which favours flat minima."""

    name = "sam"
    paper = "Foret et al., ICLR 2021"

    class Settings(Method.Settings):
        rho: float = setting(0.05, "Radius of the neighbourhood", Choice(0.01, 0.02, 0.05, 0.1), ge=0)

    def step(self, batch: Batch) -> Tensor:
        loss, update = sharpness_aware_gradients(
            lambda: self.objective(batch), self.parameters_of(), self.settings.rho
        )
        self.apply_gradients(update)
        return loss
