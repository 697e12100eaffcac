import contextlib
import importlib.util
import io
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms, ImageFile, ImageOps
from samples import picture

from nudg.data.images.decoding import UnreadableImageError, decode
from nudg.data.images.views import PlainView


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


@pytest.mark.parametrize("orientation", range(10))
def test_every_orientation_is_turned_as_pillow_turns_it(orientation):
    (exif := Image.Exif())[0x0112] = orientation
    content = encoded(picture(1, size=(8, 4)), exif=exif.tobytes())
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    assert np.array_equal(pixels(content), expected)
    assert decode(content)[1] == expected.size


def exif_of(*tags):
    """Each tag is its number, type, count and four bytes of value."""
    entries = b"".join(struct.pack(">HHI4s", *tag) for tag in tags)
    return b"Exif\0\0MM\0*\0\0\0\x08" + struct.pack(">H", len(tags)) + entries + bytes(4)


ON_ITS_SIDE = (0x0112, 3, 1, b"\0\x06")


@pytest.mark.parametrize(
    ("kind", "options"), [("JPEG", {}), ("JPEG", {"dpi": (72, 72)}), ("PNG", {}), ("WEBP", {})]
)
@pytest.mark.parametrize(
    ("exif", "turns"),
    [
        (b"Exif\0\0not what it should be", 0),
        (b"Exif\0\0MM\0*\0", 0),
        (exif_of(ON_ITS_SIDE, (0x011A, 2, 4, b"abc")), -1),
        (exif_of(ON_ITS_SIDE, (0x011A, 7, 1, b"a"), (0x0128, 3, 1, b"\0\x02")), -1),
    ],
    ids=["garbage", "cut", "text for a number", "a byte for the resolution"],
)
def test_bad_exif_costs_no_image_and_no_orientation_that_can_be_read(kind, options, exif, turns):
    image = picture(1, size=(64, 32))
    expected = np.rot90(pixels(encoded(image, kind, **options)), turns)
    assert np.array_equal(pixels(encoded(image, kind, exif=exif, **options)), expected)


def test_a_png_whose_exif_fails_its_checksum():
    content = encoded(picture(1), exif=exif_of(ON_ITS_SIDE))
    assert np.array_equal(pixels(content.replace(b"MM\0*", b"MM\1*")), picture(1))


JPEGS = [
    {},
    {"optimize": True},
    {"progressive": True},
    {"restart_marker_blocks": 1},
    {"progressive": True, "restart_marker_rows": 1},
]


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("options", JPEGS, ids=str)
def test_a_jpeg_may_lack_its_end_marker_but_none_of_its_picture(mode, options):
    content = encoded(picture(3, size=(40, 24)).convert(mode), "JPEG", quality=90, **options)
    whole = pixels(content)
    for cut in (1, 2):
        assert np.array_equal(pixels(content[:-cut]), whole)
        assert decode(content[:-cut], at_least=4)[0] == decode(content, at_least=4)[0]
    for length in range(1, len(content)):
        with contextlib.suppress(UnreadableImageError):
            assert np.array_equal(pixels(content[:length]), whole)
    assert not ImageFile.LOAD_TRUNCATED_IMAGES


@pytest.mark.parametrize(("kind", "marker"), [("PNG", 12), ("GIF", 1)])
def test_other_formats_may_lack_their_end_marker(kind, marker):
    content = encoded(picture(3), kind)
    assert np.array_equal(pixels(content[:-marker]), pixels(content))


def test_dicom_is_named():
    with pytest.raises(UnreadableImageError, match="DICOM"):
        decode(bytes(128) + b"DICM\x02\x00\x00\x00UL\x04\x00" + bytes(200))


def test_plain_view_is_a_bilinear_square_and_its_centre():
    image = picture(4, size=(90, 50))
    assert np.array_equal(PlainView(32)(encoded(image)), image.resize((32, 32), Image.Resampling.BILINEAR))
    centre = image.resize((32, 32), Image.Resampling.BILINEAR).crop((2, 2, 30, 30))
    assert np.array_equal(PlainView(28, center_crop=0.875)(encoded(image)), centre)
