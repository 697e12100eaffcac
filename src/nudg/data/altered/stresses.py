"""Faults of a camera that nothing trains on, so that they can test a model.

After Hendrycks and Dietterich, "Benchmarking Neural Network Robustness to Common Corruptions and
Perturbations", ICLR 2019. Each is plain to see, and leaves a photo easy for a person to name.
"""

import io

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image as Images
from PIL.Image import Image, Resampling, Transform
from scipy.ndimage import uniform_filter1d

from nudg.data.altered.alterations import Alteration


def _from_values(values: NDArray[np.float64]) -> Image:
    return Images.fromarray(values.round().clip(0, 255).astype(np.uint8))


def _places(image: Image) -> NDArray[np.float64]:
    """Each pixel's row and column, from -1 to 1, as s×s×2."""
    steps = np.linspace(-1, 1, image.width)
    return np.stack(np.meshgrid(steps, steps, indexing="ij"), -1)


def _noise(image: Image, random: Generator) -> Image:
    return _from_values(np.asarray(image) + random.normal(0, 10, (image.height, image.width, 1)))


def _compression(image: Image, random: Generator) -> Image:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=15)
    return Images.open(file)


def _motion(image: Image, random: Generator) -> Image:
    length = max(2, image.width // 25)
    return _from_values(uniform_filter1d(np.asarray(image, float), length, int(random.integers(2))))


def _shadow(image: Image, random: Generator) -> Image:
    angle = random.uniform(0, 2 * np.pi)
    shade = (_places(image) @ [np.sin(angle), np.cos(angle)] + 0.5).clip(0, 1)
    return _from_values(np.asarray(image) * (1 - 0.6 * shade[..., None]))


def _glare(image: Image, random: Generator) -> Image:
    distances = np.linalg.norm(_places(image) - random.uniform(-0.7, 0.7, 2), axis=-1, keepdims=True)
    pixels = np.asarray(image, float)
    return _from_values(pixels + (255 - pixels) * 0.7 * np.exp(-((distances / 0.5) ** 2)))


def _tilt(image: Image, random: Generator) -> Image:
    """Each corner slides along an edge, so that nothing has to be filled in."""
    a, b, c, d = random.uniform(0.08, 0.2, 4)
    corners = image.width * np.array([[0, a], [b, 1], [1, 1 - c], [1 - d, 0]])
    return image.transform(image.size, Transform.QUAD, corners.ravel().tolist(), Resampling.BILINEAR)


STRESSES: dict[str, Alteration] = {
    "sensor noise": _noise,
    "compression": _compression,
    "motion blur": _motion,
    "shadow": _shadow,
    "glare": _glare,
    "tilt": _tilt,
}
