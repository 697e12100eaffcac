"""Running means of a model's tensors, and ways to put them back into a model."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_swa_multi_avg_fn

Module = TypeVar("Module", bound=nn.Module)


def snapshot(tensors: Iterable[Tensor]) -> list[Tensor]:
    return [tensor.detach().clone() for tensor in tensors]


def weights_and_statistics(model: nn.Module) -> list[Tensor]:
    """Everything in a model that has a meaningful mean, which leaves out counters."""
    return [*model.parameters(), *(buffer for buffer in model.buffers() if buffer.is_floating_point())]


def moved(tensors: Sequence[Tensor], like: Iterable[Tensor]) -> list[Tensor]:
    """Copies of stored tensors, on the devices of their live counterparts."""
    return [tensor.to(live.device, copy=True) for tensor, live in zip(tensors, like, strict=False)]


@torch.no_grad()
def assign(destinations: Iterable[Tensor], values: Iterable[Tensor]) -> None:
    for destination, value in zip(destinations, values, strict=True):
        destination.copy_(value)


@torch.no_grad()
def add_to(destinations: Iterable[Tensor], values: Iterable[Tensor], factor: float = 1) -> None:
    for destination, value in zip(destinations, values, strict=True):
        destination.add_(value, alpha=factor)


class RunningMean:
    """The mean of lists of tensors, kept in float32 or better."""

    def __init__(self, mean: Sequence[Tensor] = (), count: int = 0) -> None:
        self.mean = list(mean)
        self.count = count

    @torch.no_grad()
    def add(self, tensors: Iterable[Tensor]) -> None:
        values = [tensor.float() if tensor.element_size() < 4 else tensor for tensor in tensors]
        self.count += 1
        if self.count == 1:
            self.mean = snapshot(values)
        else:
            get_swa_multi_avg_fn()(self.mean, values, self.count - 1)


def batch_norms(model: nn.Module) -> list[Any]:
    """They have no public base class. Only they and instance norms can track statistics."""
    kinds = nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d
    tracking = (each for each in model.modules() if hasattr(each, "track_running_stats"))
    return [each for each in tracking if not isinstance(each, kinds)]


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Evaluation mode, after which each submodule is in the mode that it had."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        yield
    finally:
        for module, training in modes:
            module.training = training


def forget_derived(model: nn.Module) -> None:
    """Some layers, such as LeViT's, keep what they derive from their weights until they next train."""
    with evaluating(model):
        model.train()


def copy_for_other_weights(model: Module) -> Module:
    forget_derived(model := copy.deepcopy(model))
    return model


@torch.no_grad()
def reestimate_statistics(model: nn.Module, layers: Sequence[Any], batches: Iterable[Any]) -> None:
    """Set these BatchNorm layers' statistics to their plain mean over the batches."""
    momenta = [layer.momentum for layer in layers]
    device = next(model.parameters()).device
    with evaluating(model):
        for layer in layers:
            layer.reset_running_stats()
            layer.momentum = None
            layer.training = True
        for batch in batches:
            model((batch[0] if isinstance(batch, list | tuple) else batch).to(device))
    for layer, momentum in zip(layers, momenta, strict=True):
        layer.momentum = momentum
