"""ColoredMNIST (Arjovsky et al., 2019) and RotatedMNIST (Ghifary et al., 2015), from MNIST's IDX files."""

import gzip
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from nudg.base.errors import UsageError
from nudg.data.benchmarks.known import Benchmark
from nudg.data.images.decoding import Pixels
from nudg.data.listing import Listing
from nudg.data.sources.digits import generated_listing

_LABEL_NOISE = 0.25
_COLOUR_FLIPS = np.array([0.1, 0.2, 0.9])


def find_mnist(data_dir: Path) -> Path | None:
    """The folder of IDX files: the data folder itself, or within one whose name begins with MNIST."""
    pattern = "*-images?idx3-ubyte*"
    folders = sorted(folder for folder in data_dir.glob("*") if folder.name.lower().startswith("mnist"))
    files = [*data_dir.glob(pattern), *(file for folder in folders for file in sorted(folder.rglob(pattern)))]
    return next((file.parent for file in files if file.is_file()), None)


def read_mnist(benchmark: Benchmark, folder: Path) -> Listing:
    """The shuffle and the colours are fixed, so that every run of a comparison sees the same data."""
    parts = [part for part in ("train", "t10k") if any(folder.glob(f"{part}-images*"))]
    images = np.concatenate([_read_idx(folder, f"{part}-images") for part in parts])
    digits = np.concatenate([_read_idx(folder, f"{part}-labels") for part in parts])
    if len(images) != len(digits):
        raise UsageError(f"{folder} has {len(images)} images but {len(digits)} labels. Fetch MNIST again.")
    random = np.random.default_rng(0)
    order = random.permutation(len(images))
    images, digits = images[order], digits[order]
    domains = np.arange(len(images)) % len(benchmark.domains)
    names = np.array(list(benchmark.domains))[domains]

    if benchmark.name == "rotated-mnist":
        turns = zip(map(Image.fromarray, images), map(int, names), strict=True)
        pixels = np.stack([np.asarray(it.rotate(angle, Image.Resampling.BILINEAR)) for it, angle in turns])
        labels = digits
    else:
        labels = (digits < 5) ^ (random.random(len(digits)) < _LABEL_NOISE)
        colours = (labels ^ (random.random(len(digits)) < _COLOUR_FLIPS[domains])).astype(int)
        pixels = np.zeros((*images.shape, 3), np.uint8)
        pixels[np.arange(len(images)), :, :, colours] = images
    table = pd.DataFrame({"label": labels.astype(int).astype(str), "domain": names})
    return generated_listing(benchmark.title, table, pixels)


def _read_idx(folder: Path, stem: str) -> Pixels:
    path = min(folder.glob(f"{stem}?idx?-ubyte*"), default=None)
    if path is None:
        raise UsageError(f"{folder} lacks MNIST's {stem} file. Fetch it with `nudg download rotated-mnist`.")
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        dimensions = content[3]
        shape = np.frombuffer(content, ">u4", dimensions, offset=4)
        return np.frombuffer(content, np.uint8, offset=4 + 4 * dimensions).reshape(shape)
    except (ValueError, EOFError, IndexError, gzip.BadGzipFile, zlib.error) as error:
        raise UsageError(f"{path} is damaged ({error}). Delete it and fetch MNIST again.") from error
