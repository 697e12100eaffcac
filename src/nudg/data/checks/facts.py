"""What the survey learns of one image. Worker processes import this, so it stays light."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from nudg.base.seeds import digest
from nudg.data.images.decoding import Encoded, UnreadableImageError, as_rgb, load, read_bytes
from nudg.data.images.levels import DEPTHS, PEAK, WELL_LIT, depth_of, fit_levels, value_range
from nudg.data.images.rasters import Raster
from nudg.data.images.traits import Trait

_SIDE = 12
# An image whose values span no more of the 255 steps from black to white than this is almost blank.
BLANK = 16
_NUMBERS = {"digest": "<u8", "size": "2<i4", "depth": "u1", "range": "2<f4", "traits": "u1"}
FACTS = np.dtype([*_NUMBERS.items(), ("thumbnail", "u1", (_SIDE, _SIDE, 3))])


def examine(sources: Sequence[Encoded]) -> tuple[NDArray[Any], dict[int, str]]:
    """A row of `FACTS` for each image, and by its index, why any could not be read."""
    facts, faults = np.zeros(len(sources), FACTS), {}
    # Pillow is slow to hand over an array, however small, so the thumbnails come in one strip.
    strip, others = Image.new("RGB", (_SIDE, _SIDE * len(sources))), facts[[*_NUMBERS]]
    for index, source in enumerate(sources):
        try:
            others[index], thumbnail = _facts_of(*identify(source))
            strip.paste(thumbnail, (0, _SIDE * index))
        except UnreadableImageError as error:
            faults[index] = str(error).rstrip(".")
    facts["thumbnail"] = np.asarray(strip).reshape(-1, _SIDE, _SIDE, 3)
    return facts, faults


def identify(source: Encoded) -> tuple[bytes | Image.Image, int]:
    """An image's content, read once, and the digest of just that content."""
    content = read_bytes(source) if isinstance(source, Path) else source
    identity = content if isinstance(content, bytes) else str(content.size).encode() + content.tobytes()
    return content, digest(identity)


def _facts_of(content: bytes | Image.Image, identity: int) -> tuple[tuple[Any, ...], Image.Image]:
    loaded = load(content, at_least=4 * _SIDE)
    depth, levels = depth_of(loaded.image), {PEAK: WELL_LIT}
    extremes: Sequence[float]
    if depth == "8-bit":
        thumbnail = _thumbnail(image := as_rgb(loaded, levels))
        extremes = _extremes(thumbnail)
        if extremes[1] - extremes[0] <= BLANK:  # Thin lines vanish from a thumbnail.
            extremes = _extremes(image)
    else:
        # Facts are kept for each file, whatever data it is part of, so it is its own measure here.
        extremes = value_range(loaded.image)
        levels[depth] = fit_levels(depth, *np.array(extremes)[:, None])
        thumbnail = _thumbnail(as_rgb(loaded, levels))
    traits = loaded.traits | Trait.MORE_FRAMES if _has_more_frames(loaded.image) else loaded.traits
    return (identity, loaded.size, DEPTHS.index(depth), extremes, int(traits)), thumbnail


def _thumbnail(image: Image.Image) -> Image.Image:
    return image.resize((_SIDE, _SIDE), Image.Resampling.BOX, reducing_gap=4)


def _extremes(image: Image.Image) -> tuple[int, int]:
    darkest, brightest = zip(*image.getextrema(), strict=True)
    return min(darkest), max(brightest)


def _has_more_frames(image: Image.Image | Raster) -> bool:
    """The further frames of an MPO file, as phones save, are a preview or a depth map of the first."""
    try:
        return getattr(image, "format", None) != "MPO" and getattr(image, "is_animated", False)
    except Exception:  # Pillow found a second frame, and it is damaged.
        return True
