"""Fish: a step on each domain in turn favours directions on which their gradients agree."""

import torch
from torch import Tensor

from nudg.averaging.weights import snapshot, weights_and_statistics
from nudg.base.schema import Choice, setting
from nudg.methods.method import Batch, Method


class Fish(Method):
    """Take a step on each domain in turn, then keep only a part of the whole move.

    As in DomainBed, the order of the domains is fixed, where the paper samples it.
    """

    name = "fish"
    paper = "Y. Shi et al., ICLR 2022"
    needs = ("two domains",)

    class Settings(Method.Settings):
        meta_lr: float = setting(0.5, "The part of the move that is kept", Choice(0.05, 0.1, 0.5), ge=0, le=1)

    def step(self, batch: Batch) -> Tensor:
        weights = weights_and_statistics(self.network)
        start = snapshot(weights)
        losses = []
        for inputs, labels in zip(batch.by_domain(batch.inputs), batch.by_domain(batch.labels), strict=True):
            features = self.network.features(inputs)
            loss = self.risk(features, labels) + self.penalty(features, batch)
            losses.append(self.descend(loss))
        with torch.no_grad():
            for weight, before in zip(weights, start, strict=True):
                weight.lerp_(before, 1 - self.settings.meta_lr)
        return torch.stack(losses).mean()
