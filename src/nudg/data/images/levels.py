"""Which values of a deep image are black and white. A deep image is greyscale of more than 8 bits.

Its file does not say: 16 bits often hold 12, and floats end at 1, at 255 or anywhere else. So the levels
are chosen once from a run's source images, for each depth apart, and stay with the model.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

# [black, white] by depth, as in {"16-bit": [0, 4095]}. None is how models of format 1 decode.
Levels = Mapping[str, Sequence[float]] | None

DEPTHS = ("8-bit", "16-bit", "32-bit", "float")
# Values this far past a usual level are clipped to it: resampling and calibration overshoot.
_OVERSHOOT = 0.1


def depth_of(image: Image.Image) -> str:
    if image.mode == "F":
        return "float"
    if image.mode == "I" and image.format != "PPM":  # Pillow opens a 16-bit PGM file in this mode.
        return "32-bit"
    return "16-bit" if image.mode.startswith("I") else "8-bit"


def value_range(image: Image.Image) -> tuple[float, float]:
    """The darkest and brightest value of a deep image, past its few dead and hot pixels."""
    values = np.asarray(image)
    values = values[np.isfinite(values)]
    if not len(values):
        return 0, 0
    odd = min(math.ceil(len(values) / 1000), (len(values) - 1) // 2)
    values.partition([odd, -1 - odd])
    return float(values[odd]), float(values[-1 - odd])


def fit_levels(depth: str, darkest: NDArray[Any], brightest: NDArray[Any]) -> list[float]:
    """Black and white for images of one depth, from the `value_range` of each."""
    low = float(np.quantile(darkest, 0.1, method="higher"))
    high = float(np.quantile(brightest, 0.9, method="lower"))
    # A file that is further out than most files' whole range is an odd one, and has no say.
    reach = abs(high - low)
    low, high = (
        float(darkest[darkest >= low - reach].min()),
        float(brightest[brightest <= high + reach].max()),
    )
    white = _usual_level(depth, high) if high > 0 or low >= 0 else 0
    black = -_usual_level(depth, -low) if low < -_OVERSHOOT * white else 0
    if 0 < (span := high - low) < (white - black) / 16:  # Far from zero, as temperatures in kelvin are.
        return [max(black, low - span / 2), min(white, high + span / 2)]
    return [black, white]


def levels_of(depth: str, levels: Levels, darkest: float, brightest: float) -> Sequence[float]:
    """Black and white for one image. Its own range counts only where `levels` has none for its depth."""
    if depth == "8-bit":
        return 0, 255
    if levels and depth in levels:
        return levels[depth]
    if depth == "16-bit":
        return 0, 65535
    if levels is None:
        return 0, next((level for level in (1, 255) if brightest <= level), 65535)
    return fit_levels(depth, np.array([darkest]), np.array([brightest]))


def eight_bit(image: Image.Image, levels: Levels) -> Image.Image:
    """Scale a deep image. Pillow would clip it, and nearly all of it would turn white."""
    values, depth = np.nan_to_num(np.asarray(image, dtype=np.float32)), depth_of(image)
    if levels is None:
        depth = "16-bit" if depth == "32-bit" and image.format != "TIFF" else depth
        black, white = levels_of(depth, None, 0, values.max())
    else:
        black, white = levels.get(depth) or levels_of(depth, levels, *value_range(image))
    grey = ((values.clip(black, white) - black) * (255 / (white - black))).round().clip(0, 255)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey.astype(np.uint8))


def _usual_level(depth: str, value: float) -> float:
    """The first of ..., 1/4, 1, 4, 16, 64, 255, 1023, 4095, ... to hold the value. Integers start at 255.

    Coarse steps leave room for a brighter domain, and give runs on the same data the same levels.
    """
    level = 4 ** math.ceil(math.log(value / (1 + _OVERSHOOT), 4)) if value > 0 else 1
    return float(level if depth == "float" and level < 256 else max(level, 256) - 1)
