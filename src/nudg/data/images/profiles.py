"""From the colours of an embedded profile to those of sRGB."""

import io
import itertools
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

_SOME_COLOURS = np.array([[*itertools.product(range(0, 256, 51), repeat=3)]], np.uint8)
# Profiles of sRGB round its curves in their own ways, which moves a value by so many steps at most.
_ROUNDING = 3


@lru_cache(maxsize=64)
def to_srgb(profile: bytes, mode: str, trusts_name: bool = False) -> ImageCms.ImageCmsTransform | None:
    """None if the profile is sRGB already or is broken, which viewers pass over too.

    Its name alone does not tell: that of many phones' Display P3 is "DCI-P3 D65 Gamut with sRGB Transfer".
    """
    try:
        embedded, srgb = ImageCms.ImageCmsProfile(io.BytesIO(profile)), ImageCms.createProfile("sRGB")
        # Without its one-pixel cache, a transform can be shared between threads.
        transform = ImageCms.buildTransform(embedded, srgb, mode, "RGB", flags=ImageCms.Flags.NOCACHE)
        if "srgb" not in ImageCms.getProfileDescription(embedded).lower():
            return transform
    except (OSError, ImageCms.PyCMSError):
        return None
    shown = np.asarray(transform.apply(Image.fromarray(_SOME_COLOURS).convert(mode)), int)
    return None if trusts_name or abs(shown - _SOME_COLOURS).max() <= _ROUNDING else transform
