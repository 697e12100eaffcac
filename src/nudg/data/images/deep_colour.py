"""Files of several 16-bit channels. Pillow keeps only their top bytes, which 12-bit values barely reach."""

import io
import re
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

# What a header has when the channels are several and of 16 bits.
_PNG = re.compile(rb"\x89PNG.{20}\x10[\x02\x04\x06]", re.DOTALL)
_PPM = re.compile(rb"P([36])(?:(?:\s|#[^\n]*\n)+\d+){2}(?:\s|#[^\n]*\n)+65535\s")
_JPEG_2000 = re.compile(rb"\xff\x4f\xff\x51.{36}\0[\x02-\x04]\x0f", re.DOTALL)
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_TIFF_MODES = {(1, 1): "La", (1, 2): "LA", (2, 1): "RGBa", (2, 2): "RGBA"}  # By colours and kind of alpha.

SizeCheck = Callable[[int, int], None]


class DeepColour(NamedTuple):
    """An image as its file stores it.

    Attributes:
        values: Height×width×channels, with any alpha last.
        mode: Pillow's name for such channels.
    """

    values: NDArray[np.uint16]
    mode: str
    profile: bytes | None
    orientation: int
    has_more_frames: bool

    @property
    def colours(self) -> NDArray[np.uint16]:
        return self.values[..., : 3 if self.mode.startswith("RGB") else 1]


def read_deep_colour(content: bytes, check_size: SizeCheck) -> DeepColour | None:
    """None for any other file. `check_size` is given the width and height before any pixel is read."""
    if content.startswith(_TIFF_STARTS):
        return _tiff(content, check_size)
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
    is_animated = getattr(header, "is_animated", False)
    return DeepColour(values, mode, header.info.get("icc_profile"), orientation, is_animated)


def _tiff(content: bytes, check_size: SizeCheck) -> DeepColour | None:
    with suppress(Exception):  # Pillow cannot open some that tifffile can, such as grey with alpha.
        header = Image.open(io.BytesIO(content))
        if len(header.getbands()) == 1 or np.max(header.getexif()[ExifTags.Base.BitsPerSample]) <= 8:
            return None
    import tifffile

    with tifffile.TiffFile(io.BytesIO(content)) as file:
        page = file.pages.first
        colours = {1: 1, 2: 3}.get(page.photometric, 0)
        if page.dtype != np.uint16 or page.samplesperpixel not in {1: (2,), 3: (3, 4)}.get(colours, ()):
            return None
        check_size(page.imagewidth, page.imagelength * page.imagedepth)
        values = np.moveaxis(page.asarray(maxworkers=1), page.axes.index("S"), -1)
        alpha = next(iter(page.extrasamples), 2) if page.samplesperpixel > colours else 0
        mode = _TIFF_MODES.get((page.photometric, alpha), "RGB" if colours == 3 else "L")
        profile, orientation = page.tags.valueof("InterColorProfile"), page.tags.valueof("Orientation", 1)
        return DeepColour(values[..., : len(mode)], mode, profile, orientation, len(file.pages) > 1)
