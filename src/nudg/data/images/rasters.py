"""Files that Pillow cannot give as they are, such as TIFFs of floats or of many bands.

Of several 16-bit channels it keeps only the top bytes, which 12-bit values barely reach.
"""

import io
import math
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from nudg.data.images.traits import Trait

# What a header has when the channels are several and of 16 bits.
_PNG = re.compile(rb"\x89PNG.{20}\x10[\x02\x04\x06]", re.DOTALL)
_PPM = re.compile(rb"P([36])(?:(?:\s|#[^\n]*\n)+\d+){2}(?:\s|#[^\n]*\n)+65535\s")
_JPEG_2000 = re.compile(rb"\xff\x4f\xff\x51.{36}\0[\x02-\x04]\x0f", re.DOTALL)
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = range(3)
# By the kind of a TIFF's first extra band. A small "a" is Pillow's name for premultiplied alpha.
_ALPHAS = {1: "a", 2: "A"}

SizeCheck = Callable[[int, int], None]


class UnreadableImageError(ValueError):
    """The message says why, in words that can follow the image's path."""


class Raster(NamedTuple):
    """An image as its file stores it.

    Attributes:
        values: Height×width×channels, with any alpha last.
        mode: Pillow's name for such channels.
    """

    values: NDArray[Any]
    mode: str
    profile: bytes | None
    orientation: int
    traits: Trait

    @property
    def colours(self) -> NDArray[Any]:
        return self.values[..., : 3 if self.mode.startswith("RGB") else 1]


def read_raster(content: bytes, check_size: SizeCheck) -> Raster | None:
    """None for any other file. `check_size` is given the width and height before any pixel is read."""
    if content.startswith(_TIFF_STARTS):
        return None if _suits_pillow(content) else _tiff(content, check_size)
    ppm = _PPM.match(content)
    is_jpeg_2000 = content[4:8] == b"jP  " and _JPEG_2000.search(content)
    if not (ppm or is_jpeg_2000 or _PNG.match(content)):
        return None
    import imagecodecs

    header = Image.open(io.BytesIO(content))
    check_size(*header.size)
    if ppm:
        data, count = content[ppm.end() :], 3 * header.width * header.height
        values = np.frombuffer(data, ">u2", count) if ppm[1] == b"6" else np.array(data.split()[:count])
        values = values.astype(np.uint16).reshape(header.height, header.width, 3)
    else:
        values = imagecodecs.jpeg2k_decode(content) if is_jpeg_2000 else imagecodecs.png_decode(content)
    orientation = 1
    with suppress(Exception):
        orientation = header.getexif().get(ExifTags.Base.Orientation, 1)
    mode = {2: "LA", 3: "RGB", 4: "RGBA"}[values.shape[-1]]
    traits = Trait.MORE_FRAMES if getattr(header, "is_animated", False) else Trait.NONE
    return Raster(values, mode, header.info.get("icc_profile"), orientation, traits)


def _suits_pillow(tiff: bytes) -> bool:
    with suppress(Exception):
        header = Image.open(io.BytesIO(tiff))
        tags, bands = header.getexif(), len(header.getbands())
        is_plain_grey = bands == 1 and tags.get(ExifTags.Base.PhotometricInterpretation) != _WHITE_IS_ZERO
        has_every_bit = is_plain_grey or np.max(tags.get(ExifTags.Base.BitsPerSample, 1)) <= 8
        return has_every_bit and tags.get(ExifTags.Base.SamplesPerPixel, bands) == bands
    return False


def _tiff(content: bytes, check_size: SizeCheck) -> Raster | None:
    import tifffile

    with tifffile.TiffFile(io.BytesIO(content)) as file:
        page = file.pages.first
        bands, kind = page.samplesperpixel, page.tags.valueof("PhotometricInterpretation", _BLACK_IS_ZERO)
        if kind > _RGB or (page.dtype is not None and page.dtype.kind not in "uif"):
            return None
        # GDAL calls any bands grey, unless they are of 8 bits.
        colours = 3 if kind == _RGB or (bands == 3 and not any(page.extrasamples)) else 1
        alpha = _ALPHAS.get(next(iter(page.extrasamples), 2), "") if bands > colours else ""
        mode = ("RGB" if colours == 3 else "L") + alpha
        if colours == 1 and bands > len(mode):
            raise UnreadableImageError(
                f"it has {bands} bands, and nudg reads one or three. Save the three that tell most as an "
                "image of their own, as `gdal_translate -b 3 -b 2 -b 1` does"
            )
        check_size(page.imagewidth, page.imagelength * page.imagedepth * math.ceil(bands / 4))
        values = page.asarray(maxworkers=1)
        values = np.moveaxis(values, page.axes.index("S"), -1) if bands > 1 else values[..., None]
        found = {
            Trait.MORE_FRAMES: len(file.pages) > 1,
            Trait.MORE_BANDS: np.ptp(values[..., len(mode) :], axis=(0, 1)).any(),  # Padding is even.
            Trait.WHITE_IS_ZERO: kind == _WHITE_IS_ZERO,
        }
        traits = Trait(sum(trait for trait in found if found[trait]))
        profile, orientation = page.tags.valueof("InterColorProfile"), page.tags.valueof("Orientation", 1)
        return Raster(values[..., : len(mode)], mode, profile, orientation, traits)
