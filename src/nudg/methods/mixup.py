"""Mixup across domains: train on blends of two domains' examples."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from nudg.base.errors import UsageError
from nudg.base.schema import Uniform, setting
from nudg.methods.method import Batch, Method


def ring_pairs(domains: int, random: np.random.Generator) -> list[tuple[int, int]]:
    """Shuffle the domains into a ring, and pair each with the next."""
    order = random.permutation(domains).tolist()
    return list(zip(order, order[1:] + order[:1], strict=True))


def blend(own: Tensor, other: Tensor, shares: Tensor) -> Tensor:
    """share · own + (1 − share) · other, with one share a row."""
    return torch.lerp(other, own, shares.view(-1, *[1] * (own.ndim - 1)).to(own.dtype))


class Mixup(Method):
    """Train on blends of examples from two domains, with blended labels.

    Under `--tune adapter` it blends features. The search behind the published row drew 0.1 every
    time; this one draws from the intended range.
    """

    name = "mixup"
    paper = "Zhang et al., ICLR 2018; Yan et al. 2020"
    needs = ("two domains",)

    class Settings(Method.Settings):
        mixup_alpha: float = setting(0.2, "Shares are Beta(α, α)", Uniform(-1, 1, base=10), gt=0)

    def objective(self, batch: Batch) -> Tensor:
        if not batch.inputs.is_floating_point():
            raise UsageError(
                "mixup blends its inputs, and cannot blend whole numbers. Choose another method."
            )
        size, alpha = len(batch.labels) // batch.domains, self.settings.mixup_alpha
        following = np.array([second for _, second in sorted(ring_pairs(batch.domains, batch.random))])
        partners = batch.tensor((following[:, None] * size + np.arange(size)).ravel())
        shares = batch.tensor(batch.random.beta(alpha, alpha, batch.domains).repeat(size))

        features = self.network.features(blend(batch.inputs, batch.inputs[partners], shares))
        logits = self.network.classify(features)
        own = cross_entropy(logits, batch.labels, reduction="none")
        other = cross_entropy(logits, batch.labels[partners], reduction="none")
        return blend(own, other, shares).mean() + self.penalty(features, batch)
