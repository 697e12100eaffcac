"""Gradients taken a little way from the current weights, for MLDG, mDSDI and SAM."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from nudg.averaging.weights import add_to, assign, snapshot
from nudg.methods.method import Method


@contextmanager
def displaced(parameters: list[Tensor], offsets: list[Tensor]) -> Iterator[None]:
    """Move the parameters for a while. They are restored by copy, since subtracting would round."""
    original = snapshot(parameters)
    add_to(parameters, offsets)
    try:
        yield
    finally:
        assign(parameters, original)


@torch.no_grad()
def first_adam_step(parameters: list[Tensor], grads: list[Tensor], method: Method) -> list[Tensor]:
    """The move that a fresh Adam would make: nearly −lr · sign g."""
    context = method.context
    decayed = (
        grad.add(each, alpha=context.weight_decay) for grad, each in zip(grads, parameters, strict=True)
    )
    return [grad.div_(grad.abs().add_(1e-8)).mul_(-context.lr * method.lr_factor) for grad in decayed]
