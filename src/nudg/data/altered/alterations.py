"""The alterations that a frozen backbone's views are made with, and how often each is made.

Pixel noise and rotation are not among them: on a textured surface, noise and a filled-in corner look like
defects. Quarter turns and a more distant camera gained nothing.
"""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from PIL import ImageEnhance, ImageFilter, ImageOps
from PIL.Image import Image, Resampling, fromarray, merge

Alteration = Callable[[Image, Generator], Image]


def _factor(random: Generator, most: float) -> float:
    """Between 1 / `most` and `most`, and as likely to halve as to double."""
    return float(most ** random.uniform(-1, 1))


def _mottle(image: Image, random: Generator) -> Image:
    """Dark flecks of three sizes, like dirt, debris or another material's grain."""
    across = (2 ** (random.uniform(3, 5.5) + 0.8 * np.arange(3))).astype(int)
    grids = (fromarray(random.standard_normal((side, side), np.float32)) for side in across)
    field = np.sum([np.asarray(grid.resize(image.size, Resampling.BICUBIC)) for grid in grids], 0)
    depth = random.uniform(0.03, 0.25) * np.maximum(field / (field.std() + 1e-6), 0) ** 1.5
    return fromarray((np.asarray(image) * np.exp(-depth)[..., None]).round().astype(np.uint8))


def _crop(image: Image, random: Generator) -> Image:
    area, aspect = random.uniform(0.45, 0.95), _factor(random, 4 / 3)
    size = np.minimum(1, np.sqrt([area * aspect, area / aspect])) * image.size
    left, top = random.random(2) * (image.size - size)
    right, bottom = np.minimum(size + np.array([left, top]), image.size)
    return image.resize(image.size, Resampling.BILINEAR, (left, top, right, bottom))


def _light(image: Image, random: Generator) -> Image:
    exposed = ImageEnhance.Brightness(image).enhance(random.uniform(0.5, 1.5))
    return ImageEnhance.Contrast(exposed).enhance(_factor(random, 2))


def _colour(image: Image, random: Generator) -> Image:
    """Another hue and saturation. Then a power of each channel, which is what more or less stain does."""
    if np.ptp(np.asarray(image), axis=2).mean() < 2:  # A monochrome camera never tints.
        return image
    hue, *rest = ImageEnhance.Color(image).enhance(_factor(random, 1.8)).convert("HSV").split()
    levels = np.arange(256)
    turned = hue.point(((levels + random.integers(-25, 26)) % 256).tolist())
    curves = np.concatenate([255 * (levels / 255) ** _factor(random, 1.2) for _ in "RGB"])
    return merge("HSV", [turned, *rest]).convert("RGB").point(curves.round().astype(int).tolist())


def _blur(image: Image, random: Generator) -> Image:
    return image.filter(ImageFilter.GaussianBlur(image.width * random.uniform(0.003, 0.012)))


def _sharpen(image: Image, random: Generator) -> Image:
    return image.filter(ImageFilter.UnsharpMask(image.width / 150, int(random.integers(100, 300)), 0))


# In the order in which they are made, with the share of the views that get each. No share is near 1, since
# the views without an alteration are what shows whether it changes the label.
ALTERATIONS: dict[str, tuple[float, Alteration]] = {
    "mottle": (0.25, _mottle),
    "crop": (0.7, _crop),
    "flip": (0.25, lambda image, _: ImageOps.mirror(image)),
    "invert": (0.15, lambda image, _: ImageOps.invert(image)),
    "light": (0.7, _light),
    "colour": (0.65, _colour),
    "grey": (0.15, lambda image, _: image.convert("L").convert("RGB")),
    "blur": (0.3, _blur),
    "sharpen": (0.2, _sharpen),
    "equalise": (0.2, lambda image, _: ImageOps.equalize(image)),
}
