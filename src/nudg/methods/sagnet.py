"""SagNet: classify by content, and leave the style uninformative."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.optim import Optimizer

from nudg.base.schema import Uniform, setting
from nudg.methods.method import Batch, Method
from nudg.methods.mixup import blend

_EPSILON = 1e-5


def _content_and_style(features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    variance, mean = torch.var_mean(features, dim=1, keepdim=True)
    return (features - mean) / (variance + _EPSILON).sqrt(), mean, variance


def randomise_style(features: Tensor, partners: Tensor, shares: Tensor) -> Tensor:
    content, mean, variance = _content_and_style(features)
    spread = (blend(variance, variance[partners], shares) + _EPSILON).sqrt()
    return content * spread + blend(mean, mean[partners], shares)


def randomise_content(features: Tensor, partners: Tensor) -> Tensor:
    content, mean, variance = _content_and_style(features)
    return content[partners].detach() * (variance + _EPSILON).sqrt() + mean


class SagNet(Method):
    """Classify under random styles, and stop a second head from classifying by style.

    As in DomainBed, style is the mean and variance across the pooled features, where the paper takes
    channel statistics of an inner map.
    """

    name = "sagnet"
    paper = "Nam et al., CVPR 2021"

    class Settings(Method.Settings):
        sag_w_adv: float = setting(0.1, "Weight of the adversarial step", Uniform(-2, 1, base=10), ge=0)

    def setup(self) -> None:
        self.style_head = nn.Linear(self.network.head.in_features, self.network.head.out_features)

    def make_optimizers(self) -> dict[str, Optimizer]:
        network = self.network
        parts = {"featurizer": network.featurizer, "content": network.head, "style": self.style_head}
        return {name: self.context.make_optimizer(part.parameters()) for name, part in parts.items()}

    def loss(self, features: Tensor, batch: Batch) -> Tensor:
        partners, shares = batch.random.permutation(len(features)), batch.random.random(len(features))
        restyled = randomise_style(features, batch.tensor(partners), batch.tensor(shares))
        return self.risk(restyled, batch.labels)

    def step(self, batch: Batch) -> Tensor:
        def style_alone() -> Tensor:
            partners = batch.tensor(batch.random.permutation(len(batch.labels)))
            return randomise_content(self.network.features(batch.inputs), partners)

        loss = self.descend(self.objective(batch), "featurizer", "content")
        with torch.no_grad():
            styles = style_alone()
        self.descend(cross_entropy(self.style_head(styles), batch.labels), "style")
        confusion = -self.style_head(style_alone()).log_softmax(1).mean()
        self.descend(self.settings.sag_w_adv * confusion, "featurizer")
        return loss
