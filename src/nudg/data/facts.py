"""What the survey learns of one image. Worker processes import this, so it stays light."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from nudg.base.seeds import digest
from nudg.data.decoding import Encoded, UnreadableImageError, decode, read_bytes

_SIDE = 12
FACTS = np.dtype([("digest", "<u8"), ("size", "<i4", 2), ("thumbnail", "u1", (_SIDE, _SIDE, 3))])


def examine(sources: Sequence[Encoded]) -> tuple[NDArray[Any], dict[int, str]]:
    """A row of `FACTS` for each image, and by its index, why any could not be read."""
    facts, faults = np.zeros(len(sources), FACTS), {}
    for index, source in enumerate(sources):
        try:
            content = read_bytes(source) if isinstance(source, Path) else source
            image, size = decode(content, at_least=4 * _SIDE)
        except UnreadableImageError as error:
            faults[index] = str(error).rstrip(".")
            continue
        identity = content if isinstance(content, bytes) else str(size).encode() + content.tobytes()
        thumbnail = image.resize((_SIDE, _SIDE), Image.Resampling.BOX, reducing_gap=4)
        facts[index] = digest(identity), size, np.asarray(thumbnail)
    return facts, faults
