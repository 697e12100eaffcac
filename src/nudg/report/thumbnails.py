"""Images inside a page, so that the page is one file."""

import base64
import io
from collections.abc import Sequence

import numpy as np
from PIL import Image

from nudg.data.altered.view import SquareView
from nudg.data.catalog import Catalog
from nudg.data.images.decoding import Pixels
from nudg.data.images.views import render


def data_address(pixels: Pixels, side: int = 224) -> str:
    image, content = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((side, side))
    image.save(content, "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(content.getvalue()).decode()


def pictures(catalog: Catalog, rows: Sequence[int], view: SquareView | None) -> list[str]:
    """The address of each row's image. Without a view there are no images, and the addresses are empty."""
    return [*map(data_address, render(catalog, np.array(rows, np.intp), view))] if view else [""] * len(rows)
