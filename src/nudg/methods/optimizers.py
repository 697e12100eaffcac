"""The run's optimizer, fused, and its stored state."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from nudg.settings import RunSettings


def make_optimizer(settings: RunSettings, parameters: Iterable[Tensor], **overrides: Any) -> Optimizer:
    """An override of None keeps the run's value."""
    options: dict[str, Any] = {"lr": settings.lr, "weight_decay": settings.weight_decay, "fused": True}
    options |= {name: value for name, value in overrides.items() if value is not None}
    trainable = [parameter for parameter in parameters if parameter.requires_grad]
    if settings.optimizer == "adam":
        return torch.optim.Adam(trainable, **options)
    if settings.optimizer == "adamw":  # As is usual with it, biases and the scales of norms do not decay.
        decayed: dict[str, Any] = {"params": [each for each in trainable if each.ndim > 1]}
        exempt = {"params": [each for each in trainable if each.ndim <= 1], "weight_decay": 0.0}
        return torch.optim.AdamW([decayed, exempt], **options)
    momentum, _ = options.pop("betas", (0.9, None))
    return torch.optim.SGD(trainable, momentum=momentum, **options)


def scaled_step(optimizer: Optimizer, factor: float) -> None:
    """A step at `factor` times each rate. The rates stay as they were, so a schedule has no state."""
    rates = [group["lr"] for group in optimizer.param_groups]
    for group in optimizer.param_groups:
        group["lr"] *= factor
    optimizer.step()
    optimizer.zero_grad()
    for group, rate in zip(optimizer.param_groups, rates, strict=True):
        group["lr"] = rate


def load_optimizer(optimizer: Optimizer, state: dict[str, Any]) -> None:
    """A state with `axes_in_memory_order` holds the moments of channels-last weights as n×h×w×c."""
    optimizer.load_state_dict(state)
    for parameter, moments in optimizer.state.items():
        for name, moment in moments.items():
            if isinstance(moment, Tensor) and moment.ndim == 4:
                was_last = not parameter.contiguous(memory_format=torch.channels_last).is_contiguous()
                is_turned = was_last and state.get("axes_in_memory_order")
                moments[name] = strided_like(parameter, moment.permute(0, 3, 1, 2) if is_turned else moment)


def strided_like(parameter: Tensor, value: Tensor) -> Tensor:
    """Fused optimizers read gradients and moments in their parameter's memory order, whatever their own."""
    return value if value.stride() == parameter.stride() else torch.empty_like(parameter).copy_(value)
