"""Empirical risk minimisation, and the per-domain losses that other methods build on."""

from torch import Tensor
from torch.nn.functional import cross_entropy

from nudg.methods.method import Batch, Method


def domain_losses(logits: Tensor, batch: Batch) -> Tensor:
    """The mean cross-entropy of each source domain."""
    return batch.by_domain(cross_entropy(logits, batch.labels, reduction="none")).mean(1)


class ERM(Method):
    """Cross-entropy on all the sources together."""

    name = "erm"
    paper = "Vapnik 1998; Gulrajani and Lopez-Paz, ICLR 2021"

    def loss(self, features: Tensor, batch: Batch) -> Tensor:
        return self.risk(features, batch.labels)
