"""SAM: descend from the worst point nearby, and so into flat minima."""

import torch
from torch import Tensor

from nudg.base.schema import Choice, setting
from nudg.methods.erm import ERM
from nudg.methods.lookahead import displaced
from nudg.methods.method import Batch, Method, gradients


class SAM(ERM):
    """Use the gradient at the worst point nearby, which favours flat minima."""

    name = "sam"
    paper = "Foret et al., ICLR 2021"

    class Settings(Method.Settings):
        rho: float = setting(0.05, "Radius of the neighbourhood", Choice(0.01, 0.02, 0.05, 0.1), ge=0)

    def step(self, batch: Batch) -> Tensor:
        parameters, loss = self.parameters_of(), self.objective(batch)
        grads = gradients(loss, parameters)
        # To θ + ρ·g/‖g‖. A zero gradient stays where it is.
        scale = self.settings.rho / torch.nn.utils.get_total_norm(grads).clamp_min(1e-12)
        with displaced(parameters, [grad * scale for grad in grads]):
            update = gradients(self.objective(batch), parameters)
        self.apply_gradients(update)
        return loss.detach()
