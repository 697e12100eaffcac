"""GroupDRO: put more weight on whichever domain or group is doing worst."""

from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from nudg.base.errors import UsageError
from nudg.base.schema import Uniform, setting
from nudg.methods.method import Batch, Method, RunFacts


def group_means(values: Tensor, groups: Tensor, count: int) -> Tensor:
    """The mean of each group's values, or 0 for a group that is absent."""
    members = (torch.arange(count, device=groups.device)[:, None] == groups).to(values.dtype)
    return members @ values / members.sum(1).clamp_min(1)


def reweighted(log_weights: Tensor, losses: Tensor, rate: float) -> Tensor:
    """q ← q · exp(η L), normalised. In logarithms, so that no weight underflows and is lost for good."""
    return (log_weights + rate * losses.detach()).log_softmax(0)


class GroupDRO(Method):
    """Put more weight on whichever domain, or labelled group, is doing worst.

    The code behind the published row also divided the loss by the number of domains.
    """

    name = "groupdro"
    paper = "Sagawa et al., ICLR 2020"
    needs = ("two domains",)
    log_weights: Tensor

    class Settings(Method.Settings):
        groupdro_eta: float = setting(0.01, "Step size of the weights", Uniform(-3, -1, base=10), ge=0)
        groupdro_over: Literal["auto", "domains", "groups"] = setting(
            "auto", "What is weighted; auto is groups where the data has them"
        )

    @classmethod
    def check(cls, facts: RunFacts, settings: Any) -> None:
        if settings.groupdro_over == "groups" and not facts.has_training_groups:
            raise UsageError("groupdro_over=groups needs group labels on every training image.")
        if settings.groupdro_over == "domains" or not facts.has_training_groups:
            super().check(facts, settings)

    def setup(self) -> None:
        self.over_groups = self.context.facts.has_training_groups and self.settings.groupdro_over != "domains"
        count = self.context.groups if self.over_groups else self.context.facts.domains
        self.register_buffer("log_weights", torch.zeros(count))

    def loss(self, features: Tensor, batch: Batch) -> Tensor:
        each = cross_entropy(self.network.classify(features), batch.labels, reduction="none")
        losses = group_means(
            each, batch.groups if self.over_groups else batch.domain_labels, len(self.log_weights)
        )
        self.log_weights = reweighted(self.log_weights, losses, self.settings.groupdro_eta)
        return self.log_weights.exp() @ losses
