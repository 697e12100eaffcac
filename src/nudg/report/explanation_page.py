"""Images beside their heat maps."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib import colormaps

from nudg.models.image_classifier import Explanation
from nudg.report.html import write_html
from nudg.report.thumbnails import data_address


def write_explanation_page(named: Sequence[tuple[str, Explanation]], path: Path) -> None:
    write_html(path, "explanation.html", images=[(name, each, _pictures(each)) for name, each in named])


def _pictures(explanation: Explanation) -> list[str]:
    """The heat lies over the image in grey, so that no colour of the image passes for heat."""
    if explanation.image is None or explanation.heat is None:
        return []
    colours = colormaps["inferno"](explanation.heat)[..., :3]
    overlay = 0.35 * explanation.image.mean(2, keepdims=True) + 0.65 * 255 * colours
    return [data_address(explanation.image), data_address(overlay.astype(np.uint8))]
