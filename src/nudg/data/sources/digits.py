"""Real handwritten digits on coloured backgrounds: a shortcut that works in the sources alone.

The digits are scikit-learn's copy of Alpaydin and Kaynak's (UCI, 1998). The label causes the strokes;
the label and the domain together cause the background.
"""

import colorsys

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.datasets import load_digits

from nudg.base.seeds import digest
from nudg.data.images.decoding import Pixels
from nudg.data.listing import Listing, Rows

SIDE = 16
# How often a domain's background has its label's own colour. One in ten is chance.
AGREEMENT = {"agree-90": 0.9, "agree-80": 0.8, "agree-70": 0.7, "unrelated": 0.1}


def read_digits() -> Listing:
    """Ten classes in four domains. A group is a class on its own colour, or on any other."""
    random = np.random.default_rng(0)
    strokes, labels = _shuffled_digits(random)
    domains = np.array(list(AGREEMENT))[np.arange(len(labels)) % len(AGREEMENT)]
    agrees = random.random(len(labels)) < np.array([AGREEMENT[domain] for domain in domains])
    colours = np.where(agrees, labels, (labels + random.integers(1, 10, len(labels))) % 10)
    groups = [
        f"{label} on {'its own' if own else 'another'} colour"
        for label, own in zip(labels, agrees, strict=True)
    ]
    table = pd.DataFrame({"label": labels.astype(str), "domain": domains, "group": groups})
    return generated_listing("digits", table, _paint(strokes, colours / 10, random))


def read_skewed_digits() -> Listing:
    """Waterbirds in small: two classes, two colours, 95% agreement in training and 50% elsewhere."""
    random = np.random.default_rng(0)
    strokes, digits = _shuffled_digits(random)
    labels = (digits >= 5).astype(int)
    splits = np.repeat(["train", "validation", "test"], [1000, 300, len(labels) - 1300])
    rank_in_class = pd.Series(labels).groupby([splits, labels]).cumcount().to_numpy()
    disagrees = rank_in_class % np.where(splits == "train", 20, 2) == 1
    colours = labels ^ disagrees
    names = np.array(["0-4", "5-9"])[labels]
    groups = [f"{name} on {('red', 'cyan')[colour]}" for name, colour in zip(names, colours, strict=True)]
    table = pd.DataFrame({"label": names, "group": groups, "split": splits})
    return generated_listing("skewed-digits", table, _paint(strokes, colours / 2, random))


def generated_listing(name: str, table: pd.DataFrame, pixels: Pixels) -> Listing:
    version = digest(pixels.tobytes())
    table["path"] = [f"{name}[{row}]" for row in range(len(table))]
    return Listing(
        name, table, lambda row: Image.fromarray(pixels[row]), lambda row: f"{version} {row}", generated=True
    )


def _shuffled_digits(random: np.random.Generator) -> tuple[Pixels, Rows]:
    digits = load_digits()
    order = random.permutation(len(digits.target))
    small = (digits.images[order] * (255 / 16)).round().astype(np.uint8)
    enlarged = [Image.fromarray(image).resize((SIDE, SIDE), Image.Resampling.BICUBIC) for image in small]
    return np.stack([np.asarray(image) for image in enlarged]), digits.target[order]


def _paint(strokes: Pixels, hues: np.ndarray, random: np.random.Generator) -> Pixels:
    """White ink over a dark, slightly noisy background of each hue."""
    colours = np.array([colorsys.hsv_to_rgb(hue, 1.0, 0.6) for hue in hues])[:, None, None]
    backgrounds = colours + random.normal(0, 0.03, (len(hues), SIDE, SIDE, 3))
    ink = strokes[..., None] / 255
    return (255 * (ink + (1 - ink) * backgrounds)).round().clip(0, 255).astype(np.uint8)
