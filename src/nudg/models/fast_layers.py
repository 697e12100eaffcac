"""Changes to a convolutional backbone that leave its weights and its answers as they are, but save time."""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad

_SMALL_MAP = 16
_WIDE = 256


class SmallMapConv2d(nn.Conv2d):
    """A convolution that is one matrix product when it runs on a CPU over very small maps.

    oneDNN repacks the weights at every call. With many channels and few pixels, as in a ResNet's last
    stage on small images, that takes longer than the convolution does.
    """

    def forward(self, input: Tensor) -> Tensor:
        if input.device.type != "cpu" or torch.compiler.is_compiling():
            return super().forward(input)
        count, channels, height, width = input.shape
        windows = _windows(height, width, self.kernel_size, self.stride, self.padding)
        if windows is None:
            return super().forward(input)
        pixels = pad(input.permute(0, 2, 3, 1).reshape(count, height * width, channels), (0, 0, 0, 1))
        patches = pixels.index_select(1, windows.flatten()).view(count, *windows.shape[:2], -1)
        return linear(patches, self.weight.permute(0, 2, 3, 1).flatten(1), self.bias).permute(0, 3, 1, 2)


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
        if type(module) is nn.Conv2d and _is_plain_and_wide(module):
            module.__class__ = SmallMapConv2d
    if last_stage:
        body.get_submodule(last_stage).register_forward_hook(_keep_gradient_channels_last)


def _is_plain_and_wide(layer: nn.Conv2d) -> bool:
    is_plain = layer.groups == 1 and layer.dilation == (1, 1) and layer.padding_mode == "zeros"
    return (
        is_plain
        and not isinstance(layer.padding, str)
        and min(layer.in_channels, layer.out_channels) >= _WIDE
    )


def _keep_gradient_channels_last(module: nn.Module, inputs: Any, maps: Tensor) -> None:
    """Pooling's gradient comes channels-first, and would mix the two layouts down the residual path."""
    if maps.requires_grad and not torch.compiler.is_compiling():
        maps.register_hook(lambda gradient: gradient.contiguous(memory_format=torch.channels_last))
