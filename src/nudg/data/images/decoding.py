"""The one decoder, shared by training and prediction: any image becomes RGB as a viewer shows it."""

import importlib.util
import io
import warnings
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError

from nudg.base.errors import first_line, missing_extra
from nudg.data.images.levels import Levels, depth_of, eight_bit

MAX_PIXELS = 180_000_000
# Memory and time go by an image's rows and columns too, however few pixels it has.
MAX_SIDE = 1_000_000
IMAGEFOLDER_SUFFIXES = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
IMAGE_SUFFIXES = (*IMAGEFOLDER_SUFFIXES, ".heic", ".heif", ".avif", ".gif", ".jfif", ".jpe", ".jp2")

Encoded = Path | bytes | Image.Image
Pixels = NDArray[np.uint8]


class UnreadableImageError(ValueError):
    """The message says why, in words that can follow the image's path."""


class Loaded(NamedTuple):
    """An upright image in its file's own mode, its full width and height, and the file as it was opened."""

    image: Image.Image
    size: tuple[int, int]
    original: Image.Image


def decode(
    source: Encoded, at_least: int | None = None, levels: Levels = None
) -> tuple[Image.Image, tuple[int, int]]:
    """An upright RGB image, and its full width and height.

    A JPEG may come at a fraction of its size, which is much faster, if both sides stay `at_least` long.
    """
    image, size, _ = load(source, at_least)
    return as_rgb(image, levels), size


def load(source: Encoded, at_least: int | None = None) -> Loaded:
    try:
        image = source if isinstance(source, Image.Image) else _open(source)
        full_size = image.size
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if max(full_size) > MAX_SIDE:
            raise UnreadableImageError(
                f"it is {image.width:,}×{image.height:,}, over the limit of {MAX_SIDE:,} pixels a side; "
                "scale it down"
            )
        if at_least and image is not source:
            image.draft(None, (at_least, at_least))
        image.load()
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        upright = image if orientation == 1 else ImageOps.exif_transpose(image)
        return Loaded(upright, full_size[::-1] if orientation in (5, 6, 7, 8) else full_size, image)
    except UnreadableImageError:
        raise
    except Image.DecompressionBombError:
        raise UnreadableImageError("it is over the limit of 180 megapixels; scale it down") from None
    except UnidentifiedImageError:
        raise UnreadableImageError("it is not an image in a known format; replace or delete it") from None
    except Exception as error:  # Pillow's plugins raise many kinds on damaged files.
        raise _damaged(error) from error


def as_rgb(image: Image.Image, levels: Levels = None) -> Image.Image:
    try:
        profile = image.info.get("icc_profile")
        if depth_of(image) != "8-bit":
            image = eight_bit(image, levels)
        elif image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
        if profile and image.mode in ("RGB", "CMYK") and (to_srgb := _colour_transform(profile, image.mode)):
            return to_srgb.apply(image)
        return image if image.mode == "RGB" else image.convert("RGB")
    except Exception as error:  # A palette or a transparent colour may be damaged too.
        raise _damaged(error) from error


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UnreadableImageError(f"it cannot be read ({error.strerror}); check the path") from error


def plain_view(source: Encoded, size: int, center_crop: float = 1.0, levels: Levels = None) -> Pixels:
    """What validation and prediction see: a square, whatever the aspect, then its central share."""
    side = round(size / center_crop)
    # Three times the final size leaves the antialiasing filter enough to work with.
    image, _ = decode(source, at_least=3 * side, levels=levels)
    margin = (side - size) // 2
    square = np.asarray(image.resize((side, side), Image.Resampling.BILINEAR))
    return square[margin : margin + size, margin : margin + size]


def _open(source: Path | bytes) -> Image.Image:
    content = read_bytes(source) if isinstance(source, Path) else source
    if not content:
        raise UnreadableImageError("the file is empty; replace or delete it")
    _raise_pillows_limit()
    if content[4:8] == b"ftyp" and content[8:12] in (b"heic", b"heix", b"hevc", b"heim", b"heis", b"mif1"):
        if importlib.util.find_spec("pillow_heif") is None:
            raise UnreadableImageError(missing_extra("heic", "reading HEIC"))
        importlib.import_module("pillow_heif").register_heif_opener()
    return Image.open(io.BytesIO(content))


@cache
def _raise_pillows_limit() -> None:
    """Pillow warns at half our limit and refuses just short of it. `load` holds the limit itself."""
    if Image.MAX_IMAGE_PIXELS is not None and Image.MAX_IMAGE_PIXELS < MAX_PIXELS:
        Image.MAX_IMAGE_PIXELS = MAX_PIXELS
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning, module="PIL")


def _damaged(error: Exception) -> UnreadableImageError:
    return UnreadableImageError(f"it is damaged ({first_line(error)}); replace or delete it")


@lru_cache(maxsize=16)
def _colour_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """The way to sRGB, unless the profile is sRGB already or is broken, which viewers pass over too."""
    try:
        embedded = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if "srgb" in ImageCms.getProfileDescription(embedded).lower():
            return None
        # Without its one-pixel cache, a transform can be shared between threads.
        srgb = ImageCms.createProfile("sRGB")
        return ImageCms.buildTransform(embedded, srgb, mode, "RGB", flags=ImageCms.Flags.NOCACHE)
    except (OSError, ImageCms.PyCMSError):
        return None
