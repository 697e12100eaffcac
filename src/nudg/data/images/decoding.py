"""The one decoder, shared by training and prediction: any image becomes RGB as a viewer shows it."""

import importlib.util
import io
import re
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from nudg.base.errors import first_line, missing_extra
from nudg.data.images.levels import PEAK, Levels, UnknownWhiteError, depth_of, eight_bit
from nudg.data.images.mending import mended
from nudg.data.images.profiles import to_srgb
from nudg.data.images.rasters import Raster, read_raster
from nudg.data.images.rasters import UnreadableImageError as UnreadableImageError
from nudg.data.images.traits import SAFEGUARDED, Trait, has_false_alpha

MAX_PIXELS = 180_000_000
# Memory and time go by an image's rows and columns too, however few pixels it has.
MAX_SIDE = 1_000_000
IMAGEFOLDER_SUFFIXES = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
IMAGE_SUFFIXES = (
    *IMAGEFOLDER_SUFFIXES,
    *(
        ".heic",
        ".heif",
        ".hif",
        ".avif",
        ".gif",
        ".jfif",
        ".jpe",
        ".mpo",
        ".jp2",
        ".j2k",
        ".pbm",
        ".pnm",
        ".tga",
    ),
)
DICOM_SUFFIXES = (".dcm", ".dicom")
DICOM_ADVICE = "nudg does not read DICOM. Export the images as PNG, in the window that you view them in."
# How files begin that are sound, and that nudg does not read.
_UNREAD_STARTS = {
    re.compile(rb".{128}DICM", re.DOTALL): f"it is a DICOM file. {DICOM_ADVICE}",
    re.compile(rb"\xff\x0a|\0{3}\x0cJXL "): "it is in JPEG XL, which nudg does not read; convert it to PNG",
}
_READ_STARTS = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|II[*+]\0|MM\0[*+]|RIFF.{4}WEBP|BM.{4}\0{4}|P[1-6]\s+[#\d]"
    rb"|.{4}(jP  |ftyp(avi[fs]|he[iv].|mif1))",
    re.DOTALL,
)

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
_SAMPLED = 48  # Rows and columns, to judge an alpha channel by.

Encoded = Path | bytes | Image.Image
Pixels = NDArray[np.uint8]


class Loaded(NamedTuple):
    """An image in its file's own mode, not yet upright, and its full width and height once it is."""

    image: Image.Image | Raster
    size: tuple[int, int]
    orientation: int
    profile: bytes | None
    traits: Trait


def decode(
    source: Encoded, at_least: int | None = None, levels: Levels = None
) -> tuple[Image.Image, tuple[int, int]]:
    """An upright RGB image, and its full width and height.

    A JPEG may come at a fraction of its size, which is much faster, if both sides stay `at_least` long.
    """
    loaded = load(source, at_least)
    return as_rgb(loaded, levels), loaded.size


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
            for start, advice in _UNREAD_STARTS.items():
                if start.match(content):
                    raise UnreadableImageError(advice) from None
            with suppress(Exception):
                if (repaired := mended(content)) != content:
                    return _load(repaired, at_least)
        if isinstance(error, UnidentifiedImageError):
            raise UnreadableImageError(
                "it is not an image in a format that nudg reads; save it as PNG"
            ) from None
        raise _damaged(error) from error


def as_rgb(loaded: Loaded, levels: Levels = None) -> Image.Image:
    image, traits = loaded.image, loaded.traits & heeded_traits(levels) if loaded.traits else Trait.NONE
    try:
        if isinstance(image, Raster) or depth_of(image) != "8-bit":
            image = eight_bit(image, levels, Trait.WHITE_IS_ZERO in traits)
        if image.has_transparency_data and Trait.FALSE_ALPHA not in traits:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
        if traits and image.mode not in ("RGB", "CMYK"):  # So that a profile applies to a palette too.
            image = image.convert("RGB")
        if loaded.profile and image.mode in ("RGB", "CMYK"):
            transform = to_srgb(loaded.profile, image.mode, Trait.PROFILE not in traits)
            image = transform.apply(image) if transform else image
        # Pillow's `exif_transpose` also writes the other tags anew, and fails on any that is malformed.
        image = image.transpose(_TURNS[loaded.orientation]) if loaded.orientation in _TURNS else image
        return image if image.mode == "RGB" else image.convert("RGB")
    except UnknownWhiteError as error:
        raise UnreadableImageError(str(error)) from error
    except Exception as error:  # A palette or a transparent colour may be damaged too.
        raise _damaged(error) from error


def heeded_traits(levels: Levels) -> Trait:
    """Those that change the picture. The levels of a run without `safeguards` have no `PEAK`."""
    return SAFEGUARDED if levels and PEAK in levels else Trait.NONE


def begins_like_an_image(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():  # A pipe would never answer.
            with path.open("rb") as file:
                start = file.read(132)
            return any(pattern.match(start) for pattern in (_READ_STARTS, *_UNREAD_STARTS))
    return False


def read_bytes(path: Path) -> bytes:
    try:
        with io.FileIO(path) as file:
            return file.read()
    except OSError as error:
        raise UnreadableImageError(f"it cannot be read ({error.strerror}); check the path") from error


def _load(content: bytes | Image.Image, at_least: int | None) -> Loaded:
    _raise_pillows_limit()
    if raster := _raster(content):
        size = raster.values.shape[1], raster.values.shape[0]
        return _loaded(raster, size, raster.orientation, raster.profile, raster.traits)
    image = content if isinstance(content, Image.Image) else _open(content)
    full_size = image.size
    _check_size(*full_size)
    if at_least and image is not content:
        image.draft(None, (at_least, at_least))
    image.load()
    orientation = 1
    with suppress(Exception):  # Viewers show an image as it is stored if they cannot read its EXIF.
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    return _loaded(image, full_size, orientation, image.info.get("icc_profile"), Trait.NONE)


def _loaded(
    image: Image.Image | Raster, size: tuple[int, int], orientation: int, profile: bytes | None, traits: Trait
) -> Loaded:
    if profile and to_srgb(profile, "CMYK" if image.mode == "CMYK" else "RGB"):
        traits |= Trait.PROFILE
    if image.mode in ("RGBA", "LA"):
        if isinstance(image, Raster):
            sample = image.values[:: size[1] // _SAMPLED + 1, :: size[0] // _SAMPLED + 1]
        else:
            sample = np.asarray(image.resize((_SAMPLED, _SAMPLED), Image.Resampling.NEAREST))
        if has_false_alpha(sample):
            traits |= Trait.FALSE_ALPHA
    return Loaded(image, size[::-1] if orientation in _SIDEWAYS else size, orientation, profile, traits)


def _raster(content: bytes | Image.Image) -> Raster | None:
    if isinstance(content, bytes):
        return read_raster(content, _check_size)
    # Pillow may have dropped the low bytes, but the file has them, unless the image has been changed since.
    if name := getattr(content, "filename", None):
        with suppress(Exception):
            raster = read_raster(stored := Path(name).read_bytes(), _check_size)
            if raster and _open(stored).tobytes() == content.tobytes():
                return raster
    return None


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Image.DecompressionBombError
    if max(width, height) > MAX_SIDE:
        raise UnreadableImageError(
            f"it is {width:,}×{height:,}, over the limit of {MAX_SIDE:,} pixels a side; scale it down"
        )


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
