"""VREx: equal risk in every domain."""

from torch import Tensor

from nudg.base.schema import Uniform, setting
from nudg.methods.erm import domain_losses
from nudg.methods.method import Batch, Method


class VREx(Method):
    """Penalise the variance of the domains' losses."""

    name = "vrex"
    paper = "Krueger et al., ICML 2021"
    needs = ("two domains",)
    waits = ("vrex_penalty_anneal_iters",)

    class Settings(Method.Settings):
        vrex_lambda: float = setting(10.0, "Weight of the variance", Uniform(-1, 5, base=10), ge=0)
        vrex_penalty_anneal_iters: int = setting(
            500, "Steps at weight 1 first", Uniform(0, 4, base=10, whole=True), ge=0
        )

    def loss(self, features: Tensor, batch: Batch) -> Tensor:
        own = self.settings
        weight = own.vrex_lambda if self.has_reached(batch, own.vrex_penalty_anneal_iters) else 1.0
        losses = domain_losses(self.network.classify(features), batch)
        return losses.mean() + weight * losses.var(correction=0)
