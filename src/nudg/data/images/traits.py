"""What is unusual about an image file, and bears on how it is shown."""

from enum import IntFlag
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Trait(IntFlag):
    NONE = 0
    MORE_FRAMES = 1
    MORE_BANDS = 2
    FALSE_ALPHA = 4
    WHITE_IS_ZERO = 8
    PROFILE = 16  # Of other colours than sRGB's.


# Releases passed over some or all of these, and so their models do.
SAFEGUARDED = Trait.FALSE_ALPHA | Trait.WHITE_IS_ZERO | Trait.PROFILE
WARNINGS = {
    Trait.MORE_FRAMES: (
        "frames",
        "it has several frames or pages, and only the first is used. Save each as a file to use all.",
    ),
    Trait.MORE_BANDS: (
        "bands",
        "it has bands beyond red, green and blue, which are not used. If those matter, save the three "
        "bands that tell most as RGB.",
    ),
    Trait.FALSE_ALPHA: (
        "alpha",
        "its last band is marked as alpha, but looks like a measurement, such as near infrared, and is not "
        "used. If it is transparency, save the image over a background.",
    ),
}


def has_false_alpha(pixels: NDArray[Any]) -> bool:
    """Whether the last channel is a band like the others. GDAL, for one, marks any fourth band as alpha.

    Transparency is mostly all or nothing. Where it is not, it is an even veil, or a drawing in one ink.
    """
    rows = pixels.reshape(-1, pixels.shape[-1])
    alpha = rows[:, -1]
    between = rows[(alpha > 0) & (alpha < alpha.max())]
    if 4 * len(between) <= len(rows) or len(between) <= (alpha == alpha.max()).sum():
        return False
    return len(np.unique(between[:, -1])) > 2 and len(np.unique(between[:, :-1], axis=0)) > 8
