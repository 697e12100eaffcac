"""A faster way to train wide convolutions over very small maps, as a ResNet's last stages have at 64 px."""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad

_MOST_PIXELS, _FEWEST_CHANNELS = 16, 256


class SmallMapConv2d(nn.Conv2d):
    """One matrix product on a CPU, where oneDNN would spend longer repacking the weights than convolving."""

    def forward(self, input: Tensor) -> Tensor:
        count, channels, height, width = input.shape
        pixels = height * width
        if input.device.type != "cpu" or torch.compiler.is_compiling() or pixels > 4 * _MOST_PIXELS:
            return super().forward(input)
        # For each output pixel, the input pixels under the kernel. Padding is one past the last pixel.
        down, across = map(int, self.padding)
        windows = pad(torch.arange(pixels).view(height, width), (across, across, down, down), value=pixels)
        for axis in (0, 1):
            windows = windows.unfold(axis, self.kernel_size[axis], self.stride[axis])
        if windows.shape[0] * windows.shape[1] > _MOST_PIXELS:
            return super().forward(input)
        rows = pad(input.permute(0, 2, 3, 1).reshape(count, pixels, channels), (0, 0, 0, 1))
        patches = rows.index_select(1, windows.flatten()).view(count, *windows.shape[:2], -1)
        return linear(patches, self.weight.permute(0, 2, 3, 1).flatten(1), self.bias).permute(0, 3, 1, 2)


def use_small_map_convolutions(model: nn.Module) -> None:
    """The new layers take over the old ones' parameters, under the same names."""
    for name, old in list(model.named_modules()):
        if type(old) is not nn.Conv2d or min(old.in_channels, old.out_channels) < _FEWEST_CHANNELS:
            continue
        is_plain = (old.groups, old.dilation, old.padding_mode) == (1, (1, 1), "zeros")
        if is_plain and type(old.padding) is tuple:
            shape = old.in_channels, old.out_channels, old.kernel_size, old.stride, old.padding
            new = SmallMapConv2d(*shape, device="meta")  # type: ignore[arg-type]
            new.weight, new.bias = old.weight, old.bias
            model.set_submodule(name, new)
