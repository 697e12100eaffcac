"""A contact sheet of images as the network sees them."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo

from nudg.base.escaping import printable
from nudg.base.ownership import MARK, write_output
from nudg.data.catalog import Catalog
from nudg.data.images.decoding import Pixels
from nudg.data.images.draws import draw
from nudg.data.images.levels import Levels
from nudg.data.images.views import CropView, PlainView, render
from nudg.data.listing import Rows

_MOST_DOMAINS, _MOST_CLASSES = 8, 10
_CELL, _GAP, _LEFT, _TOP = 112, 4, 140, 24


def write_contact_sheet(catalog: Catalog, image_size: int, path: Path, augmented: bool = False) -> None:
    """A column for each class and a row for each domain. Augmenting doubles the rows, and imports torch."""
    largest = catalog.table["domain"].value_counts().index[:_MOST_DOMAINS]
    domains = [name for name in catalog.outline.domains if name in largest]
    classes = catalog.classes[:_MOST_CLASSES]
    table = catalog.table[catalog.table["domain"].isin(domains) & catalog.table["label"].isin(classes)]
    picks = table.sample(frac=1, random_state=0).drop_duplicates(["domain", "label"])
    rows, levels = picks.index.to_numpy(), catalog.levels(np.arange(len(catalog)))
    kinds = {"plain": render(catalog, rows, PlainView(image_size, levels=levels))}
    if augmented:
        kinds["augmented"] = _augmented(catalog, rows, image_size, levels)

    pitch = _CELL + _GAP
    height = _TOP + len(kinds) * pitch * len(domains)
    sheet = Image.new("RGB", (_LEFT + pitch * len(classes), height), "#e8e8e8")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(13)
    for column, name in enumerate(classes):
        pen.text((_LEFT + column * pitch, 5), printable(name)[:15], "black", font)
    for offset, (kind, images) in enumerate(kinds.items()):
        tops = {name: _TOP + (len(kinds) * row + offset) * pitch for row, name in enumerate(domains)}
        for name, top in tops.items():
            pen.text((6, top + 40), f"{printable(name)[:18]}\n{kind}", "black", font)
        for domain, label, pixels in zip(picks["domain"], picks["label"], images, strict=True):
            corner = _LEFT + classes.index(label) * pitch, tops[domain]
            sheet.paste(Image.fromarray(pixels).resize((_CELL, _CELL)), corner)
    notes = PngInfo()
    notes.add_text("Software", MARK)
    with write_output(path) as file:
        sheet.save(file, "PNG", compress_level=1, pnginfo=notes)


def _augmented(catalog: Catalog, rows: Rows, size: int, levels: Levels) -> Iterator[Pixels]:
    from nudg.base.device import choose_compute
    from nudg.data.images.augment import augment

    cpu, random, sizes = choose_compute("cpu"), np.random.default_rng(0), catalog.sizes[rows]
    for own, pixels in zip(
        sizes[:, None], render(catalog, rows, CropView.serving(size, sizes, levels)), strict=True
    ):
        (image,) = augment(cpu.send(pixels[None]), own, draw(own, random), size, cpu)
        yield (255 * image).round().byte().permute(1, 2, 0).numpy()
