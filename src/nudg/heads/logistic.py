"""Logistic regression that is drawn towards a prior, with its two strengths chosen on held-out sources."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from nudg.data.listing import Rows
from nudg.heads.calibration import fit_temperature

# The usual value comes first.
PRIORS, PENALTIES = (0.5, 0.0, 1.0), (3.0, 0.3, 30.0)
_ITERATIONS = 60
# A choice takes up to 15 regressions, so they get fewer rows, and only the features' main directions.
_ROWS_FOR_A_CHOICE, _WIDTH_FOR_A_CHOICE = 3000, 256


@dataclass(frozen=True)
class Regression:
    """
    Attributes:
        names: K×d weights that score the classes by their names alone, or zeros.
        class_weights: How much an example of each class counts, if not the same.
    """

    features: Tensor
    labels: Tensor
    names: Tensor
    class_weights: Tensor | None = None

    def only(self, rows: Rows) -> "Regression":
        return Regression(self.features[rows], self.labels[rows], self.names, self.class_weights)

    @torch.enable_grad()
    def fit(self, l2: float, prior: float) -> tuple[Tensor, Tensor]:
        """The W and b that minimise Σ cross-entropy + l2/2 · ‖W − prior · names‖²."""
        centre = self.features.mean(0)
        centred = self.features - centre
        # With a row for each class, the softmax over a few of them is several times as fast.
        offsets = prior * self.names @ centred.T
        change = torch.zeros_like(self.names, requires_grad=True)
        bias = torch.zeros(len(self.names), requires_grad=True)
        optimizer = torch.optim.LBFGS(
            [change, bias],
            max_iter=_ITERATIONS,
            history_size=10,
            tolerance_change=1e-7,
            line_search_fn="strong_wolfe",
        )

        def objective() -> float:
            optimizer.zero_grad()
            logits = change @ centred.T + bias[:, None] + offsets
            loss = cross_entropy(logits[None], self.labels[None], self.class_weights)
            loss = loss + l2 / 2 * change.square().sum() / len(centred)
            loss.backward()
            return loss.item()

        optimizer.step(objective)
        weight = change.detach() + prior * self.names
        return weight, bias.detach() - weight @ centre

    def choose(self, folds: Rows, l2: float | None, prior: float | None) -> tuple[float, float]:
        """Whichever is None: first the prior, then the penalty. The rows must be in a random order."""
        if l2 and prior is not None:
            return l2, prior
        folds = folds[:_ROWS_FOR_A_CHOICE]
        sample = self.only(np.arange(len(folds)))._narrowed()
        loss = cache(lambda l2, prior: sample._held_out_loss(folds, l2, prior))
        if prior is None:
            prior = min(PRIORS, key=lambda each: loss(l2 or PENALTIES[0], each))
        return l2 or min(PENALTIES, key=lambda each: loss(each, prior)), prior

    def _narrowed(self) -> "Regression":
        """In a basis of the names and the principal directions, so that the names' scores stay exact."""
        if min(self.features.shape) <= len(self.names) + _WIDTH_FOR_A_CHOICE:
            return self
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            *_, directions = torch.pca_lowrank(self.features, _WIDTH_FOR_A_CHOICE, niter=1)
        basis = (
            torch.linalg.qr(torch.cat([directions, self.names.T], 1)).Q if self.names.any() else directions
        )
        return Regression(self.features @ basis, self.labels, self.names @ basis, self.class_weights)

    def _held_out_loss(self, folds: Rows, l2: float, prior: float) -> float:
        """At the best temperature, so that it judges the ranking as accuracy does, but with less noise."""
        logits, labels = [], []
        for fold in np.unique(folds):
            rest, own = self.only(np.flatnonzero(folds != fold)), self.only(np.flatnonzero(folds == fold))
            if (known := torch.isin(own.labels, rest.labels)).any():
                weight, bias = rest.fit(l2, prior)
                logits.append(own.features[known] @ weight.T + bias)
                labels.append(own.labels[known])
        if not logits:
            return 0.0
        joined, truth = torch.cat(logits), torch.cat(labels)
        temperature = fit_temperature(joined.numpy(), truth.numpy())
        return cross_entropy(joined / temperature, truth, self.class_weights).item()
