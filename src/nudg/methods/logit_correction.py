"""Logit correction: discount what a deliberately biased network already explains."""

import copy
import math

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.optim import Optimizer

from nudg.base.schema import setting
from nudg.methods.method import Batch, Method


def generalised_cross_entropy(logits: Tensor, labels: Tensor, q: float) -> Tensor:
    """(1 − p^q)/q, which favours examples that are easy already, and so learns the shortcut."""
    return -torch.expm1(-q * cross_entropy(logits, labels, reduction="none")).mean() / q


def class_priors(biased_logits: Tensor, labels: Tensor) -> Tensor:
    """P(y | a) for each example's guessed attribute a, from the batch's estimate of the group prior.

    The biased network's probabilities stand in for P(a | x), so their sum over a class gives P(y, a).
    """
    members = torch.arange(biased_logits.shape[1], device=labels.device)[:, None] == labels
    joint = members.to(biased_logits.dtype) @ biased_logits.softmax(1)
    columns = joint.T[biased_logits.argmax(1)]
    return columns / columns.sum(1, keepdim=True)


def corrected_loss(logits: Tensor, priors: Tensor, labels: Tensor) -> Tensor:
    return cross_entropy(logits + (priors + 1e-4).log(), labels)


def minority_partners(labels: Tensor, guesses: Tensor, noise: Tensor) -> Tensor:
    """For each example a random classmate that the biased network gets wrong, or else any classmate."""
    return (noise + (guesses != labels) + 2 * (labels[:, None] == labels)).argmax(1)


class LogitCorrection(Method):
    """Train a biased network beside the real one, and correct the real one's logits for its guesses.

    It needs no group labels to train. The prior is the paper's. Its authors' code instead averages
    sharpened probabilities, which leaves the rare class nearly none and overcorrects; and it chooses
    checkpoints on the test set.
    """

    name = "logit-correction"
    paper = "Liu et al., ICLR 2023"

    class Settings(Method.Settings):
        lc_q: float = setting(0.8, "Exponent of the biased network's loss", gt=0, le=1)
        lc_lr_mult: float = setting(0.1, "Its learning rate, as a multiple of lr", gt=0)
        lc_ramp: float = setting(1 / 6, "Share of the run over which Group MixUp ramps up", gt=0)

    def setup(self) -> None:
        self.biased = copy.deepcopy(self.network)

    def make_optimizers(self) -> dict[str, Optimizer]:
        make, slower = self.context.make_optimizer, self.context.lr * self.settings.lc_lr_mult
        return {
            "main": make(self.network.parameters()),
            "biased": make(self.biased.parameters(), lr=slower, weight_decay=0.0),
        }

    def step(self, batch: Batch) -> Tensor:
        biased_logits = self.biased(batch.inputs)
        self.descend(generalised_cross_entropy(biased_logits, batch.labels, self.settings.lc_q), "biased")
        priors = class_priors(biased_logits.detach(), batch.labels)

        progress = min(1.0, batch.step / (self.settings.lc_ramp * self.context.facts.steps))
        reach = math.exp(-5 * (1 - progress) ** 2) / 2
        share = batch.random.uniform(1 - 2 * reach, 1 - reach)
        noise = batch.tensor(batch.random.random((len(priors), len(priors))))
        partners = minority_partners(batch.labels, biased_logits.argmax(1), noise)

        features = self.network.features(torch.lerp(batch.inputs[partners], batch.inputs, share))
        loss = corrected_loss(
            self.network.classify(features), torch.lerp(priors[partners], priors, share), batch.labels
        )
        return self.descend(loss + self.penalty(features, batch))
