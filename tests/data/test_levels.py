import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw
from samples import TINY, assemble, catalog_of, draw_photos, picture, save

from nudg.base.device import choose_compute
from nudg.data.cache.location import store_folder
from nudg.data.images.decoding import decode
from nudg.data.images.views import CropView, PlainView, cached_pixels
from nudg.inputs.feature_inputs import cached_features
from nudg.report.sheet import write_contact_sheet

pytestmark = pytest.mark.usefixtures("cold_cache")


def scene(seed):
    """Values that run from 0 to 1."""
    values = np.asarray(picture(seed, size=(32, 32)).convert("L"), float)
    return (values - values.min()) / np.ptp(values)


def write(arrays, dtype=np.float32, domain="lab"):
    for index, values in enumerate(arrays):
        save(Image.fromarray(values.astype(dtype)), Path("data", domain, "ab"[index % 2], f"{index}.tif"))


def scenes(low, high, count=6, first=0):
    return [low + (high - low) * scene(seed) for seed in range(first, first + count)]


def levels_of(catalog, domain="lab"):
    return catalog.levels(np.flatnonzero(catalog.table["domain"] == domain))


def named(problems, kind):
    return [problem.path for problem in problems if problem.kind == kind]


@pytest.mark.parametrize(
    ("dtype", "low", "high", "expected"),
    [
        (np.float32, 0, 1.02, {"float": [0, 1]}),
        (np.float32, -0.03, 0.7, {"float": [0, 1]}),
        (np.float32, -1, 1, {"float": [-1, 1]}),
        (np.float32, -30, -5, {"float": [-64, 0]}),
        (np.float32, 0, 0.003, {"float": [0, 1 / 256]}),
        (np.float32, 0, 258, {"float": [0, 255]}),
        (np.uint16, 100, 4000, {"16-bit": [0, 4095]}),
        (np.uint16, 0, 40_000, {"16-bit": [0, 65535]}),
        (np.int32, -1024, 3071, {"32-bit": [-1023, 4095]}),
        (np.int32, 0, 1_000_000, {"32-bit": [0, 2**20 - 1]}),
        (np.uint8, 0, 255, {}),
    ],
)
def test_levels_fit_the_data(dtype, low, high, expected):
    write(scenes(low, high), dtype)
    catalog = catalog_of("data")
    levels = json.loads(json.dumps(catalog.levels(np.arange(6))))
    assert levels == expected | {"peak": [0.25, 1]}
    assert not named(catalog.problems, "blank") + named(catalog.problems, "conflict")
    black, white = next(iter(expected.values()), (0, 255))
    shown = np.asarray(decode(Path("data/lab/a/0.tif"), levels=levels)[0])[..., 0]
    assert np.abs(shown - np.interp(scenes(low, high)[0], [black, white], [0, 255])).max() <= 1


def test_a_narrow_range_far_from_zero_is_spread_out():
    write(scenes(29_000, 30_000), np.uint16)
    assert catalog_of("data").levels(np.arange(6))["16-bit"] == pytest.approx([28_500, 30_500], abs=50)


def test_hot_pixels_gaps_odd_files_and_targets_have_no_say():
    arrays = scenes(0, 1)
    for values in arrays:
        values[0, :4] = 60_000, -9999, np.nan, np.inf
    write([*arrays, 255 * scene(10), scene(11) - 500, np.full((32, 32), np.nan)])
    write(scenes(0, 4000, count=30, first=20), domain="yard")
    assert levels_of(catalog_of("data"))["float"] == [0, 1]


def test_each_depth_has_its_own_levels_and_a_dark_image_stays_dark():
    write([scene(0) * 4095, scene(1) * 4095, scene(2) * 4095, scene(3) * 819], np.uint16)
    write(scenes(0, 1), domain="shop")
    levels = catalog_of("data").levels(np.arange(10))
    assert (levels["16-bit"], levels["float"]) == ([0, 4095], [0, 1])
    assert np.max(decode(Path("data/lab/b/3.tif"), levels=levels)[0]) == 51


@pytest.mark.parametrize(
    ("dtype", "top", "white"),
    [
        (np.float32, 1, 1),
        (np.float32, 1.02, 255),
        (np.float32, 256, 65535),
        (np.int32, 200, 255),
        (np.uint16, 200, 65535),
    ],
)
def test_without_levels_an_image_decodes_as_for_a_model_of_format_1(dtype, top, white):
    write([values := (top * scene(0)).astype(dtype)], dtype)
    expected = (values.astype(np.float32) * (255 / white)).round()
    assert np.array_equal(np.asarray(decode(Path("data/lab/a/0.tif"))[0])[..., 0], expected)


def test_a_depth_that_no_source_has_is_scaled_alone_with_a_note():
    write(scenes(0, 255), np.uint8)
    write(scenes(0, 1.02, first=10), domain="yard")
    catalog = catalog_of("data")
    assert np.max(decode(Path("data/yard/a/0.tif"), levels=levels_of(catalog))[0]) == 255
    assert [problem.kind for problem in catalog.problems_under({}, np.arange(12))] == ["unknown-depth"]


@pytest.mark.parametrize("view", [PlainView, CropView])
def test_levels_enter_the_keys_of_deep_images_alone(view):
    write(scenes(0, 1, count=2))
    write(scenes(0, 255, count=2), np.uint8, "shop")
    catalog, rows = catalog_of("data"), np.arange(4)
    for levels, top in [(None, 255), ({"float": [0, 4]}, 64), ({"float": [0, 16]}, 16)]:
        pixels = cached_pixels(catalog, rows, view(32, levels=levels))(rows)
        assert pixels.max((1, 2, 3)).tolist() == [top, top, 255, 255]
    assert (store_folder(view(32).name) / "rows").stat().st_size == (3 * 2 + 2) * pixels[0].nbytes


def test_features_of_12_bit_images_are_those_of_their_8_bit_copies(photos):
    write([values.round() for values in scenes(0, 255)], np.uint8)
    write([values.round() * 4095 / 255 for values in scenes(0, 255)], np.uint16, "shop")
    catalog, rows = catalog_of("data"), np.arange(12)
    settings = assemble(photos, tune="adapter").settings
    compute = choose_compute(TINY["device"], TINY["precision"])
    dark = cached_features(catalog, rows, settings, compute, None)(rows)
    fitted = cached_features(catalog, rows, settings, compute, catalog.levels(rows))(rows)
    assert np.abs(fitted[6:] - fitted[:6]).max() < 0.01 * np.abs(dark[6:] - dark[:6]).max()
    assert len(named(catalog.problems, "leak")) == 6


def test_the_contact_sheet_shows_deep_images():
    write(scenes(0, 4095), np.uint16)
    write_contact_sheet(catalog_of("data"), 32, Path("sheet.png"), augmented=True)
    plain, augmented = (np.asarray(Image.open("sheet.png"))[top : top + 112, 140:252] for top in (24, 140))
    assert plain.max() > 240
    assert augmented.max() > 100


def test_blank_images_are_named_and_a_thin_line_is_not_blank():
    root = draw_photos(Path("data"), domains=["shop"], classes="ab", count=2)
    write([*scenes(0, 255, count=10), scene(20), 60_000 * scene(21)])
    save(Image.fromarray((15 * scene(22)).astype(np.uint8)), root / "shop/a/dark.png")
    ImageDraw.Draw(sketch := Image.new("L", (600, 600), 255)).line((0, 0, 90, 90), 0)
    save(sketch, root / "shop/a/sketch.png")
    assert named(catalog_of(root).problems, "blank") == ["lab/a/10.tif", "lab/b/11.tif", "shop/a/dark.png"]


def test_a_target_that_the_sources_levels_wash_out_is_named():
    write(scenes(0, 1))
    write(scenes(0, 255, first=10), domain="yard")
    catalog = catalog_of("data")
    found = named(catalog.problems_under(levels_of(catalog), np.arange(12)), "blank")
    assert found == catalog.table["path"][6:].tolist()


@pytest.mark.parametrize("name", ["PACS", "solar-cells/cells.csv"])
def test_no_real_image_is_called_blank(real_data, name):
    assert not named(catalog_of(real_data(name)).problems, "blank")


def test_further_frames_are_pointed_out_but_not_a_phones():
    root = draw_photos(Path("data"), domains=["lab"], count=1)
    for seed, (name, kind) in enumerate([("a.gif", "GIF"), ("b.tif", "TIFF"), ("c.jpg", "MPO")]):
        save(picture(seed), root / "lab/cup" / name, format=kind, save_all=True, append_images=[picture(9)])
        save(picture(seed + 3), root / "lab/mug" / name)
    for _ in ("cold", "from the cache"):
        assert sorted(named(catalog_of(root).problems, "frames")) == ["lab/cup/a.gif", "lab/cup/b.tif"]
