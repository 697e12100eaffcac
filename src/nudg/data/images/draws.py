"""The random choices of DomainBed's augmentation, made on the host for each image of a batch."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nudg.data.images.views import SMALLEST_CROP
from nudg.data.listing import Rows

CONTRAST, SATURATION, HUE = 1, 2, 3  # Brightness is 0.
COLOUR_CHANGES = ("brightness", "contrast", "saturation", "hue", "grey")
ALTERATIONS = ("crop", "flip", *COLOUR_CHANGES)
_UNCHANGED = np.array([1, 1, 1, 0])
_JITTER, _GREY_CHANCE, _CROP_ATTEMPTS = 0.3, 0.1, 10


@dataclass(frozen=True)
class Draws:
    """A row an image.

    Attributes:
        boxes: Left, top, width and height, in the original's pixels.
        amounts: The factors of brightness, contrast and saturation, then the hue shift in turns.
        order: Those four changes, in the order in which they apply.
    """

    boxes: Rows
    flips: NDArray[np.bool_]
    amounts: NDArray[np.float64]
    order: Rows
    greys: NDArray[np.bool_]


def draw(sizes: Rows, random: np.random.Generator, alterations: Collection[str] = ALTERATIONS) -> Draws:
    """Draw for images of these widths and heights, as torchvision's transforms would.

    An alteration that is left out is still drawn, so that the others get the same draws without it.
    """
    count = len(sizes)
    areas = sizes.prod(1)[:, None] * random.uniform(SMALLEST_CROP, 1, (count, _CROP_ATTEMPTS))
    aspects = np.exp(random.uniform(np.log(3 / 4), np.log(4 / 3), (count, _CROP_ATTEMPTS)))
    attempts = np.sqrt(np.stack([areas * aspects, areas / aspects], -1)).round().astype(np.intp)
    fits = ((attempts > 0) & (attempts <= sizes[:, None])).all(-1)
    found = fits.any(1, keepdims=True)
    central = np.minimum(sizes, np.round(sizes[:, ::-1] * 4 / 3).astype(np.intp))
    extents = np.where(found, attempts[np.arange(count), fits.argmax(1)], central)
    corners = np.where(found, random.integers(0, sizes - extents + 1), (sizes - extents) // 2)
    if "crop" not in alterations:
        corners, extents = np.zeros_like(sizes), sizes
    is_jittered = [name in alterations for name in COLOUR_CHANGES[:4]]
    return Draws(
        boxes=np.concatenate([corners, extents], 1),
        flips=(random.random(count) < 0.5) & ("flip" in alterations),
        amounts=np.where(is_jittered, random.uniform(-_JITTER, _JITTER, (count, 4)), 0) + _UNCHANGED,
        order=random.permuted(np.tile(np.arange(4), (count, 1)), axis=1),
        greys=(random.random(count) < _GREY_CHANCE) & ("grey" in alterations),
    )
