"""A few hundred numbers that describe a small image's colours, marks and shapes, with no trained network."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, adaptive_max_pool2d, avg_pool2d, pad

_DIRECTIONS, _SHADES = 8, 12
# Brightness, red against green, and blue against yellow.
_OPPONENTS = torch.tensor([[0.299, 0.587, 0.114], [1, -1, 0], [-0.5, -0.5, 1]])


def describe(images: Tensor) -> NDArray[np.float32]:
    """A row for each of n×3×s×s images in [0, 1]."""
    colours = torch.einsum("oc,nchw->nohw", _OPPONENTS, images).contiguous()
    light, saturation = colours[:, :1], images.amax(1, keepdim=True) - images.amin(1, keepdim=True)
    tones = torch.cat([colours, saturation], 1)
    parts = [adaptive_avg_pool2d(tones, cells) for cells in (1, 3)]
    for signed in (tones, -tones):
        parts += [adaptive_max_pool2d(signed, 1), adaptive_max_pool2d(signed[:, :3], 4)]
    parts += [adaptive_max_pool2d(light, 8), adaptive_max_pool2d(-light, 8)]
    # The share of the image above each shade tells how large a thing is, wherever it lies.
    shades = torch.linspace(0.05, 0.95, _SHADES)[:, None, None]
    parts.append((light > shades).float().mean((2, 3)))
    parts += [*_edges(colours), *_edges(avg_pool2d(colours, 2))[:3]]
    return torch.cat([part.flatten(1) for part in parts], 1).numpy()


def _edges(colours: Tensor) -> list[Tensor]:
    """How much edge runs in each direction, and where."""
    padded = pad(colours, (1, 1, 1, 1), mode="replicate")
    across = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]
    down = padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
    strongest = (across**2 + down**2).max(1, keepdim=True)
    across, down = across.gather(1, strongest.indices), down.gather(1, strongest.indices)
    angles = torch.arange(_DIRECTIONS)[:, None, None] * (2 * torch.pi / _DIRECTIONS)
    along = (across * angles.cos() + down * angles.sin()).relu_()
    # High powers tell directions apart, and let a sharp outline outweigh its background.
    energy = (along.square() / (strongest.values + 1e-8)).square_().square_() * strongest.values.pow(1.5)
    total = energy.sum((1, 2, 3), keepdim=True) + 1e-12
    places = torch.linspace(-1, 1, colours.shape[-1])
    profiles = torch.stack([energy.sum(2), energy.sum(3)], 1)
    centres = (profiles * places).sum(3) / (profiles.sum(3) + 1e-12)
    whole = profiles.sum(2) / total[..., 0]
    centre = (whole * places).sum(2, keepdim=True)
    spread = ((whole * (places - centre) ** 2).sum(2, keepdim=True) + 1e-6).sqrt()
    shares = energy.sum((2, 3)) / total[..., 0, 0]
    # A light shape on dark has the opposite edges of a dark one on light, so pairs are also joined.
    offsets = (centres - centre) / spread
    joined = (offsets * shares[:, None]).unflatten(2, (2, -1)).sum(2)
    return [
        torch.cat([shares, shares.unflatten(1, (2, -1)).sum(1), total.flatten(1)], 1),
        torch.cat([offsets, joined, centre, spread], 2),
        adaptive_avg_pool2d(energy / total, 2),
        adaptive_avg_pool2d(energy / total, 4),
    ]
