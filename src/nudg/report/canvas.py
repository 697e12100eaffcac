"""The look that every plot shares, and two ways to keep one."""

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

from nudg.base.ownership import MARK, write_output

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#555555", "#b8a900")


@contextmanager
def styled() -> Iterator[None]:
    """Draw and save inside this. Users' names are never read as mathematics."""
    style = {
        "text.parse_math": False,
        "svg.fonttype": "none",
        "svg.hashsalt": "nudg",
        "font.size": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.prop_cycle": f"cycler(color={list(COLOURS)})",
        "legend.frameon": False,
        "figure.constrained_layout.use": True,
    }
    with mpl.rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")  # In a page, the browser's fonts draw the text.
        yield


def data_address(figure: Figure) -> str:
    """The figure as the `src` of an image, so that a page needs no other file."""
    content = io.BytesIO()
    figure.savefig(content, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return "data:image/svg+xml;base64," + base64.b64encode(content.getvalue()).decode()


def save_png(figure: Figure, path: Path) -> Path:
    with write_output(path) as file:
        figure.savefig(file, format="png", dpi=130, metadata={"Software": MARK})
    return path
