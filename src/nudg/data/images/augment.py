"""DomainBed's augmentation, on whole batches on the device, with every draw made per image.

The draws are made on the host, so nothing here waits for the device.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nudg.base.device import Compute
from nudg.data.images.draws import CONTRAST, HUE, SATURATION, Draws
from nudg.data.images.views import CropView
from nudg.data.listing import Rows

_LUMA = (0.299, 0.587, 0.114)
# On a CPU, this many pixels at a time stay in the cache through all the passes.
_CPU_PIXELS = 200_000


def augment(
    pixels: Tensor, sizes: Rows, draws: Draws, size: int, compute: Compute, *, colours: bool = True
) -> Tensor:
    """Turn a batch of `CropView` squares into n×3×size×size images in [0, 1], channels last."""
    corner, kept, stored = CropView(pixels.shape[1]).placement(sizes)
    starts = np.clip(draws.boxes[:, :2] - corner, 0, kept - 1) * stored / kept
    lengths = np.minimum(draws.boxes[:, 2:] * stored / kept, stored - starts)
    spans = compute.send(np.stack([starts, lengths], -1).astype(np.float32))
    flips = compute.send(draws.flips)

    images = torch.empty(len(pixels), 3, size, size, device=pixels.device, memory_format=torch.channels_last)
    chunk = max(1, _CPU_PIXELS // size**2) if pixels.device.type == "cpu" else len(pixels)
    for start in range(0, len(pixels), chunk):
        part = slice(start, start + chunk)
        across = _resampling_weights(spans[part, 0], size, pixels.shape[1], flips[part])
        down = _resampling_weights(spans[part, 1], size, pixels.shape[1]) / 255
        planes = pixels[part].permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format)
        cropped = down[:, None] @ (planes.flatten(1, 2) @ across.mT).unflatten(1, (3, -1))
        if colours:
            cropped = _jitter(cropped, draws.amounts[part], draws.order[part], draws.greys[part], compute)
        images[part] = cropped
    return images


def _resampling_weights(spans: Tensor, size: int, side: int, flips: Tensor | None = None) -> Tensor:
    """n×size×side matrices that crop to (start, length) and resize: bilinear, with antialiasing."""
    start, length = spans[:, 0, None, None], spans[:, 1, None, None]
    outputs = torch.arange(0.5, size, device=spans.device)[:, None]
    inputs = torch.arange(0.5, side, device=spans.device)
    if flips is not None:
        outputs = torch.where(flips[:, None, None], size - outputs, outputs)
    scale = length / size
    inside = (torch.minimum(inputs + 0.5, start + length) - torch.maximum(inputs - 0.5, start)).clamp_(0, 1)
    weights = (inputs - (start + outputs * scale)).abs_().div_(-scale.clamp_min(1)).add_(1).clamp_min_(0)
    weights *= inside
    return weights.div_(weights.sum(-1, keepdim=True))


def _jitter(
    images: Tensor, amounts: NDArray[Any], order: Rows, greys: NDArray[Any], compute: Compute
) -> Tensor:
    """Brightness, contrast and saturation each blend the image with something: black, its mean, its grey.

    So one blend with weights per image serves whichever of them each image has next. Turning grey is
    a last blend of the same kind.
    """
    factors = np.where(order == HUE, 1, np.take_along_axis(amounts, order, 1))
    blends = np.stack([factors, (1 - factors) * (order == SATURATION), (1 - factors) * (order == CONTRAST)])
    weights = compute.send(blends.astype(np.float32))[..., None, None, None]
    shifts = compute.send(amounts[:, HUE].astype(np.float32))[:, None, None, None]
    for turn in range(4):
        own, of_grey, of_mean = weights[:, :, turn]
        grey = _grey(images)
        mean = grey.mean((2, 3), keepdim=True)
        images = images.mul_(own).add_(grey.mul_(of_grey).add_(mean * of_mean)).clamp_(0, 1)
        if len(turning := np.flatnonzero(order[:, turn] == HUE)):
            rows = compute.send(turning)
            images.index_copy_(0, rows, _shift_hue(images.index_select(0, rows), shifts[rows]))
    if greys.any():
        rows = compute.send(np.flatnonzero(greys))
        images.index_copy_(0, rows, _grey(images.index_select(0, rows)).expand(-1, 3, -1, -1))
    return images


def _grey(images: Tensor) -> Tensor:
    red, green, blue = images.split(1, dim=1)
    return (red * _LUMA[0]).add_(green, alpha=_LUMA[1]).add_(blue, alpha=_LUMA[2])


def _shift_hue(images: Tensor, turns: Tensor) -> Tensor:
    """Turn the HSV hue, which leaves each pixel's largest and smallest channel values as they are."""
    red, green, blue = images.split(1, dim=1)
    high = torch.maximum(torch.maximum(red, green), blue)
    chroma = high - torch.minimum(torch.minimum(red, green), blue)
    # The distance from red around the colour hexagon, in sixths of a turn; negative on blue's side.
    past_red = (torch.minimum(green, blue) - red).relu_().add_(torch.maximum(green, blue)).sub_(red)
    distance = past_red.div_(chroma + 1e-12).add_(1)
    hue = distance.copysign_(green - blue).add_(6 * turns)
    away = hue - torch.arange(0.0, 6.0, 2.0, device=images.device)[:, None, None]
    away = away.sub_((away / 6).round_(), alpha=6).abs_()
    return torch.addcmul(high, away.sub_(1).clamp_(0, 1), chroma, value=-1)
