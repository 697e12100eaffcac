"""IRM: features for which one classifier is best in every domain."""

from typing import ClassVar

from torch import Tensor

from nudg.base.schema import Uniform, setting
from nudg.methods.erm import domain_losses
from nudg.methods.method import Batch, Method


def irm_penalty(logits: Tensor, labels: Tensor) -> Tensor:
    """For E×B×K logits, the mean over domains of the squared gradient of the loss in a scale on them.

    The square is a product of the gradients on the even and the odd rows: unbiased, and possibly negative.
    """
    gradients = (logits.softmax(-1) * logits).sum(-1) - logits.gather(-1, labels[..., None])[..., 0]
    return (gradients[:, 0::2].mean(1) * gradients[:, 1::2].mean(1)).mean()


class IRM(Method):
    """Seek features for which one classifier is best in every domain."""

    name = "irm"
    paper = "Arjovsky et al. 2019"
    needs = ("two domains", "two examples")
    waits: ClassVar[tuple[str, ...]] = ("irm_penalty_anneal_iters",)

    class Settings(Method.Settings):
        irm_lambda: float = setting(100.0, "Weight of the penalty", Uniform(-1, 5, base=10), ge=0)
        irm_penalty_anneal_iters: int = setting(
            500, "Steps at weight 1 first", Uniform(0, 4, base=10, whole=True), ge=0
        )

    def loss(self, features: Tensor, batch: Batch) -> Tensor:
        logits = self.network.classify(features)
        penalty = irm_penalty(batch.by_domain(logits), batch.by_domain(batch.labels))
        own = self.settings
        weight = own.irm_lambda if self.has_reached(batch, own.irm_penalty_anneal_iters) else 1.0
        return domain_losses(logits, batch).mean() + weight * penalty
