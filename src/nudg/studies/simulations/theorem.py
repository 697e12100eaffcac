"""The paper's Proposition 3: many weak spurious features outvote a few strong ones, but for a rank limit."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nudg.base.errors import UsageError
from nudg.base.progress import task
from nudg.base.schema import Settings, setting
from nudg.nuclear import nuclear_norm
from nudg.studies.simulations.world import accuracy, draw_signals, logistic_loss, spectrum_factor

_TEST_POINTS, _ADAM_RATE, _DESCENT_RATE = 20_000, 0.01, 0.1


class TheoremSettings(Settings):
    r: int = setting(49, "Invariant coordinates", ge=1, le=10**4)
    d: int = setting(300, "All coordinates", ge=2, le=10**4)
    gamma: float = setting(0.45, "How strongly the spurious ones follow the label", gt=0, le=0.5)
    nu: float = setting(0.1, "Weight of ‖Z‖_*/√n", ge=0)
    weight_decay: float = setting(0.1, "L2 decay of erm-l2", ge=0)
    rank: int | None = setting(None, "Non-zero weights that erm-rank may have; r by default", ge=1)
    samples: int = setting(2000, "Training points", ge=2, le=10**6)
    steps: int = setting(400, "Updates", ge=1, le=10**6)
    seed: int = setting(0, "Seeds the points", ge=0)

    @property
    def unmet_conditions(self) -> list[str]:
        least_gamma, least_d = 3 / math.sqrt(self.r), self.r / self.gamma**2 + self.r
        is_strong = least_gamma < self.gamma < 0.5
        conditions = {
            f"3/√r < γ < 1/2 (γ is {self.gamma:g}, and 3/√r is {least_gamma:.3g})": is_strong,
            f"d > r/γ² + r (d is {self.d}, and r/γ² + r is {least_d:.1f})": self.d > least_d,
            f"rank ≤ r (the rank is {self.rank}, and r is {self.r})": (self.rank or self.r) <= self.r,
        }
        return [text for text, holds in conditions.items() if not holds]


@dataclass(frozen=True)
class Theorem:
    settings: TheoremSettings
    weights: dict[str, NDArray[Any]]
    rows: list[dict[str, Any]]


def simulate_theorem(settings: TheoremSettings) -> Theorem:
    """Φ(x)_j = w_j·x_j under a head of ones. No method is told which coordinates are invariant."""
    if settings.d <= settings.r:
        raise UsageError(f"d ({settings.d}) must exceed r ({settings.r}), or no coordinate is spurious.")
    random = np.random.default_rng(settings.seed)
    train = draw_signals(settings.samples, settings.r, settings.d, settings.gamma, random)
    inside, outside = (
        draw_signals(_TEST_POINTS, settings.r, settings.d, gamma, random)
        for gamma in (settings.gamma, -settings.gamma)
    )
    weights = {
        "erm": _adam(train, settings.steps),
        "erm-l2": _adam(train, settings.steps, decay=settings.weight_decay),
        "erm-rank": _hard_thresholding(train, settings.steps, min(settings.d, settings.rank or settings.r)),
        "erm-nu": _adam(train, settings.steps, nu=settings.nu),
    }
    applies = not settings.unmet_conditions
    bounds = {"erm-l2": math.exp(-settings.r / 10), "erm-rank": 1.0} if applies else {}
    rows = [
        {
            "method": method,
            "id_accuracy": accuracy(inside, own),
            "ood_accuracy": accuracy(outside, own),
            "ood_bound": bounds.get(method),
            "invariant_weight": own[: settings.r].mean().item(),
            "spurious_weight": own[settings.r :].mean().item(),
        }
        for method, own in weights.items()
    ]
    return Theorem(settings, {method: own.numpy() for method, own in weights.items()}, rows)


def _adam(signals: Tensor, steps: int, decay: float = 0.0, nu: float = 0.0) -> Tensor:
    weights = torch.zeros(signals.shape[1], dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.Adam([weights], _ADAM_RATE, weight_decay=decay)
    # At a constant rate, Adam would keep hopping around zero on the coordinates that NU has dropped.
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    factor = spectrum_factor(signals)
    with task("Training", steps) as advance:
        for _ in range(steps):
            optimizer.zero_grad()
            (logistic_loss(signals @ weights) + (nu * nuclear_norm(factor * weights) if nu else 0)).backward()
            optimizer.step()
            schedule.step()
            advance(1)
    return weights.detach()


def _hard_thresholding(signals: Tensor, steps: int, rank: int) -> Tensor:
    """Gradient descent that keeps only the largest weights. Adam's steps would hide which those are."""
    weights = torch.zeros(signals.shape[1], dtype=torch.float64)
    for _ in range(steps):
        (slope,) = torch.autograd.grad(logistic_loss(signals @ weights.requires_grad_()), weights)
        moved = weights.detach() - _DESCENT_RATE * slope
        kept = moved.abs().topk(rank).indices
        weights = torch.zeros_like(moved).index_copy(0, kept, moved[kept])
    return weights
