"""Two coordinates, one invariant and one spurious, trained by gradient descent with and without NU."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nudg.analysis.statistics import Difference, paired_differences
from nudg.base.errors import UsageError
from nudg.base.progress import task
from nudg.base.schema import Settings, setting
from nudg.studies.simulations.world import accuracy, draw_signals, logistic_loss, spectrum_factor

METHODS = ("erm", "erm-nu")
# The diagonal model is the theorem's, which is about the optimum under weight decay.
DIAGONAL_DEFAULTS = {"steps": 500, "lr": 0.3, "weight_decay": 0.05}
_TEST_POINTS = 500_000


class PlaneSettings(Settings):
    model: Literal["full", "diagonal"] = setting(
        "full", "A 2×2 featurizer and a head, or a diagonal one alone"
    )
    gamma: float = setting(0.2, "How strongly the spurious coordinate follows the label", ge=0, le=0.5)
    nu: float = setting(0.2, "Weight of ‖Z‖_*/√n", ge=0)
    samples: int = setting(1000, "Training points", ge=2, le=10**6)
    steps: int = setting(50, "The budget at which accuracies are reported", ge=1, le=10**6)
    horizon: int = setting(
        3000, "Training goes on this far, to show what a larger budget gives", ge=1, le=10**6
    )
    lr: float = setting(0.1, "Learning rate", gt=0)
    weight_decay: float = setting(0.0, "L2 decay", ge=0)
    seeds: int = setting(20, "Independent training sets", ge=1, le=1000)


@dataclass(frozen=True)
class Plane:
    """
    Attributes:
        paths: For each method, seeds×steps×2: the normal of the boundary after each number of steps, from 0.
        rows: Mean accuracies at the budget: on fresh points, and by the closed form.
    """

    settings: PlaneSettings
    paths: dict[str, NDArray[Any]]
    rows: list[dict[str, Any]]

    def ood_errors(self, method: str) -> NDArray[Any]:
        return population_error(self.paths[method], -self.settings.gamma)

    @property
    def gain(self) -> Difference:
        """NU's cut in OOD error at the budget, paired by seed."""
        cuts = (self.ood_errors("erm") - self.ood_errors("erm-nu"))[:, self.settings.steps]
        return paired_differences([cuts.tolist()])[0]

    @property
    def stops_helping_at(self) -> int | None:
        """The first budget, after NU's largest gain, at which its mean OOD error is no longer lower."""
        gains = (self.ood_errors("erm") - self.ood_errors("erm-nu")).mean(0)
        later = np.flatnonzero(gains[gains.argmax() :] <= 0)
        return int(gains.argmax() + later[0]) if len(later) else None


def population_error(normals: NDArray[Any], gamma: float) -> NDArray[Any]:
    """The exact error of the boundary w·x = 0. For x₁ + βx₂ with 0 ≤ β ≤ 1 it is (½ − γ)·β/2."""
    first, second = np.abs(normals[..., 0]), np.abs(normals[..., 1])
    ratio = np.minimum(first, second) / np.maximum(np.maximum(first, second), 1e-300)
    second_wins = np.where(second <= first, ratio / 2, 1 - ratio / 2)
    first_wrong, second_wrong = normals[..., 0] < 0, np.where(normals[..., 1] >= 0, 0.5 - gamma, 0.5 + gamma)
    return second_wins * second_wrong + (1 - second_wins) * first_wrong


def simulate_plane(settings: PlaneSettings) -> Plane:
    streams = (np.random.default_rng([0, seed]) for seed in range(settings.seeds))
    sets = [draw_signals(settings.samples, 1, 2, settings.gamma, random) for random in streams]
    paths = {
        name: _descend(torch.stack(sets), weight, settings)
        for name, weight in zip(METHODS, (0.0, settings.nu), strict=True)
    }
    rows: list[dict[str, Any]] = [{"method": method} for method in METHODS]
    for name, gamma in (("id", settings.gamma), ("ood", -settings.gamma)):
        fresh = draw_signals(_TEST_POINTS, 1, 2, gamma, np.random.default_rng([1, 0]))
        for row in rows:
            normals = paths[row["method"]][:, settings.steps]
            row[f"{name}_accuracy"] = accuracy(fresh, normals)
            row[f"{name}_closed_form"] = 1 - population_error(normals.numpy(), gamma).mean()
    return Plane(settings, {method: path.numpy() for method, path in paths.items()}, rows)


def _descend(signals: Tensor, weight: float, settings: PlaneSettings) -> Tensor:
    """Train on every seed's points at once. Features are x·A, from A = 0.1·I, and the head starts at ones."""
    is_full = settings.model == "full"
    featurizer = (0.1 * torch.eye(2, dtype=torch.float64)).repeat(len(signals), 1, 1).requires_grad_()
    head = torch.ones(len(signals), 2, 1, dtype=torch.float64, requires_grad=is_full)
    learned, mask = ([featurizer, head], 1) if is_full else ([featurizer], torch.eye(2))
    factor = spectrum_factor(signals)
    steps = max(settings.steps, settings.horizon)
    path = [(featurizer @ head).detach()]
    with task("Descending", steps) as advance:
        for _ in range(steps):
            masked = featurizer * mask
            loss = logistic_loss(((masked @ head).mT @ signals.mT)[:, 0]).sum()
            if weight:
                loss = loss + weight * torch.linalg.svdvals(factor @ masked).sum()
            grads = torch.autograd.grad(loss, learned)
            with torch.no_grad():
                for parameter, grad in zip(learned, grads, strict=True):
                    parameter -= settings.lr * (grad + settings.weight_decay * parameter)
                path.append(featurizer @ head)
            if not path[-1].isfinite().all():
                raise UsageError(f"Gradient descent diverged at step {len(path) - 1}. Lower --lr.")
            advance(1)
    return torch.stack(path, 1)[..., 0]
