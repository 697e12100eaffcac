"""Images inside a page, so that the page is one file."""

import base64
import io

from PIL import Image

from nudg.data.images.decoding import Pixels

_SIDE = 224


def data_address(pixels: Pixels) -> str:
    image, content = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((_SIDE, _SIDE))
    image.save(content, "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(content.getvalue()).decode()
