import dataclasses

import numpy as np
import pytest
import torch
from PIL import Image
from samples import picture
from scipy import stats
from torchvision.transforms import RandomResizedCrop
from torchvision.transforms import functional as plain

from nudg.base.device import Compute
from nudg.data.images.augment import augment
from nudg.data.images.draws import draw
from nudg.data.images.views import CropView

CPU = Compute(torch.device("cpu"))
CHANGES = [plain.adjust_brightness, plain.adjust_contrast, plain.adjust_saturation, plain.adjust_hue]


def one_at_a_time(image, draws, row, size):
    left, top, width, height = draws.boxes[row].tolist()
    image = plain.resized_crop(image, top, left, height, width, [size, size], antialias=True)
    image = plain.hflip(image) if draws.flips[row] else image
    for change in draws.order[row]:
        image = CHANGES[change](image, float(draws.amounts[row, change]))
    return plain.rgb_to_grayscale(image, 3) if draws.greys[row] else image


def in_a_batch(images, size, seed=0):
    sizes = np.array([image.size for image in images])
    view, draws = CropView.serving(size, sizes), draw(sizes, np.random.default_rng(seed))
    return augment(
        torch.from_numpy(np.stack([view(image) for image in images])), sizes, draws, size, CPU
    ), draws


def test_equals_torchvision_for_the_same_draws():
    random = np.random.default_rng(0)
    shapes = [(40, 40), (44, 30), (12, 17), (15, 45)] * 10
    images = [Image.fromarray(random.integers(0, 256, (*shape, 3), np.uint8)) for shape in shapes]
    batch, draws = in_a_batch(images, 32)
    assert draws.greys.any()
    assert batch.is_contiguous(memory_format=torch.channels_last)
    for row, image in enumerate(images):
        torch.testing.assert_close(
            batch[row], one_at_a_time(plain.to_tensor(image), draws, row, 32), rtol=0, atol=1e-3
        )


@pytest.mark.parametrize("size", [(400, 300), (900, 200), (150, 290)])
def test_the_cache_keeps_what_a_crop_of_the_original_would_show(size):
    detail = np.random.default_rng(0).integers(0, 256, (size[1] // 8, size[0] // 8, 3), np.uint8)
    images = [
        Image.blend(picture(seed, size=size), Image.fromarray(detail).resize(size), 0.5) for seed in range(8)
    ]
    batch, draws = in_a_batch(images, 32)
    expected = torch.stack(
        [one_at_a_time(plain.to_tensor(image), draws, row, 32) for row, image in enumerate(images)]
    )
    assert (batch - expected).abs().mean() < 3 / 255
    assert 0.9 < batch.diff().abs().mean() / expected.diff().abs().mean() < 1.1  # As sharp.


@pytest.mark.parametrize("size", [(227, 227), (640, 360), (100, 400)])
def test_crop_boxes_follow_torchvisions_distribution(size):
    torch.manual_seed(0)
    image = Image.new("L", size)
    theirs = np.array([RandomResizedCrop.get_params(image, (0.7, 1.0), (3 / 4, 4 / 3)) for _ in range(2000)])
    ours = draw(np.tile(size, (2000, 1)), np.random.default_rng(0)).boxes
    assert stats.ks_2samp(ours, theirs[:, [1, 0, 3, 2]], method="asymp").pvalue.min() > 0.001


def test_the_other_draws_are_made_for_each_image():
    draws = dataclasses.asdict(draw(np.full((20_000, 2), 50), np.random.default_rng(0)))
    assert draws["flips"].mean() == pytest.approx(0.5, abs=0.015)
    assert draws["greys"].mean() == pytest.approx(0.1, abs=0.01)
    for amounts, low in zip(draws["amounts"].T, (0.7, 0.7, 0.7, -0.3), strict=True):
        assert stats.kstest(amounts, stats.uniform(low, 0.6).cdf).pvalue > 0.001
    _, counts = np.unique(draws["order"], axis=0, return_counts=True)
    assert len(counts) == 24
    assert stats.chisquare(counts).pvalue > 0.001
