"""The run's optimizer, fused, and its stored state."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from nudg.settings import RunSettings

# Marks a state whose moments have their parameters' shapes, as those of format 1 need not.
UNTURNED = "unturned"


def make_optimizer(settings: RunSettings, parameters: Iterable[Tensor], **overrides: Any) -> Optimizer:
    """An override of None keeps the run's value."""
    options: dict[str, Any] = {"lr": settings.lr, "weight_decay": settings.weight_decay, "fused": True}
    options |= {name: value for name, value in overrides.items() if value is not None}
    trainable = [parameter for parameter in parameters if parameter.requires_grad]
    if settings.optimizer == "adam":
        return torch.optim.Adam(trainable, **options)
    momentum, _ = options.pop("betas", (0.9, None))
    return torch.optim.SGD(trainable, momentum=momentum, **options)


def optimizer_state(optimizer: Optimizer) -> dict[str, Any]:
    return {**optimizer.state_dict(), UNTURNED: True}


def load_optimizer(optimizer: Optimizer, state: dict[str, Any]) -> None:
    """Format 1 stored the moments of channels-last weights with their axes in the order of their memory."""
    optimizer.load_state_dict(state)
    for parameter, moments in optimizer.state.items():
        for name, moment in moments.items():
            if isinstance(moment, Tensor) and moment.ndim == 4:
                was_last = not parameter.contiguous(memory_format=torch.channels_last).is_contiguous()
                is_turned = was_last and UNTURNED not in state
                moments[name] = strided_like(parameter, moment.permute(0, 3, 1, 2) if is_turned else moment)


def strided_like(parameter: Tensor, value: Tensor) -> Tensor:
    """Fused optimizers read gradients and moments in their parameter's memory order, whatever their own."""
    return value if value.stride() == parameter.stride() else torch.empty_like(parameter).copy_(value)
