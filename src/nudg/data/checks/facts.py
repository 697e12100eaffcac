"""What the survey learns of one image. Worker processes import this, so it stays light."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from nudg.base.seeds import digest
from nudg.data.images.decoding import Encoded, UnreadableImageError, as_rgb, load, read_bytes
from nudg.data.images.deep_colour import DeepColour
from nudg.data.images.levels import DEPTHS, PEAK, WELL_LIT, depth_of, fit_levels, value_range

_SIDE = 12
# An image whose values span no more of the 255 steps from black to white than this is almost blank.
BLANK = 16
FACTS = np.dtype(
    [
        ("digest", "<u8"),
        ("size", "<i4", 2),
        ("depth", "u1"),
        ("range", "<f4", 2),
        ("has_more_frames", "?"),
        ("thumbnail", "u1", (_SIDE, _SIDE, 3)),
    ]
)


def examine(sources: Sequence[Encoded]) -> tuple[NDArray[Any], dict[int, str]]:
    """A row of `FACTS` for each image, and by its index, why any could not be read."""
    facts, faults = np.zeros(len(sources), FACTS), {}
    for index, source in enumerate(sources):
        try:
            facts[index] = _facts_of(*identify(source))
        except UnreadableImageError as error:
            faults[index] = str(error).rstrip(".")
    return facts, faults


def identify(source: Encoded) -> tuple[bytes | Image.Image, int]:
    """An image's content, read once, and the digest of just that content."""
    content = read_bytes(source) if isinstance(source, Path) else source
    identity = content if isinstance(content, bytes) else str(content.size).encode() + content.tobytes()
    return content, digest(identity)


def _facts_of(content: bytes | Image.Image, identity: int) -> tuple[Any, ...]:
    image, size, original = load(content, at_least=4 * _SIDE)
    depth = depth_of(image)
    if depth == "8-bit":
        image = as_rgb(image)
        thumbnail = _thumbnail(image)
        extremes: Sequence[float] = thumbnail.min(), thumbnail.max()
        if extremes[1] - extremes[0] <= BLANK:  # Thin lines vanish from a thumbnail.
            extremes = np.min(bands := image.getextrema()), np.max(bands)
    else:
        # Facts are kept for each file, whatever data it is part of, so it is its own measure here.
        extremes = value_range(image)
        own = {depth: fit_levels(depth, *np.array(extremes)[:, None]), PEAK: WELL_LIT}
        thumbnail = _thumbnail(as_rgb(image, own))
    return identity, size, DEPTHS.index(depth), extremes, _has_more_frames(original), thumbnail


def _thumbnail(image: Image.Image) -> NDArray[Any]:
    return np.asarray(image.resize((_SIDE, _SIDE), Image.Resampling.BOX, reducing_gap=4))


def _has_more_frames(image: Image.Image | DeepColour) -> bool:
    """The further frames of an MPO file, as phones save, are a preview or a depth map of the first."""
    if isinstance(image, DeepColour):
        return image.has_more_frames
    try:
        return image.format != "MPO" and getattr(image, "is_animated", False)
    except Exception:  # Pillow found a second frame, and it is damaged.
        return True
