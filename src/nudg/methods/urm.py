"""URM, uniform risk minimisation: features that a discriminator cannot tell from uniform noise."""

from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus
from torch.optim import Optimizer

from nudg.base.schema import Choice, Uniform, setting
from nudg.methods.dann import perceptron
from nudg.methods.method import Batch, Method
from nudg.models.networks import NETWORKS, Network

_WIDTH = 100
_ON_MNIST = {"urm_discriminator_lr": (1e-3, Uniform(-5.5, -3.5, base=10))}


class URM(Method):
    """Pass the features through a tanh, and make them look like uniform noise to a discriminator."""

    name = "urm"
    paper = "Krishnamachari et al., TMLR 2024"
    rates = ("urm_discriminator_lr",)
    published: ClassVar = {"colored-mnist": _ON_MNIST, "rotated-mnist": _ON_MNIST}

    class Settings(Method.Settings):
        urm_adv_lambda: float = setting(0.1, "Weight of the adversarial loss", Uniform(0, 0.2), ge=0)
        urm_discriminator_lr: float = setting(
            5e-5, "The discriminator's rate", Uniform(-6, -4.5, base=10), gt=0
        )
        urm_discriminator_hidden_layers: int = setting(1, "Its inner layers", Choice(1, 2, 3), ge=0, le=100)
        urm_generator_output: Literal["tanh", "relu"] = setting(
            "tanh", "What the features pass through", Choice("tanh", "relu")
        )

    @classmethod
    def network_for(cls, settings: Any) -> type[Network]:
        return NETWORKS[settings.urm_generator_output]

    def setup(self) -> None:
        hidden = [_WIDTH] * (self.settings.urm_discriminator_hidden_layers + 1)
        self.discriminator = perceptron([self.network.width, *hidden, 1], activation=nn.LeakyReLU)

    def make_optimizers(self) -> dict[str, Optimizer]:
        make, rate = self.context.make_optimizer, self.settings.urm_discriminator_lr
        return {
            "main": make(self.network.parameters()),
            "adversary": make(self.discriminator.parameters(), lr=rate),
        }

    def step(self, batch: Batch) -> Tensor:
        features, weight = self.network.features(batch.inputs), self.settings.urm_adv_lambda
        loss = self.risk(features, batch.labels) + weight * softplus(-self.discriminator(features)).mean()
        loss = self.descend(loss + self.penalty(features, batch))

        noise = torch.rand_like(features)
        on_noise = self.discriminator(
            2 * noise - 1 if self.settings.urm_generator_output == "tanh" else noise
        )
        on_features = self.discriminator(features.detach())
        self.descend(softplus(-on_noise).mean() + weight * softplus(on_features).mean(), "adversary")
        return loss
