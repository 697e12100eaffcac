"""IB-ERM: an information bottleneck, as a limit on the features' variance."""

from torch import Tensor

from nudg.base.schema import Uniform, setting
from nudg.methods.erm import ERM
from nudg.methods.method import Batch, Method


def bottleneck(method: Method, features: Tensor, batch: Batch) -> Tensor:
    is_on = method.has_reached(batch, method.settings.ib_penalty_anneal_iters)
    return (method.settings.ib_lambda if is_on else 0.0) * batch.by_domain(features).var(1).mean()


class IBERM(ERM):
    """Penalise each feature's variance within a domain."""

    name = "ib-erm"
    paper = "Ahuja et al., NeurIPS 2021"
    needs = ("two examples",)
    waits = ("ib_penalty_anneal_iters",)
    is_erm_while_waiting = True

    class Settings(Method.Settings):
        ib_lambda: float = setting(100.0, "Weight of the variance", Uniform(-1, 5, base=10), ge=0)
        ib_penalty_anneal_iters: int = setting(
            500, "Steps without it first", Uniform(0, 4, base=10, whole=True), ge=0
        )

    def loss(self, features: Tensor, batch: Batch) -> Tensor:
        return super().loss(features, batch) + bottleneck(self, features, batch)
