"""The one decoder, shared by training and prediction: any image becomes RGB as a viewer shows it."""

import importlib.util
import io
import warnings
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from nudg.base.errors import first_line, missing_extra
from nudg.data.images.deep_colour import DeepColour, read_deep_colour
from nudg.data.images.levels import Levels, UnknownWhiteError, depth_of, eight_bit
from nudg.data.images.mending import mended

MAX_PIXELS = 180_000_000
# Memory and time go by an image's rows and columns too, however few pixels it has.
MAX_SIDE = 1_000_000
IMAGEFOLDER_SUFFIXES = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
IMAGE_SUFFIXES = (*IMAGEFOLDER_SUFFIXES, ".heic", ".heif", ".avif", ".gif", ".jfif", ".jpe", ".jp2")
DICOM_SUFFIXES = (".dcm", ".dicom")
DICOM_ADVICE = "nudg does not read DICOM. Export the images as PNG, in the window that you view them in."

# By the value of EXIF's orientation.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = (5, 6, 7, 8)

Encoded = Path | bytes | Image.Image
Pixels = NDArray[np.uint8]


class UnreadableImageError(ValueError):
    """The message says why, in words that can follow the image's path."""


class Loaded(NamedTuple):
    """An upright image in its file's own mode, its full width and height, and the file as it was opened.

    Only a `DeepColour` is not yet upright, which `as_rgb` makes it.
    """

    image: Image.Image | DeepColour
    size: tuple[int, int]
    original: Image.Image | DeepColour


def decode(
    source: Encoded, at_least: int | None = None, levels: Levels = None
) -> tuple[Image.Image, tuple[int, int]]:
    """An upright RGB image, and its full width and height.

    A JPEG may come at a fraction of its size, which is much faster, if both sides stay `at_least` long.
    """
    image, size, _ = load(source, at_least)
    return as_rgb(image, levels), size


def load(source: Encoded, at_least: int | None = None) -> Loaded:
    content = read_bytes(source) if isinstance(source, Path) else source
    try:
        return _load(content, at_least)
    except UnreadableImageError:
        raise
    except Image.DecompressionBombError:
        raise UnreadableImageError("it is over the limit of 180 megapixels; scale it down") from None
    except Exception as error:  # Pillow's plugins raise many kinds on damaged files.
        if isinstance(content, bytes):
            if content[128:132] == b"DICM":
                raise UnreadableImageError(f"it is a DICOM file. {DICOM_ADVICE}") from None
            with suppress(Exception):
                if (repaired := mended(content)) != content:
                    return _load(repaired, at_least)
        if isinstance(error, UnidentifiedImageError):
            raise UnreadableImageError("it is not an image in a known format; replace or delete it") from None
        raise _damaged(error) from error


def as_rgb(image: Image.Image | DeepColour, levels: Levels = None) -> Image.Image:
    try:
        if isinstance(image, DeepColour):
            profile, image = image.profile, _upright(eight_bit(image, levels), image.orientation)
        else:
            profile = image.info.get("icc_profile")
        if depth_of(image) != "8-bit":
            image = eight_bit(image, levels)
        elif image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
        if profile and image.mode in ("RGB", "CMYK") and (to_srgb := _colour_transform(profile, image.mode)):
            return to_srgb.apply(image)
        return image if image.mode == "RGB" else image.convert("RGB")
    except UnknownWhiteError as error:
        raise UnreadableImageError(str(error)) from error
    except Exception as error:  # A palette or a transparent colour may be damaged too.
        raise _damaged(error) from error


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb", buffering=0) as file:
            return file.read()
    except OSError as error:
        raise UnreadableImageError(f"it cannot be read ({error.strerror}); check the path") from error


def _load(content: bytes | Image.Image, at_least: int | None) -> Loaded:
    _raise_pillows_limit()
    if deep := _deep_colour(content):
        height, width = deep.values.shape[:2]
        return Loaded(deep, (height, width) if deep.orientation in _SIDEWAYS else (width, height), deep)
    image = content if isinstance(content, Image.Image) else _open(content)
    full_size = image.size
    _check_size(*full_size)
    if at_least and image is not content:
        image.draft(None, (at_least, at_least))
    image.load()
    orientation = 1
    with suppress(Exception):  # Viewers show an image as it is stored if they cannot read its EXIF.
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    if orientation == 1:
        return Loaded(image, full_size, image)
    size = full_size[::-1] if orientation in _SIDEWAYS else full_size
    return Loaded(_upright(image, orientation), size, image)


def _deep_colour(content: bytes | Image.Image) -> DeepColour | None:
    if isinstance(content, bytes):
        return read_deep_colour(content, _check_size)
    # Pillow has dropped the low bytes, but the file has them, unless the image has been changed since.
    if name := getattr(content, "filename", None):
        with suppress(Exception):
            deep = read_deep_colour(stored := Path(name).read_bytes(), _check_size)
            if deep and _open(stored).tobytes() == content.tobytes():
                return deep
    return None


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Image.DecompressionBombError
    if max(width, height) > MAX_SIDE:
        raise UnreadableImageError(
            f"it is {width:,}×{height:,}, over the limit of {MAX_SIDE:,} pixels a side; scale it down"
        )


def _upright(image: Image.Image, orientation: int) -> Image.Image:
    # Pillow's `exif_transpose` also writes the other tags anew, and fails on any that is malformed.
    return image.transpose(_TURNS[orientation]) if orientation in _TURNS else image.copy()


def _open(content: bytes) -> Image.Image:
    if not content:
        raise UnreadableImageError("the file is empty; replace or delete it")
    if content[4:8] == b"ftyp" and content[8:12] in (b"heic", b"heix", b"hevc", b"heim", b"heis", b"mif1"):
        if importlib.util.find_spec("pillow_heif") is None:
            raise UnreadableImageError(missing_extra("heic", "reading HEIC"))
        importlib.import_module("pillow_heif").register_heif_opener()
    return Image.open(io.BytesIO(content))


@cache
def _raise_pillows_limit() -> None:
    """Pillow warns at half our limit and refuses just short of it. `_load` holds the limit itself."""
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
