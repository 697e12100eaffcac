"""A contact sheet of images as the network sees them."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFont

from nudg.base.escaping import printable
from nudg.base.files import atomic_write
from nudg.data.catalog import Catalog
from nudg.data.decoding import Encoded, Pixels, decode
from nudg.data.draws import HUE, Draws, draw
from nudg.data.levels import Levels
from nudg.data.views import PlainView, render

_MOST_DOMAINS, _MOST_CLASSES = 8, 10
_CELL, _GAP, _LEFT, _TOP = 112, 4, 140, 24


def write_contact_sheet(catalog: Catalog, image_size: int, path: Path) -> None:
    """A column for each class and two rows for each domain: a random image plain, then augmented."""
    random = np.random.default_rng(0)
    domains, classes = catalog.outline.domains[:_MOST_DOMAINS], catalog.classes[:_MOST_CLASSES]
    table = catalog.table[catalog.table["domain"].isin(domains) & catalog.table["label"].isin(classes)]
    picks = table.sample(frac=1, random_state=0).drop_duplicates(["domain", "label"])
    rows, sizes = picks.index.to_numpy(), catalog.sizes[picks.index]

    levels = catalog.levels(np.arange(len(catalog)))
    plain = list(render(catalog, rows, PlainView(image_size, levels=levels)))
    draws = draw(sizes, random)
    augmented = [
        augmented_alone(catalog.fetch(row), draws, place, image_size, levels)
        for place, row in enumerate(rows)
    ]

    pitch = _CELL + _GAP
    sheet = Image.new("RGB", (_LEFT + pitch * len(classes), _TOP + 2 * pitch * len(domains)), "#e8e8e8")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(13)
    for column, name in enumerate(classes):
        pen.text((_LEFT + column * pitch, 5), printable(name)[:15], "black", font)
    for row, name in enumerate(domains):
        for offset, kind in enumerate(("plain", "augmented")):
            pen.text(
                (6, _TOP + (2 * row + offset) * pitch + 40), f"{printable(name)[:18]}\n{kind}", "black", font
            )
    for domain, label, *pair in zip(picks["domain"], picks["label"], plain, augmented, strict=True):
        for offset, pixels in enumerate(pair):
            corner = _LEFT + classes.index(label) * pitch, _TOP + (2 * domains.index(domain) + offset) * pitch
            sheet.paste(Image.fromarray(pixels).resize((_CELL, _CELL)), corner)
    with atomic_write(path) as file:
        sheet.save(file, "PNG", compress_level=1)


def augmented_alone(source: Encoded, draws: Draws, row: int, size: int, levels: Levels = None) -> Pixels:
    """What `data.augment` makes of one image, by Pillow: importing torch takes as long as checking PACS."""
    image, full_size = decode(source, at_least=3 * size, levels=levels)
    corner, extent = draws.boxes[row].reshape(2, 2) * image.size / full_size
    image = image.crop((*corner, *(corner + extent))).resize((size, size), Image.Resampling.BILINEAR)
    if draws.flips[row]:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    for change in draws.order[row]:
        amount = float(draws.amounts[row, change])
        if change == HUE:
            hue, *others = image.convert("HSV").split()
            turned = hue.point([(level + round(255 * amount)) % 255 for level in range(256)])
            image = Image.merge("HSV", [turned, *others]).convert("RGB")
        else:
            image = (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color)[change](
                image
            ).enhance(amount)
    return np.asarray(image.convert("L").convert("RGB") if draws.greys[row] else image)
