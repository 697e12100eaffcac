import importlib.util
import io
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms
from samples import picture

from nudg.data.images.decoding import UnreadableImageError, decode, plain_view


def encoded(image, kind="PNG", **options):
    content = io.BytesIO()
    image.save(content, kind, **options)
    return content.getvalue()


def pixels(source):
    return np.asarray(decode(source)[0]).astype(int)


def claiming_size(width, height):
    small = encoded(Image.new("1", (1, 1)))
    header = b"IHDR" + struct.pack(">II", width, height) + small[24:29]
    return small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:-20]


def palette_image():
    image = Image.new("P", (4, 4), 1)
    image.putpalette([0, 0, 0, 10, 200, 30])
    return image


@pytest.mark.parametrize(
    ("content", "colour"),
    [
        (encoded(Image.new("L", (4, 4), 77)), (77, 77, 77)),
        (encoded(Image.new("1", (4, 4), 1)), (255, 255, 255)),
        (encoded(Image.new("I;16", (4, 4), 257 * 100)), (100, 100, 100)),
        (encoded(Image.new("I;16B", (4, 4), 257 * 100), "TIFF"), (100, 100, 100)),
        (encoded(Image.new("I", (4, 4), 200), "TIFF"), (200, 200, 200)),
        (encoded(Image.new("F", (4, 4), 0.2), "TIFF"), (51, 51, 51)),
        (encoded(Image.new("CMYK", (4, 4), (255, 0, 0, 0)), "JPEG"), (0, 255, 255)),
        (encoded(palette_image()), (10, 200, 30)),
        (encoded(palette_image(), transparency=1), (255, 255, 255)),
        (encoded(Image.new("RGBA", (4, 4), (0, 0, 0, 0))), (255, 255, 255)),
        (encoded(Image.new("RGBA", (4, 4), (255, 0, 0, 128))), (255, 127, 127)),
        (encoded(Image.new("LA", (4, 4), (0, 0))), (255, 255, 255)),
        (encoded(Image.new("RGB", (4, 4), (9, 8, 7)), icc_profile=b"broken"), (9, 8, 7)),
    ],
    ids=lambda value: str(value) if isinstance(value, tuple) else "",
)
def test_colours_are_as_a_viewer_shows_them(content, colour):
    assert np.abs(pixels(content) - colour).max() <= 1


def test_an_embedded_profile_is_applied():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"tXYZ").replace(b"gXYZ", b"rXYZ").replace(b"tXYZ", b"gXYZ")
    renamed = swapped.replace("sRGB".encode("utf-16-be"), "Swap".encode("utf-16-be"))
    assert (
        np.abs(pixels(encoded(Image.new("RGB", (4, 4), "red"), icc_profile=renamed)) - (0, 255, 0)).max() <= 2
    )


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_exif_rotation(kind):
    upright, exif = picture(1, size=(64, 32)), Image.Exif()
    exif[0x0112] = 6
    content = encoded(upright.transpose(Image.Transpose.ROTATE_90), kind, exif=exif.tobytes(), quality=95)
    assert decode(content, at_least=8)[1] == (64, 32)
    assert np.abs(pixels(content) - np.asarray(upright)).mean() < 4


def test_heic_with_and_without_its_extra(monkeypatch):
    image, content = picture(2, size=(64, 48)), io.BytesIO()
    pillow_heif.from_pillow(image).save(content, quality=95)
    assert np.abs(pixels(content.getvalue()) - np.asarray(image)).mean() < 4
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(UnreadableImageError, match="'heic' extra"):
        decode(content.getvalue())


@pytest.mark.parametrize("at_least", [None, 8])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"just some text", "not an image"),
        (encoded(picture(3, size=(200, 200)), "JPEG")[:1500], "damaged"),
        (encoded(picture(3, size=(200, 200)))[:1500], "damaged"),
    ],
    ids=["empty", "text", "cut JPEG", "cut PNG"],
)
def test_broken_files_are_never_filled_in(content, cause, at_least):
    with pytest.raises(UnreadableImageError, match=cause):
        decode(content, at_least)


@pytest.mark.parametrize(
    ("side", "cause"), [(13_410, "damaged"), (13_420, "180 megapixels"), (60_000, "180 megapixels")]
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_the_limit_is_180_megapixels(side, cause):
    with pytest.raises(UnreadableImageError, match=cause):
        decode(claiming_size(side, side))


@pytest.mark.parametrize("size", [(170_000_000, 1), (1, 170_000_000), (1_000_001, 8)])
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_very_long_image_is_refused_by_its_header(size, monkeypatch):
    content = claiming_size(*size)
    monkeypatch.setattr(Image.core, "new", lambda *arguments: pytest.fail("Pixels were allocated."))
    with pytest.raises(UnreadableImageError, match="1,000,000 pixels a side"):
        decode(content)


def test_plain_view_is_a_bilinear_square_and_its_centre():
    image = picture(4, size=(90, 50))
    assert np.array_equal(plain_view(encoded(image), 32), image.resize((32, 32), Image.Resampling.BILINEAR))
    centre = image.resize((32, 32), Image.Resampling.BILINEAR).crop((2, 2, 30, 30))
    assert np.array_equal(plain_view(encoded(image), 28, center_crop=0.875), centre)
