"""DFR, deep feature reweighting: keep ERM's features, and fit the head again on balanced groups."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from nudg.base.schema import setting
from nudg.methods.erm import ERM
from nudg.methods.method import Labelled, Method
from nudg.models.networks import Network

STRENGTHS = (1.0, 0.7, 0.3, 0.1, 0.07, 0.03, 0.01)

Array = NDArray[Any]


def balanced_subsample(groups: Array, random: np.random.Generator) -> Array:
    """Rows that cut every group down to the smallest, without replacement."""
    members = [np.flatnonzero(groups == group) for group in np.unique(groups)]
    smallest = min(map(len, members))
    return np.concatenate([random.choice(rows, smallest, replace=False) for rows in members])


def sparse_head(features: Array, labels: Array, classes: int, strength: float) -> Array:
    """K×(d + 1) weights and biases of an ℓ1 logistic regression, one class against the rest."""
    from sklearn.linear_model import LogisticRegression  # A second of import that only DFR should pay.

    def against_rest(label: int) -> Array:
        if len(np.unique(labels == label)) < 2:  # A half of a small validation set can lack a class.
            return np.append(np.zeros(features.shape[1]), 1e4 if labels[0] == label else -1e4)
        model = LogisticRegression(C=strength, l1_ratio=1, solver="liblinear", random_state=0)
        model.fit(features, labels == label)
        return np.append(model.coef_[0], model.intercept_)

    if classes == 2:
        return np.outer([-0.5, 0.5], against_rest(1))
    return np.stack([against_rest(label) for label in range(classes)])


def choose_strength(data: Labelled, classes: int, random: np.random.Generator) -> float:
    """Fit on one half, and keep the first strength with the best worst group on the other."""
    fitted, scored = np.array_split(random.permutation(len(data.labels)), 2)
    fitted = fitted[balanced_subsample(data.groups[fitted], random)]
    mean, spread = _moments(data.features[fitted])
    features = (data.features - mean) / spread

    def worst_group(strength: float) -> float:
        head = sparse_head(features[fitted], data.labels[fitted], classes, strength)
        right = (features[scored] @ head[:, :-1].T + head[:, -1]).argmax(1) == data.labels[scored]
        return min(right[data.groups[scored] == group].mean() for group in np.unique(data.groups[scored]))

    return max(STRENGTHS, key=worst_group)


def _moments(features: Array) -> tuple[Array, Array]:
    spread = features.std(0, dtype=np.float64)
    return features.mean(0, dtype=np.float64), np.where(spread > 1e-8, spread, 1)


class DFR(ERM):
    """Train as ERM, then fit a sparse head on group-balanced subsamples of the validation set.

    Its validation figures and its temperature are cross-validated, since the head has seen that set.
    """

    name = "dfr"
    paper = "Kirichenko et al., ICLR 2023"
    needs = ("groups",)
    refits_head = True

    class Settings(Method.Settings):
        dfr_fits: int = setting(20, "Subsamples whose heads are averaged", ge=1, le=10_000)

    def refit(
        self, network: Network, train: Labelled, validation: Labelled, random: np.random.Generator
    ) -> None:
        classes = network.head.out_features
        strength = choose_strength(validation, classes, random)
        mean, spread = _moments(train.features)
        features = (validation.features - mean) / spread
        samples = (balanced_subsample(validation.groups, random) for _ in range(self.settings.dfr_fits))
        head = np.mean(
            [sparse_head(features[rows], validation.labels[rows], classes, strength) for rows in samples], 0
        )
        weight = head[:, :-1] / spread
        network.set_head(torch.from_numpy(weight), torch.from_numpy(head[:, -1] - weight @ mean))
