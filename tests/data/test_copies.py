from itertools import product
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from samples import catalog_of, cli_json, picture, save

from nudg.data.checks.duplicates import cluster_copies


def clusters(images):
    thumbnails = [image.convert("RGB").resize((12, 12), Image.Resampling.BOX) for image in images]
    return cluster_copies(np.arange(len(images), dtype=np.uint64), np.stack(thumbnails)).tolist()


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
    assert clusters([colour] * 5 + [grey] * 5) == [0] * 5 + [1] * 5


@pytest.mark.parametrize(("name", "copies"), [("PACS", 7), ("solar-cells/cells.csv", 35)])
def test_real_sketches_and_photos_gain_no_false_copy(real_data, name, copies):
    assert catalog_of(real_data(name)).as_released().table["cluster"].duplicated().sum() == copies
