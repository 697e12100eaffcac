from itertools import product
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageOps
from samples import catalog_of, cli_json, picture, save

from nudg.data.checks import duplicates
from nudg.data.checks.duplicates import cluster_copies, cluster_plain_copies
from nudg.data.checks.similar_rows import cluster_vectors


def clusters(images, *labels, find=cluster_copies):
    thumbnails = [image.convert("RGB").resize((12, 12), Image.Resampling.BOX) for image in images]
    digests = np.arange(len(images), dtype=np.uint64)
    return pd.factorize(find(digests, np.stack(thumbnails), *labels))[0].tolist()


def photo(seed, side=48):
    coarse = np.random.default_rng(seed).integers(30, 200, (6, 6, 3), np.uint8)
    return Image.fromarray(coarse).resize((side, side), Image.Resampling.BICUBIC)


def noisy(image, seed):
    noise = np.random.default_rng(seed).normal(0, 5, (image.height, image.width, 3))
    return Image.fromarray((np.asarray(image) + noise).clip(0, 255).astype(np.uint8))


def test_a_folder_of_grey_copies_is_a_leak():
    for (tint, label), number in product(enumerate(["cup", "mug", "pot"]), range(4)):
        image = picture([tint, number], tint, size=(48, 48))
        save(image, Path(f"data/color/{label}/{number}.jpg"))
        save(image.convert("L"), Path(f"data/grayscale/{label}/{number}.jpg"))
    problems = cli_json("inspect", "data")["problems"]
    assert [problem["kind"] for problem in problems] == ["leak"] * 12
    assert all(problem["path"].replace("grayscale", "color") in problem["message"] for problem in problems)


@pytest.mark.parametrize("weights", [(0.299, 0.587, 0.114), (0.2126, 0.7152, 0.0722), (1 / 3,) * 3])
def test_the_usual_ways_to_grey(weights):
    """As in a photo, the channels vary mostly together."""
    photos = [
        Image.blend(picture(seed), picture(seed + 99).convert("L").convert("RGB"), 0.85) for seed in range(40)
    ]
    greys = [photo.convert("L", (*weights, 0)) for photo in photos[:20]]
    unrelated = [picture(seed).convert("L") for seed in range(200, 220)]
    assert clusters(photos + greys + unrelated) == [*range(40), *range(20), *range(40, 60)]


def test_images_that_differ_only_in_hue_are_no_copies():
    shape, other = picture(1).convert("L"), picture(2).convert("L")
    tints = [Image.new("L", shape.size, level) for level in (90, 160)]
    assert clusters([*(Image.merge("YCbCr", [shape, tint, tint]) for tint in tints), other]) == [0, 1, 2]


def test_too_many_grey_copies_undo_no_cluster():
    colour, grey = picture(1), picture(1).convert("L")
    assert clusters([colour] * 3 + [grey] * 2) == [0] * 5
    assert clusters([colour] * 5 + [grey] * 5, find=cluster_plain_copies) == [0] * 5 + [1] * 5


ALTERATIONS = {
    "mirrored": ImageOps.mirror,
    "upside down": ImageOps.flip,
    "turned": lambda image: image.rotate(90),
    "darker": lambda image: ImageEnhance.Brightness(image).enhance(0.8),
    "paler": lambda image: image.point(lambda level: level + 25),
    "cropped": lambda image: image.crop((2, 2, 46, 46)),
    "cropped at a corner, and mirrored": lambda image: ImageOps.mirror(image.crop((0, 0, 46, 46))),
}


@pytest.mark.parametrize("alteration", ALTERATIONS)
def test_altered_copies_are_found(alteration):
    photos = [photo(seed) for seed in range(40)]
    copies = map(ALTERATIONS[alteration], photos[:20])
    assert clusters([*photos, *copies]) == [*range(40), *range(20)]


def test_copies_are_found_among_more_images_than_are_all_compared():
    thumbnails = np.random.default_rng(0).integers(0, 256, (2500, 12, 12, 3), np.uint8)
    found = cluster_copies(
        np.arange(2600, dtype=np.uint64), np.concatenate([thumbnails, thumbnails[:100, ::-1]])
    )
    assert (len(set(found)), found[2500:].tolist()) == (2500, found[:100].tolist())


@pytest.mark.usefixtures("cold_cache")
def test_copies_are_looked_for_again_only_when_the_data_changes(monkeypatch):
    monkeypatch.setattr(duplicates, "_WORTH_KEEPING", 1)
    monkeypatch.setattr(duplicates, "cluster_copies", search := mock.Mock(wraps=cluster_copies))
    images = [photo(0), ImageOps.mirror(photo(0)), photo(1)]
    found = [clusters(images, [*it], [0] * 3, find=duplicates.cached_copies) for it in ("aab", "aab", "abb")]
    assert (found, search.call_count) == ([[0, 0, 1], [0, 0, 1], [0, 1, 2]], 2)


def test_a_mirror_image_with_another_label_is_no_copy_and_no_conflict():
    for seed in range(4):
        save(photo(seed), Path(f"data/left/{seed}.png"))
        save(ImageOps.mirror(photo(seed)), Path(f"data/right/{seed}.png"))
    catalog = catalog_of("data")
    assert (catalog.table["cluster"].nunique(), catalog.problems) == (8, [])


@pytest.mark.parametrize("pan", [0, 1])
def test_a_burst_of_frames_is_one_image(pan):
    frames = [
        noisy(photo(seed, 64).crop((pan * frame, 0, 48 + pan * frame, 48)), [seed, frame])
        for seed, frame in product(range(8), range(14))
    ]
    bursts = np.repeat(range(8), 14)
    assert clusters(frames) == clusters(frames, bursts % 2) == bursts.tolist()


def marked(scene, place, size):
    x, y = 6 * (place % 8), 6 * (place // 8)
    ImageDraw.Draw(scene := scene.copy()).rectangle((x, y, x + size, y + size), "black")
    return noisy(scene, place)


@pytest.mark.parametrize("size", [1, 3, 5])
def test_a_fixed_cameras_scene_is_no_burst(size):
    images = [*(marked(photo(0), place, size) for place in range(64)), photo(1), photo(2)]
    assert np.bincount(clusters(images)).max() <= 8


def test_nor_is_a_class_that_always_looks_the_same():
    good = [noisy(photo(camera), [camera, frame]) for camera, frame in product(range(2), range(20))]
    others = [photo(seed) for seed in range(2, 10)]
    labels, cameras = ["good"] * 40 + ["bad"] * 8, [0] * 20 + [1] * 20 + [0, 1] * 4
    assert clusters(good + others, labels, cameras) == list(range(48))


def test_plain_shapes_and_even_slopes_are_no_copies_of_each_other():
    images = []
    for step in range(10):
        images.append(disc := Image.new("RGB", (48, 48), (20, 20, 20)))
        ImageDraw.Draw(disc).circle((15 + 2 * step, 20), 6 + step, "white")
        slope = np.add.outer(np.linspace(40, 140, 48), np.linspace(0, 100, 48) * (step - 4) / 5) + 80 * (
            step < 4
        )
        images.append(noisy(Image.fromarray(slope.clip(0, 255).astype(np.uint8)).convert("RGB"), step))
    assert clusters(images) == clusters(images, find=cluster_plain_copies)


def test_a_released_run_keeps_its_clusters():
    for label, seed in product("ab", range(3)):
        save(image := photo([ord(label), seed]), Path(f"data/{label}/{seed}.png"))
        save(image.resize((40, 40)), Path(f"data/{label}/{seed}_small.png"))
        save(ImageOps.mirror(image), Path(f"data/{label}/{seed}_mirrored.png"))
    catalog = catalog_of("data")
    released = catalog.without_safeguards
    assert (catalog.table["cluster"].nunique(), released.table["cluster"].nunique()) == (6, 12)
    assert released.fingerprint == catalog.fingerprint


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize(("copies", "noise"), [(2, 1e-4), (3, 0.2), (30, 0.05)])
@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_rows_with_a_little_noise_are_copies(copies, noise, scale):
    originals = np.tile(np.arange(100), copies)
    rows = scale * (normal(100, 96)[originals] + noise * normal(len(originals), 96, seed=1))
    for labels in (None, originals % 2):
        assert pd.factorize(cluster_vectors(rows, labels))[0].tolist() == originals.tolist()


def test_rounded_rows_in_a_file_are_copies_except_to_a_released_run():
    rows = normal(40, 16) + 5
    np.savez("x.npz", features=np.vstack([rows, rows.astype(np.float16)]), labels=np.arange(80) % 2)
    catalog = catalog_of("x.npz")
    assert pd.factorize(catalog.table["cluster"])[0].tolist() == [*range(40)] * 2
    assert catalog.without_safeguards.table["cluster"].nunique() == 80


@pytest.mark.parametrize(
    "rows",
    [
        normal(900, 1),
        normal(900, 2),
        normal(900, 2) @ normal(2, 50),
        normal(3, 32)[np.arange(900) % 3] + 0.01 * normal(900, 32),
        normal(900, 32) + 1e4 * (np.arange(900) == 0)[:, None],
    ],
    ids=["a line", "a plane", "a plane in a wide space", "tight classes", "one far row"],
)
def test_rows_that_are_merely_near_are_no_copies(rows):
    for labels in (None, np.arange(900) % 3):
        assert len(set(cluster_vectors(rows, labels))) == 900


@pytest.mark.parametrize(("count", "expected"), [(0, []), (1, [0]), (5, [0] * 5)])
def test_no_rows_or_all_the_same(count, expected):
    assert cluster_vectors(np.ones((count, 3))).tolist() == expected


@pytest.mark.parametrize(
    ("name", "released", "most"),
    [("PACS", 7, 50), ("solar-cells/cells.csv", 35, 150), ("gas-sensors.npz", 0, 200)],
)
def test_real_data_gains_few_copies(real_data, name, released, most):
    catalog = catalog_of(real_data(name))
    assert catalog.without_safeguards.table["cluster"].duplicated().sum() == released
    assert catalog.table["cluster"].duplicated().sum() <= most
