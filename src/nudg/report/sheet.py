"""A contact sheet of images as the network sees them."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from nudg.base.device import Compute
from nudg.base.escaping import printable
from nudg.base.files import atomic_write
from nudg.data import augment
from nudg.data.catalog import Catalog
from nudg.data.views import CropView, PlainView, render

_MOST_DOMAINS, _MOST_CLASSES = 8, 10
_CELL, _GAP, _LEFT, _TOP = 112, 4, 140, 24


def write_contact_sheet(catalog: Catalog, image_size: int, path: Path) -> None:
    """A column for each class and two rows for each domain: a random image plain, then augmented."""
    random = np.random.default_rng(0)
    domains, classes = catalog.outline.domains[:_MOST_DOMAINS], catalog.classes[:_MOST_CLASSES]
    table = catalog.table[catalog.table["domain"].isin(domains) & catalog.table["label"].isin(classes)]
    picks = table.sample(frac=1, random_state=0).drop_duplicates(["domain", "label"])
    rows, sizes = picks.index.to_numpy(), catalog.sizes[picks.index]

    plain = list(render(catalog, rows, PlainView(image_size)))
    crops = torch.from_numpy(np.stack(list(render(catalog, rows, CropView.serving(image_size, sizes)))))
    images = augment.augment(
        crops, sizes, augment.draw(sizes, random), image_size, Compute(torch.device("cpu"))
    )
    augmented = (images * 255).round().byte().permute(0, 2, 3, 1).numpy()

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
