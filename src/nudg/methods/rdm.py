"""RDM, risk distribution matching: the worst domain's losses should be distributed like everyone's."""

from typing import ClassVar

from torch import Tensor
from torch.nn.functional import cross_entropy

from nudg.base.schema import Choice, Uniform, setting
from nudg.methods.method import Batch, Method
from nudg.methods.mmd import discrepancy

_NO_VARIANCE = {"variance_weight": (0.0, Choice(0.0))}
_STRONGER = {"rdm_lambda": (5.0, Uniform(1, 10))}
_SMALLER_BATCH = {"batch_size": (40, Uniform(30, 60, whole=True))}


class RDM(Method):
    """Match the distribution of the examples' losses in the worst domain to that in all of them."""

    name = "rdm"
    paper = "Nguyen et al., WACV 2024"
    needs = ("two domains", "two examples")
    waits = ("rdm_penalty_anneal_iters",)
    is_erm_while_waiting = True
    rates = ("rdm_lr",)
    published: ClassVar = {
        "": {"batch_size": (88, Uniform(70, 100, whole=True))},
        "pacs": _STRONGER,
        "office-home": _NO_VARIANCE,
        "terra-incognita": {**_STRONGER, **_NO_VARIANCE, **_SMALLER_BATCH},
        "domainnet": {
            "rdm_lambda": (0.5, Uniform(0.1, 1)),
            "rdm_penalty_anneal_iters": (2400, Uniform(1500, 3000, whole=True)),
            **_NO_VARIANCE,
            **_SMALLER_BATCH,
        },
    }

    class Settings(Method.Settings):
        rdm_lambda: float = setting(5.0, "Weight of the discrepancy", Uniform(0.1, 10), ge=0)
        variance_weight: float = setting(0.004, "Weight of the losses' variance", Uniform(0.001, 0.007), ge=0)
        rdm_penalty_anneal_iters: int = setting(
            1500, "Steps without either first", Uniform(800, 2700, whole=True), ge=0
        )
        rdm_lr: float = setting(1.5e-5, "The learning rate from then on", Uniform(8e-6, 2e-5), gt=0)

    def loss(self, features: Tensor, batch: Batch) -> Tensor:
        own = self.settings
        losses = cross_entropy(self.network.classify(features), batch.labels, reduction="none")
        if not self.has_reached(batch, own.rdm_penalty_anneal_iters, own.rdm_lr):
            return losses.mean()
        by_domain = batch.by_domain(losses)
        worst = by_domain.index_select(0, by_domain.mean(1).argmax(0, keepdim=True))[0]
        mismatch = discrepancy(worst[:, None], losses[:, None], widest=-4)
        return losses.mean() + own.rdm_lambda * mismatch + own.variance_weight * (losses.var() + worst.var())
