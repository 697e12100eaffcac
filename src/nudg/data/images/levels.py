"""Which values of a high-bit-depth image are black and white. That is over 8 bits a channel.

Its file does not say: 16 bits often hold 12, and floats end at 1, at 255 or anywhere else. So the levels
are chosen once from a run's source images, for each depth apart, and stay with the model.
A 16-bit file that they do not fit, such as another camera's, is scaled by the bits that it uses.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from nudg.data.images.rasters import Raster

# [black, white] by depth, as in {"16-bit": [0, 4095]}. None is `naive_preprocessing`.
Levels = Mapping[str, Sequence[float]] | None

COLOUR = "16-bit colour"
DEPTHS = ("8-bit", "16-bit", "32-bit", "float", COLOUR)
# Levels also have this key, unless `safeguards` is off. It says at what shares of white an image's brightest
# value is expected. Only where that is `WELL_LIT` do a file's values tell how many bits it uses.
PEAK = "peak"
WELL_LIT, ANY_LIGHT = [0.25, 1.0], [0.0, 1.0]
_TOP_BYTE = (127.5, 127.5 + 255 * 256)  # Rounding between these drops the low byte.
# Values this far past a usual level are clipped to it: resampling and calibration overshoot.
_OVERSHOOT = 0.1


class UnknownWhiteError(ValueError):
    """The message can follow the image's path."""


def depth_of(image: Image.Image | Raster) -> str:
    if isinstance(image, Raster):
        sixteen_bit = "16-bit" if image.mode == "L" else COLOUR
        others = "float" if image.values.dtype.kind == "f" else "32-bit"
        return {"uint8": "8-bit", "uint16": sixteen_bit}.get(image.values.dtype.name, others)
    if image.mode == "F":
        return "float"
    if image.mode == "I" and image.format != "PPM":  # Pillow opens a 16-bit PGM file in this mode.
        return "32-bit"
    return "16-bit" if image.mode.startswith("I") else "8-bit"


def value_range(image: Image.Image | Raster) -> tuple[float, float]:
    """The darkest and brightest value of a high-bit-depth image, past its few dead and hot pixels."""
    values = image.colours if isinstance(image, Raster) else np.asarray(image)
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
    """Black and white for one image. Its own range counts only where `levels` has none that fit it."""
    if depth == "8-bit":
        return 0, 255
    if levels and PEAK in levels and depth in ("16-bit", COLOUR):
        return _sixteen_bit_levels(depth, levels, brightest)
    if depth == COLOUR:
        return _TOP_BYTE
    if levels and depth in levels:
        return levels[depth]
    if depth == "16-bit":
        return 0, 65535
    if levels is None:
        return 0, next((level for level in (1, 255) if brightest <= level), 65535)
    return fit_levels(depth, np.array([darkest]), np.array([brightest]))


def eight_bit(image: Image.Image | Raster, levels: Levels, is_negative: bool = False) -> Image.Image:
    """Scale a high-bit-depth image. Pillow would clip a grey one, and nearly all of it would turn white."""
    stored = image.colours if isinstance(image, Raster) else np.asarray(image)
    values, depth = np.nan_to_num(stored.astype(np.float32)), depth_of(image)
    if levels is None:
        depth = "16-bit" if depth == "32-bit" and getattr(image, "format", None) != "TIFF" else depth
        black, white = levels_of(depth, None, 0, values.max())
    elif depth in ("16-bit", COLOUR) and PEAK in levels and not (stored % 257).any():
        # 8-bit values, widened to all 16 bits, however dark they are.
        black, white = levels_of(depth, levels, 0, 65535)
    else:
        black, white = levels_of(depth, levels, *value_range(image))
    shown = _scaled(values, black, white)
    if is_negative:  # Only now is it known which value is black: 4,095, say, or 65,535.
        shown = 255 - shown
    if not isinstance(image, Raster):
        if "transparency" in image.info:
            shown[values == image.info["transparency"]] = 255
        return Image.fromarray(shown)
    if (alpha := image.values[..., shown.shape[-1] :]).size:
        # Opaque may be the camera's white or the file's.
        opaque = _usual_level(depth, max(white if depth == COLOUR else 0, np.nanmax(alpha)))
        shown = np.dstack([shown, alpha // 256 if opaque == 65535 else _scaled(alpha, 0, opaque)])
    picture = Image.frombytes(image.mode, shown.shape[1::-1], shown.astype(np.uint8).tobytes())
    return picture.convert(image.mode.upper())  # A small "a" is premultiplied alpha.


def _scaled(values: NDArray[Any], black: float, white: float) -> NDArray[np.uint8]:
    return (
        ((values.clip(black, white) - black) * (255 / (white - black))).round().clip(0, 255).astype(np.uint8)
    )


def _sixteen_bit_levels(
    depth: str, levels: Mapping[str, Sequence[float]], brightest: float
) -> Sequence[float]:
    own, is_well_lit = _usual_level(depth, brightest), list(levels[PEAK]) == WELL_LIT
    if depth in levels:
        black, white = levels[depth]
        # Grey values are often measurements, as in an X-ray, so a merely dim one keeps the sources' scale.
        has_fewer_bits = is_well_lit and (4 if depth == COLOUR else 16) * own <= white
        return (0, own) if not black and (has_fewer_bits or brightest > 2 * white) else (black, white)
    if is_well_lit or own == 65535:
        return 0, own
    raise UnknownWhiteError(
        f"it is a 16-bit file whose values reach {brightest:g}, and it does not say how many of its bits are "
        "used. The model was trained on dark images too, so its brightness cannot tell; save it as those were"
    )


def _usual_level(depth: str, value: float) -> float:
    """The first of ..., 1/4, 1, 4, 16, 64, 255, 1023, 4095, ... to hold the value. Integers start at 255.

    Coarse steps leave room for a brighter domain, and give runs on the same data the same levels.
    """
    level = 4 ** math.ceil(math.log(value / (1 + _OVERSHOOT), 4)) if value > 0 else 1
    return float(level if depth == "float" and level < 256 else max(level, 256) - 1)
