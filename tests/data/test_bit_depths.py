import io
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from samples import CLASSES, assemble, catalog_of, cli, cli_json, flags, picture, refusal

import nudg
from nudg.data.images.decoding import UnreadableImageError, decode
from nudg.data.images.views import PlainView, cached_pixels, render, row_keys

OF_8_BIT_PHOTOS = {"peak": [0.25, 1]}


def tiff(values, **options):
    tifffile.imwrite(content := io.BytesIO(), values, **{"photometric": "rgb"} | options)
    return content.getvalue()


def ppm(values):
    return b"P6\n# camera\n%d %d\n65535\n" % values.shape[1::-1] + values.astype(">u2").tobytes()


def with_alpha(values, alpha):
    return np.dstack([values, np.full(values.shape[:2], alpha, np.uint16)])


png = imagecodecs.png_encode
FORMATS = {
    "png": png,
    "png without its end": lambda values: png(values)[:-12],
    "png, opaque at 65535": lambda values: png(with_alpha(values, 65535)),
    "tiff": tiff,
    "tiff, big-endian lzw": lambda values: tiff(values, compression="lzw", byteorder=">"),
    "tiff, planar": lambda values: tiff(np.moveaxis(values, -1, 0), planarconfig="separate"),
    "tiff, turned": lambda values: tiff(np.rot90(values), extratags=[(274, 3, 1, 6)]),
    "tiff, a spare channel": lambda values: tiff(with_alpha(values, 0), extrasamples=["unspecified"]),
    "ppm": ppm,
    "ppm, as text": lambda values: b"P3 30 20 65535\n" + " ".join(map(str, values.ravel())).encode(),
    "jpeg 2000": lambda values: imagecodecs.jpeg2k_encode(values, reversible=True),
}
SCENE = np.asarray(picture(0, size=(30, 20)))


def deepened(pixels, bits):
    """With noise in the low bits, as a sensor gives."""
    noise = np.random.default_rng(0).uniform(-0.4, 0.4, np.shape(pixels))
    return ((pixels + noise).clip(0, 255) * (2**bits - 1) / 255).round().astype(np.uint16)


def shown(source, levels=OF_8_BIT_PHOTOS):
    return np.asarray(decode(source, levels=levels)[0]).astype(int)


def write(domain, bits, gains=(1, 1), count=6):
    """Two classes, each with its own gain. It gives the pictures by path. `bits` may vary by image."""
    pictures = {}
    for label, gain in enumerate(gains):
        for index, own in enumerate(np.resize(bits, count).tolist()):
            pixels = (gain * np.asarray(picture([*domain.encode(), label, index], label))).astype(np.uint8)
            (path := Path("data", name := f"{domain}/{CLASSES[label]}/{index}.png")).parent.mkdir(
                parents=True, exist_ok=True
            )
            path.write_bytes(png(pixels if own == 8 else deepened(pixels, own)))
            pictures[name] = pixels
    return pictures


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize("kind", FORMATS)
def test_colour_of_any_depth_gives_the_picture(kind, bits):
    content = FORMATS[kind](deepened(SCENE, bits))
    assert np.abs(shown(content) - SCENE).max() <= 1
    assert decode(content)[1] == (30, 20)


@pytest.mark.parametrize(
    "encode",
    [
        png,
        lambda grey: png(with_alpha(grey, 4095)),
        lambda grey: tiff(with_alpha(grey, 65535), photometric="minisblack", extrasamples=["unassalpha"]),
    ],
)
def test_12_bit_grey_gives_the_picture(encode):
    assert np.abs(shown(encode(deepened(SCENE[..., 0], 12))) - SCENE[..., :1]).max() <= 1


@pytest.mark.parametrize("opaque", [4095, 65535])
def test_transparency_lies_over_white(opaque):
    values = with_alpha(deepened(SCENE, 12), opaque)
    values[:5, :, 3] = opaque // 2
    assert np.abs(shown(png(values)) - np.vstack([(SCENE[:5] + 255.0) / 2, SCENE[5:]])).max() <= 2


def test_a_dark_picture_that_was_widened_from_8_bits_stays_dark():
    assert np.array_equal(shown(png(257 * (SCENE // 20).astype(np.uint16))), SCENE // 20)


def test_a_pillow_image_is_read_from_its_file_unless_it_was_changed():
    Path("deep.png").write_bytes(png(deepened(SCENE, 12)))
    image = Image.open("deep.png")
    assert np.abs(shown(image) - SCENE).max() <= 1
    image.paste("red", (0, 0, 30, 20))
    assert (shown(image) == (255, 0, 0)).all()


@pytest.mark.parametrize("encode", [png, tiff, ppm])
def test_a_cut_file_is_never_filled_in(encode):
    with pytest.raises(UnreadableImageError, match="damaged"):
        decode(encode(deepened(SCENE, 12))[:-400])


@pytest.mark.parametrize("levels", [None, {}, {"16-bit": [0, 4095]}])
@pytest.mark.parametrize("encode", [png, tiff])
@pytest.mark.parametrize("bits", [12, 16])
def test_released_models_still_see_the_top_bytes(levels, encode, bits):
    content = encode(deepened(SCENE, bits))
    assert np.array_equal(shown(content, levels), Image.open(io.BytesIO(content)))


@pytest.mark.parametrize(
    ("lab", "shop", "target"),
    [(12, 12, 16), (8, 12, 10), (12, 16, 14), (10, 12, 8), (16, 16, 12), (8, 8, 14), ([12, 16], 8, 12)],
)
def test_a_run_sees_every_cameras_pictures(lab, shop, target):
    pictures = write("lab", lab) | write("shop", shop) | write("yard", target)
    catalog, levels = catalog_of("data"), assemble("data", targets=["yard"]).inputs.levels
    seen = np.stack(list(render(catalog, np.arange(36), PlainView(24, levels=levels))))
    assert np.abs(seen.astype(int) - [pictures[path] for path in catalog.table["path"]]).max() <= 1
    assert not [problem for problem in catalog.problems if problem.kind == "blank"]


@pytest.mark.parametrize("source", [8, 12])
def test_a_dark_class_stays_dark(source):
    pictures = write("lab", source, (1, 0.2)) | write("yard", 12, (1, 0.2))
    catalog, levels = catalog_of("data"), assemble("data", targets=["yard"]).inputs.levels
    seen = np.stack(list(render(catalog, np.arange(24), PlainView(24, levels=levels))))
    assert np.abs(seen.astype(int) - [pictures[path] for path in catalog.table["path"]]).max() <= 1


def test_where_darkness_is_the_label_an_unknown_white_is_refused():
    write("lab", 8, (1, 0.2))
    cli("train", "data", *flags(steps=3), "--out", "run")
    write("yard", 12, (1, 0.2))
    assert all("how many of its bits" in each.error for each in nudg.load("run").predict("data/yard"))
    assert "how many of its bits" in refusal("evaluate", "run", "data/yard")
    write("shop", 16, (1, 0.2))
    assert "'yard' end at 4095" in refusal("train", "data", *flags(), "--out", "other")


def test_a_model_of_8_bit_photos_answers_alike_for_12_bit_colour(photos):
    cli("train", photos, *flags(), "--out", "run")
    Path("deep").mkdir()
    for number, file in enumerate(sorted(photos.glob("lab/*/*.png"))):
        Path(f"deep/{number:02}.png").write_bytes(png(16 * np.asarray(Image.open(file), np.uint16)))
    plain, deep = (cli_json("predict", "run", each)["predictions"] for each in (photos / "lab", "deep"))
    assert [each["label"] for each in deep] == [each["label"] for each in plain]
    assert {each["label"] for each in deep} == set(CLASSES)


def test_what_a_release_cached_is_not_taken_for_the_picture(cold_cache):
    pictures = write("lab", 8) | write("shop", 12)
    catalog, rows = catalog_of("data"), np.arange(24)
    released = assemble("data", safeguards=False).inputs.levels
    assert cached_pixels(catalog, rows, PlainView(24, levels=released))(rows)[12:].max() < 16
    seen = cached_pixels(catalog, rows, PlainView(24, levels=catalog.levels(rows)))(rows)
    assert np.abs(seen.astype(int) - list(pictures.values())).max() <= 1
    assert np.array_equal(row_keys(catalog, rows, catalog.levels(rows))[:12], catalog.digests[:12])
