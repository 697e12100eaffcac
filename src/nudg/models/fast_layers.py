"""Layers that keep a backbone's weights and answers as they are, but save time or memory on a CPU.

Each is the plain layer on any other device, and to a compiler or an exporter.
"""

import itertools
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, linear, pad

from nudg.base.machine import has_slow_blas

_SMALL_MAP = 16
_WIDE = 256
_MANY_ROWS = 256


def _is_eager_on_cpu(tensor: Tensor) -> bool:
    return tensor.device.type == "cpu" and not torch.compiler.is_compiling()


def _multiplies_slowly() -> bool:
    """Under autocast the products are bfloat16, which oneDNN does and not the BLAS."""
    return has_slow_blas() and not torch.is_autocast_enabled("cpu")


class FastConv2d(nn.Conv2d):
    """A convolution with two short cuts.

    It folds the frozen BatchNorm that follows it into its own weights, so that a step keeps one
    feature map where it kept two. And over very small maps it is one matrix product: oneDNN repacks
    the weights at every call, which with many channels takes longer than the convolution does.
    """

    # In a tuple, so that it does not become a second copy in the state_dict.
    followed_by: tuple[nn.BatchNorm2d, ...] = ()

    def forward(self, input: Tensor) -> Tensor:
        if not _is_eager_on_cpu(input):
            return super().forward(input)
        if not self._is_worth_folding(input):
            return self._convolve(input, self.weight, self.bias)
        norm: Any = self.followed_by[0]
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        shift = norm.bias - scale * (norm.running_mean - (0 if self.bias is None else self.bias))
        maps = self._convolve(input, self.weight * scale[:, None, None, None], shift)
        maps.is_normalised = True  # type: ignore[attr-defined]
        return maps

    def _is_worth_folding(self, input: Tensor) -> bool:
        """Folding is a pass over the weights, in place of one over the output."""
        if not self.followed_by or self.followed_by[0].training:
            return False
        return input[:, 0].numel() > self.weight[0].numel() * self.stride[0] * self.stride[1]

    def _convolve(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        count, channels, height, width = input.shape
        is_wide = self.groups == 1 and min(self.in_channels, self.out_channels) >= _WIDE
        is_product = is_wide and not _multiplies_slowly()
        windows = _windows(height, width, self.kernel_size, self.stride, self.padding) if is_product else None
        if windows is None:
            return self._conv_forward(input, weight, bias)
        pixels = pad(input.permute(0, 2, 3, 1).reshape(count, height * width, channels), (0, 0, 0, 1))
        patches = pixels.index_select(1, windows.flatten()).view(count, *windows.shape[:2], -1)
        return linear(patches, weight.permute(0, 2, 3, 1).flatten(1), bias).permute(0, 3, 1, 2)


class FoldableBatchNorm2d(nn.BatchNorm2d):
    def forward(self, input: Tensor) -> Tensor:
        is_done = _is_eager_on_cpu(input) and getattr(input, "is_normalised", False)
        return input if is_done else super().forward(input)


class FastLinear(nn.Linear):
    """Where torch's BLAS is slow, a product over many rows is a 1×1 convolution, which oneDNN does."""

    def forward(self, input: Tensor) -> Tensor:
        is_worth_it = _is_eager_on_cpu(input) and _multiplies_slowly()
        if not is_worth_it or input.numel() < _MANY_ROWS * self.in_features:
            return super().forward(input)
        maps = input.reshape(1, -1, 1, self.in_features).permute(0, 3, 1, 2)
        products = conv2d(maps, self.weight[..., None, None], self.bias)
        return products.permute(0, 2, 3, 1).reshape(*input.shape[:-1], -1)


@cache
@torch.inference_mode(False)  # The result is kept, and training may use it later.
def _windows(height: int, width: int, kernel: Any, stride: Any, padding: Any) -> Tensor | None:
    """For each output pixel, the input pixels under the kernel. Padding is one past the last pixel."""
    pixels = torch.arange(height * width).view(height, width)
    padded = pad(pixels, (padding[1], padding[1], padding[0], padding[0]), value=height * width)
    windows = padded.unfold(0, kernel[0], stride[0]).unfold(1, kernel[1], stride[1])
    return windows.contiguous() if windows.shape[0] * windows.shape[1] <= _SMALL_MAP else None


def speed_up(body: nn.Module, last_stage: str | None) -> None:
    for module in body.modules():
        if type(module) is nn.Conv2d and _is_plain(module):
            module.__class__ = FastConv2d
        elif type(module) is nn.Linear:
            module.__class__ = FastLinear
    if last_stage:
        body.get_submodule(last_stage).register_forward_hook(_keep_gradient_channels_last)


def pair_batch_norms(resnet: nn.Module) -> None:
    """In a ResNet, a BatchNorm listed after a convolution is the only reader of its output."""
    for module in resnet.modules():
        for first, second in itertools.pairwise(module.children()):
            if isinstance(first, FastConv2d) and type(second) is nn.BatchNorm2d:
                second.__class__ = FoldableBatchNorm2d
                first.followed_by = (second,)


def _is_plain(layer: nn.Conv2d) -> bool:
    return layer.dilation == (1, 1) and layer.padding_mode == "zeros" and not isinstance(layer.padding, str)


def _keep_gradient_channels_last(module: nn.Module, inputs: Any, maps: Tensor) -> None:
    """Pooling's gradient comes channels-first, and would mix the two layouts down the residual path."""
    if maps.requires_grad and not torch.compiler.is_compiling():
        maps.register_hook(lambda gradient: gradient.contiguous(memory_format=torch.channels_last))
