"""DANN and CDANN: features from which a discriminator cannot tell the domain."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.optim import Optimizer

from nudg.base.schema import Choice, Like, Uniform, setting
from nudg.methods.erm import ERM
from nudg.methods.method import Batch, Method


def perceptron(
    widths: list[int], dropout: float = 0.0, activation: type[nn.Module] = nn.ReLU
) -> nn.Sequential:
    """Linear layers of these widths, with dropout and the activation between them."""
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.Dropout(dropout), activation()]
    return nn.Sequential(*layers[:-2])


def class_balancing_weights(labels: Tensor) -> Tensor:
    """1 / (K′ · the batch's count of each example's class), where K′ is the largest label plus one."""
    return 1 / ((labels[:, None] == labels).sum(1) * (labels.max() + 1))


class DANN(ERM):
    """Learn features from which a discriminator cannot tell the domain.

    The two take turns. The gradient penalty is of the domain loss; in the code behind the published
    row it was of a constant, and so zero.
    """

    name = "dann"
    paper = "Ganin et al., JMLR 2016"
    needs = ("two domains",)

    class Settings(Method.Settings):
        lambda_: float = setting(1.0, "Weight of the domain loss", Uniform(-2, 2, base=10), ge=0)
        d_steps_per_g_step: int = setting(
            1, "Discriminator steps before each classifier step", Uniform(0, 3, base=2, whole=True), ge=1
        )
        grad_penalty: float = setting(0.0, "Weight of the gradient penalty", Uniform(-2, 1, base=10), ge=0)
        beta1: float = setting(0.5, "Adam's first decay rate", Choice(0.0, 0.5), ge=0, lt=1)
        mlp_width: int = setting(256, "Discriminator width", Uniform(6, 10, base=2, whole=True), ge=1)
        mlp_depth: int = setting(3, "Discriminator layers", Choice(3, 4, 5), ge=2)
        mlp_dropout: float = setting(0.0, "Discriminator dropout", Choice(0.0, 0.1, 0.5), ge=0, lt=1)
        lr_g: float | None = setting(None, "The classifier's rate, if not lr", Like("lr"), gt=0)
        lr_d: float | None = setting(None, "The discriminator's rate, if not lr", Like("lr"), gt=0)
        weight_decay_g: float | None = setting(
            None, "The classifier's decay, if not weight_decay", Like("weight_decay"), ge=0
        )
        weight_decay_d: float = setting(0.0, "The discriminator's decay", Uniform(-6, -2, base=10), ge=0)

    def setup(self) -> None:
        hidden = [self.settings.mlp_width] * (self.settings.mlp_depth - 1)
        widths = [self.network.featurizer.width, *hidden, self.context.facts.domains]
        self.adversary = nn.ModuleDict({"discriminator": perceptron(widths, self.settings.mlp_dropout)})

    def make_optimizers(self) -> dict[str, Optimizer]:
        own = self.settings
        make, betas = self.context.make_optimizer, (own.beta1, 0.9)
        main = make(self.network.parameters(), lr=own.lr_g, weight_decay=own.weight_decay_g, betas=betas)
        other = make(self.adversary.parameters(), lr=own.lr_d, weight_decay=own.weight_decay_d, betas=betas)
        return {"main": main, "adversary": other}

    def step(self, batch: Batch) -> Tensor:
        waits = self.settings.d_steps_per_g_step
        if (batch.step + 1) % (waits + 1) == waits:
            return super().step(batch)
        with torch.no_grad():
            features = self.network.features(batch.inputs)
        return self.descend(self.domain_loss(features.requires_grad_(), batch), "adversary")

    def loss(self, features: Tensor, batch: Batch) -> Tensor:
        return super().loss(features, batch) - self.settings.lambda_ * self.domain_loss(features, batch)

    def domain_loss(self, features: Tensor, batch: Batch) -> Tensor:
        shown, weights = self.evidence(features, batch.labels)
        losses = cross_entropy(self.adversary["discriminator"](shown), batch.domain_labels, reduction="none")
        loss = (weights * losses).sum()
        if self.settings.grad_penalty:
            (grads,) = torch.autograd.grad(losses.sum(), shown, create_graph=True)
            loss = loss + self.settings.grad_penalty * grads.square().sum(1).mean()
        return loss

    def evidence(self, features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor | float]:
        """What the discriminator sees of each example, and that example's weight."""
        return features, 1 / len(features)


class CDANN(DANN):
    """DANN whose discriminator is also told the class, with the classes weighted equally."""

    name = "cdann"
    paper = "Y. Li et al., ECCV 2018"

    def setup(self) -> None:
        super().setup()
        self.adversary["classes"] = nn.Embedding(
            self.network.head.out_features, self.network.featurizer.width
        )

    def evidence(self, features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor | float]:
        return features + self.adversary["classes"](labels), class_balancing_weights(labels)
