"""Fishr: the same variance of gradients in every domain."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, pad

from nudg.base.schema import Uniform, setting
from nudg.methods.method import Batch, Method


def head_gradient_variances(features: Tensor, logits: Tensor, labels: Tensor) -> Tensor:
    """E×K×(d + 1): the variance, within each domain, of the examples' gradients for a linear head.

    An example's gradient is an outer product, so both moments are matrix products, and the gradients
    themselves (B·K·d numbers a domain) are never formed.
    """
    truth = labels[..., None] == torch.arange(logits.shape[-1], device=labels.device)
    errors, inputs = logits.softmax(-1) - truth.to(logits.dtype), pad(features, (0, 1), value=1)
    size = features.shape[1]
    return errors.square().mT @ inputs.square() / size - (errors.mT @ inputs / size).square()


def variance_mismatch(variances: Tensor) -> Tensor:
    return (variances - variances.mean(0)).square().mean()


class Fishr(Method):
    """Match the variance of the head's per-example gradients across domains."""

    name = "fishr"
    paper = "Rame et al., ICML 2022"
    needs = ("two domains", "two examples")
    waits = ("penalty_anneal_iters",)
    is_erm_while_waiting = True
    variances: Tensor

    class Settings(Method.Settings):
        lambda_: float = setting(1000.0, "Weight of the penalty", Uniform(1, 4, base=10), ge=0)
        penalty_anneal_iters: int = setting(
            1500, "Steps without it first", Uniform(0, 5000, whole=True), ge=0
        )
        ema: float = setting(0.95, "Decay of the variances' moving average", Uniform(0.9, 0.99), ge=0, lt=1)

    def setup(self) -> None:
        classes, width = self.network.head.weight.shape
        self.register_buffer("variances", torch.zeros(self.context.facts.domains, classes, width + 1))

    def loss(self, features: Tensor, batch: Batch) -> Tensor:
        logits = self.network.classify(features)
        decay = self.settings.ema
        fresh = head_gradient_variances(*map(batch.by_domain, (features, logits, batch.labels)))
        smoothed = decay * self.variances + (1 - decay) * fresh
        self.variances = smoothed.detach()
        own = self.settings
        weight = own.lambda_ if self.has_reached(batch, own.penalty_anneal_iters) else 0.0
        return cross_entropy(logits, batch.labels) + weight * variance_mismatch(smoothed / (1 - decay))
