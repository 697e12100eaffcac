"""mDSDI: keep domain-specific features too, apart from the invariant ones."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.optim import Optimizer

from nudg.averaging.weights import add_to
from nudg.methods.dann import perceptron
from nudg.methods.lookahead import displaced, first_adam_step
from nudg.methods.method import Batch, Method, gradients
from nudg.models.networks import TwinNetwork


def entanglement(invariant: Tensor, specific: Tensor) -> Tensor:
    """mean_i ‖ũ_i‖²‖ṽ_i‖²/d², with both centred over the batch."""
    first, second = ((features - features.mean(0)).square().mean(1) for features in (invariant, specific))
    return (first * second).mean()


def reverse_gradient(features: Tensor) -> Tensor:
    return 2 * features.detach() - features


class MDSDI(Method):
    """Learn invariant and domain-specific features in two backbones, and meta-learn the specific ones.

    The disentangling term is the authors' code's, which is not their paper's covariance norm.
    """

    name = "mdsdi"
    paper = "Bui et al., NeurIPS 2021"
    needs = ("two domains",)
    network_type = TwinNetwork
    network: TwinNetwork

    def setup(self) -> None:
        width, domains = self.network.featurizer.width, self.context.facts.domains
        self.discriminator = perceptron([width, width, width, domains])
        self.domain_head = nn.Linear(width, domains)

    def make_optimizers(self) -> dict[str, Optimizer]:
        meta = [*self.network.specific.parameters(), *self.network.head.parameters()]
        return {**super().make_optimizers(), "meta": self.context.make_optimizer(meta)}

    def objective(self, batch: Batch) -> Tensor:
        features = self.network.features(batch.inputs)
        invariant, specific = features.chunk(2, dim=1)
        return (
            self.risk(features, batch.labels)
            + cross_entropy(self.discriminator(reverse_gradient(invariant)), batch.domain_labels)
            + cross_entropy(self.domain_head(specific), batch.domain_labels)
            + entanglement(invariant, specific)
            + self.penalty(invariant, batch)
        )

    def step(self, batch: Batch) -> Tensor:
        loss = super().step(batch)
        with torch.no_grad():
            invariant = self.network.featurizer(batch.inputs)
        parameters, size = self.parameters_of("meta"), len(invariant) // batch.domains

        def grads(rows: Tensor) -> list[Tensor]:
            features = torch.cat([invariant[rows], self.network.specific(batch.inputs[rows])], 1)
            return gradients(self.risk(features, batch.labels[rows]), parameters)

        update = [torch.zeros_like(parameter) for parameter in parameters]
        for domain in range(batch.domains):
            rows = torch.arange(len(invariant), device=invariant.device).roll(-domain * size)
            seen = grads(rows[size:])
            add_to(update, seen, 1 / batch.domains)
            with displaced(parameters, first_adam_step(parameters, seen, self)):
                add_to(update, grads(rows[:size]), 1 / batch.domains)
        self.apply_gradients(update, "meta")
        return loss
