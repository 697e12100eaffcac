"""A sound file is read as a viewer shows it, or is named for what it is."""

import io
from itertools import product
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from samples import CLASSES, P3_RED, SRGB, catalog_of, cli_json, display_p3, flags, picture, refusal, save

from nudg.data.images.decoding import UnreadableImageError, decode
from nudg.data.images.views import PlainView, cached_pixels, row_keys
from nudg.data.sources.unlabelled import find_images

TODAYS, A_RELEASES = {"peak": [0.25, 1]}, {}
SCENE = np.asarray(picture(0, size=(30, 20)))
INFRARED = np.asarray(picture(1, size=(30, 20)))[..., 1] // 2 + 20


def tiff(values, **options):
    tifffile.imwrite(content := io.BytesIO(), values, **{"photometric": "rgb"} | options)
    return content.getvalue()


def banded(values, planar=False):
    """As GDAL writes them."""
    layout = "separate" if planar else "contig"
    values = np.moveaxis(values, -1, 0) if planar else values
    return tiff(values, photometric="minisblack", planarconfig=layout)


def saved(image, kind="PNG", **options):
    image.save(content := io.BytesIO(), kind, **options)
    return content.getvalue()


def shown(source, levels=TODAYS):
    return np.asarray(decode(source, levels=levels)[0]).astype(int)


def write(**contents):
    for number, (name, content) in enumerate(contents.items()):
        (folder := Path("data", CLASSES[number % 2])).mkdir(parents=True, exist_ok=True)
        (folder / name.replace("_", ".")).write_bytes(content)
    return "data"


def warnings_of(catalog):
    return {(each.kind, each.path) for each in catalog.problems if each.severity == "warning"}


@pytest.mark.parametrize("encode", [tiff, banded, lambda values: banded(values, planar=True)])
@pytest.mark.parametrize(
    ("dtype", "white"), [("u1", 255), ("u2", 4095), ("i2", 4095), ("f4", 1), ("f8", 255)]
)
def test_three_bands_of_any_type_give_the_picture(encode, dtype, white):
    assert np.abs(shown(encode((SCENE * (white / 255)).astype(dtype))) - SCENE).max() <= 1


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize(("count", "dtype"), [(2, "u2"), (4, "u1"), (5, "u2"), (13, "f4")])
def test_bands_in_no_known_order_are_counted_and_not_guessed_at(count, dtype, planar):
    content = banded(np.dstack([SCENE] * 5)[..., :count].astype(dtype), planar)
    assert f"it has {count} bands" in refusal("inspect", write(a_tif=content, b_tif=content))


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_bands_beyond_rgb_are_named_unless_they_are_padding(dtype):
    spare = {"extrasamples": ["unspecified"]}
    measured, padded = (np.dstack([SCENE, last]).astype(dtype) for last in (INFRARED, 0 * INFRARED))
    catalog = catalog_of(write(a_tif=tiff(measured, **spare), b_tif=tiff(255 - padded, **spare)))
    assert warnings_of(catalog) == {("bands", "cup/a.tif")}
    assert np.array_equal(shown(Path("data/cup/a.tif")), SCENE)


@pytest.mark.parametrize("encode", [tiff, imagecodecs.png_encode])
@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
def test_infrared_that_is_marked_as_alpha_does_not_whiten_the_picture(encode, scale):
    tile = np.dstack([SCENE, INFRARED])
    tile[:, :10] = 0  # The edge of the survey.
    assert np.array_equal(shown(encode(tile * scale)), tile[..., :3])
    catalog = catalog_of(write(a_tif=encode(tile * scale), b_png=saved(picture(5))))
    assert warnings_of(catalog) == {("alpha", "cup/a.tif")}


SOFT_DISC = (255 * (9 - np.hypot(*(np.indices((20, 30)) - 10))) / 3).clip(0, 255)


@pytest.mark.parametrize(
    ("colours", "alpha"),
    [(SCENE, SOFT_DISC), (SCENE, 0 * INFRARED + 100), (0 * SCENE, INFRARED)],
    ids=["a cut-out", "a veil", "a pencil drawing"],
)
def test_true_transparency_still_lies_over_white(colours, alpha):
    share = alpha.astype(np.uint8)[..., None] / 255
    content = imagecodecs.png_encode(np.dstack([colours, alpha]).astype(np.uint8))
    assert np.abs(shown(content) - (share * colours + (1 - share) * 255)).max() <= 1


@pytest.mark.parametrize(("dtype", "black"), [("u1", 255), ("<u2", 65535), (">u2", 4095), ("f4", 1)])
def test_a_tiff_whose_zero_is_white(dtype, black):
    values = ((255 - SCENE[..., 0]) * (black / 255)).astype(dtype)
    assert np.abs(shown(tiff(values, photometric="miniswhite")) - SCENE[..., :1]).max() <= 1


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P"])
@pytest.mark.parametrize("name", ["Display P3", "sRGB EOTF"])
def test_a_profile_goes_by_its_colours_and_not_its_name(name, mode):
    image = Image.new("RGB", (4, 4), P3_RED).convert(mode, palette=Image.Palette.ADAPTIVE)
    assert np.abs(shown(saved(image, icc_profile=display_p3(name))) - (200, 60, 40)).max() <= 2


CHANGED = {
    "a_png": saved(picture(2), icc_profile=display_p3("sRGB EOTF")),
    "b_png": imagecodecs.png_encode(np.dstack([SCENE, INFRARED])),
    "c_tif": tiff(SCENE[..., 0] * np.uint16(257), photometric="miniswhite"),
}


def test_a_released_model_sees_what_it_was_trained_on():
    share = INFRARED[..., None] / 255
    seen = picture(2), share * SCENE + (1 - share) * 255, SCENE[..., :1]
    for content, expected in zip(CHANGED.values(), seen, strict=True):
        for levels in (None, A_RELEASES):
            assert np.abs(shown(content, levels) - expected).max() <= 1


@pytest.mark.usefixtures("cold_cache")
def test_only_the_rows_that_a_release_decoded_otherwise_are_passed_over():
    catalog, rows = catalog_of(write(**CHANGED, d_png=saved(picture(3), icc_profile=SRGB))), np.arange(4)
    old, new = (cached_pixels(catalog, rows, PlainView(24, levels=it))(rows) for it in (A_RELEASES, TODAYS))
    is_ordinary = (catalog.table["path"] == "mug/d.png").tolist()
    assert (old == new).all((1, 2, 3)).tolist() == is_ordinary
    keys = row_keys(catalog, rows, TODAYS)
    assert (keys == catalog.digests).tolist() == is_ordinary
    assert [PlainView(24, levels=TODAYS).with_key(catalog.fetch(row))[1] for row in rows] == keys.tolist()


@pytest.mark.parametrize("usecontainer", [False, True])
def test_jpeg_xl_is_named_under_any_suffix(usecontainer):
    with pytest.raises(UnreadableImageError, match="JPEG XL"):
        decode(imagecodecs.jpegxl_encode(SCENE, usecontainer=usecontainer))


@pytest.mark.parametrize("is_tinted", [False, True])
def test_a_run_says_when_shrinking_may_have_erased_the_evidence(is_tinted):
    """Without the tint, only one pixel tells the classes apart."""
    for label, number in product(range(2), range(20)):
        image = picture([label, number], label if is_tinted else 0, size=(96, 96))
        image.putpixel((40, 40), (255 * label,) * 3)
        save(image, Path("data", CLASSES[label], f"{number}.png"))
    warnings = cli_json("train", "data", *flags())["warnings"]
    assert any("96 px were shrunk to 16" in each for each in warnings) != is_tinted


def test_pictures_that_nudg_does_not_read_get_a_warning_unless_they_have_a_twin():
    lost = {"a_jxl": imagecodecs.jpegxl_encode(SCENE), "b_NEF": tiff(SCENE)}
    assert "JPEG XL" in refusal("inspect", write(**lost))
    write(c_png=saved(picture(1)), d_png=saved(picture(2)), c_mov=b"a live photo")
    assert warnings_of(catalog_of("data")) == {("jpeg-xl", "cup/a.jxl"), ("camera-raw", "mug/b.NEF")}


def test_an_image_without_a_suffix_is_told_by_its_content():
    kinds = {"IMG0001": "JPEG", "1_2_840_7": "PNG", "c": "TIFF", "d": "WEBP", "e": "BMP", "f": "GIF"}
    images = {name: saved(picture(seed), kinds[name]) for seed, name in enumerate(kinds)}
    write(**images, README=b"BMW parts", g_bak=saved(picture(9)))
    assert sorted(Path(path).name for path in catalog_of("data").table["path"]) == sorted(
        name.replace("_", ".") for name in kinds
    )
    assert len(find_images("data")) == len(kinds)
    Path("list.csv").write_text("id,label\nIMG0001,x\n1.2.840.7,y\nc,x\nd,y\n")
    assert catalog_of("list.csv").counts("domain", "label") == {"all": {"x": 2, "y": 2}}
