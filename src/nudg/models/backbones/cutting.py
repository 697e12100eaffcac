"""Cut a backbone of any library in two, before its last blocks, without knowing how it is written.

The front is a pass that stops at the cut. The back is a pass over one blank image, which at the cut is
exchanged for the front's output. So the backbone's own code does whatever follows its blocks.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from nudg.base.errors import UsageError, first_line
from nudg.models.backbones.backbone import Backbone, placed


class _ReachedError(Exception):
    pass


def blocks_of(module: nn.Module, prefix: str = "") -> Iterator[str]:
    """The names of the members of every outermost stack of like layers."""
    children = list(module.children())
    is_stack = isinstance(module, nn.ModuleList | nn.Sequential) and len(set(map(type, children))) == 1
    for name, child in module.named_children():
        if is_stack and list(child.children()):
            yield prefix + name
        else:
            yield from blocks_of(child, f"{prefix}{name}.")


class Front(Backbone):
    """Gives what the first of the last `blocks` takes, flattened. The backbone stays in evaluation mode.

    Attributes:
        behind: The names of the backbone's parameters that act after the cut.
    """

    def __init__(self, backbone: Backbone, blocks: int, image_size: int) -> None:
        super().__init__(backbone.config, backbone.eval(), [])
        name, found = backbone.config.name, list(blocks_of(backbone))
        if len(found) < blocks:
            fix = f"Give --set last_blocks={len(found)}" if found else "Use --tune all"
            raise UsageError(
                f"--tune last needs {blocks} like blocks in a row, and {name} has {len(found)}. {fix}."
            )
        self._cut, self._blank = found[-blocks], (1, 3, image_size, image_size)
        images = torch.rand(2, *self._blank[1:], generator=torch.Generator().manual_seed(0)).to(self._device)
        try:
            with torch.no_grad():
                whole, activations = backbone(images), self._until_cut(images)
            self._shape, self.width = activations.shape[1:], activations[0].numel()
            weights = {
                key: each.detach().requires_grad_()
                for key, each in backbone.named_parameters()
                if each.requires_grad
            }
            with torch.enable_grad():
                features = self.back(activations.flatten(1), weights)
                reached = torch.autograd.grad(features.sum(), [*weights.values()], allow_unused=True)
            torch.testing.assert_close(features, whole, rtol=0, atol=1e-2 * whole.abs().max().item())
        except (RuntimeError, AssertionError, IndexError, AttributeError, ValueError) as error:
            raise UsageError(
                f"{name} cannot be cut before {self._cut} ({first_line(error)}). Use --tune all or adapter."
            ) from error
        self.behind = [key for key, gradient in zip(weights, reached, strict=True) if gradient is not None]

    @property
    def _device(self) -> torch.device:
        return next(self.body.parameters()).device

    def forward(self, images: Tensor) -> Tensor:
        return self._until_cut(images).flatten(1)

    def back(self, activations: Tensor, weights: Mapping[str, Tensor]) -> Tensor:
        """The backbone's features, from the front's output, with these weights in place of its own."""
        if self._device != activations.device:
            placed(self, activations.device)
        shaped, is_tracking = activations.view(-1, *self._shape), torch.is_grad_enabled()

        def exchange(block: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
            torch.set_grad_enabled(is_tracking)
            return shaped.to(inputs[0].dtype), *inputs[1:]

        with self.body.get_submodule(self._cut).register_forward_pre_hook(exchange), torch.no_grad():
            return functional_call(self.body, dict(weights), activations.new_zeros(self._blank))

    def _until_cut(self, images: Tensor) -> Tensor:
        found = []

        def stop(block: nn.Module, inputs: tuple[Any, ...]) -> None:
            found.append(inputs[0])
            raise _ReachedError

        with self.body.get_submodule(self._cut).register_forward_pre_hook(stop), suppress(_ReachedError):
            self.body(images)
        return found[0]
