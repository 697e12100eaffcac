"""The one loop that runs a network without training it."""

import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import TypeVar

import torch

from nudg.base.device import explaining_a_full_gpu, without_tf32
from nudg.base.progress import task
from nudg.models.networks import Network

Item = TypeVar("Item")
Output = TypeVar("Output")

# Networks that predict from the batch get this many images at once, in evaluation and prediction alike.
CONTEXT_IMAGES = 64


def inference_batch(network: type[Network], example_size: int, device: torch.device) -> int:
    """A CPU is quickest when the activations fit its cache, and a GPU when it is full."""
    if network.predicts_from_batch:
        return CONTEXT_IMAGES
    pixels = 800_000 if device.type == "cpu" else 6_500_000
    return max(1, min(512, pixels // example_size))


def infer(function: Callable[[Item], Output], batches: Iterable[Item]) -> Iterator[Output]:
    """`map` without gradients, in true float32. Neither reaches the caller's code between batches."""
    outputs = map(function, batches)
    while True:
        with torch.no_grad(), without_tf32(), explaining_a_full_gpu():
            output = next(outputs, None)
        if output is None:
            return
        yield output


def in_batches(items: Iterable[Item], size: int, doing: str, total: int) -> Generator[list[Item], None, None]:
    """Progress is shown as they are used up."""
    items = iter(items)
    with task(doing, total) as advance:
        while batch := list(itertools.islice(items, size)):
            yield batch
            advance(len(batch))
