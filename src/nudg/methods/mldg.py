"""MLDG: a step on one domain should also help another."""

import torch
from torch import Tensor

from nudg.averaging.weights import add_to
from nudg.base.schema import Uniform, setting
from nudg.methods.lookahead import displaced, first_adam_step
from nudg.methods.method import Batch, Method, gradients
from nudg.methods.mixup import ring_pairs


class MLDG(Method):
    """Meta-learn: a step on one domain should also help the next.

    First order, with the domains in a ring, as in the DomainBed of 2020 that gave the published row.
    """

    name = "mldg"
    paper = "D. Li et al., AAAI 2018"
    needs = ("two domains",)

    class Settings(Method.Settings):
        mldg_beta: float = setting(1.0, "Weight of the held-out domain", Uniform(-1, 1, base=10), ge=0)

    def step(self, batch: Batch) -> Tensor:
        parameters, beta = self.parameters_of(), self.settings.mldg_beta
        inputs, labels = batch.by_domain(batch.inputs), batch.by_domain(batch.labels)
        update = [torch.zeros_like(parameter) for parameter in parameters]
        losses = []
        for seen, unseen in ring_pairs(batch.domains, batch.random):
            features = self.network.features(inputs[seen])
            inner = self.risk(features, labels[seen]) + self.penalty(features, batch)
            grads = gradients(inner, parameters)
            add_to(update, grads, 1 / batch.domains)
            with displaced(parameters, first_adam_step(parameters, grads, self)):
                outer = self.risk(self.network.features(inputs[unseen]), labels[unseen])
                add_to(update, gradients(outer, parameters), beta / batch.domains)
            losses.append((inner + beta * outer).detach())
        self.apply_gradients(update)
        return torch.stack(losses).mean()
