"""The levels that a catalog's deep images are decoded with, and the images that come out blank."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from nudg.data.checks.facts import BLANK
from nudg.data.checks.problems import Problem
from nudg.data.images.levels import DEPTHS, Levels, fit_levels, levels_of

# An image of whose range a smaller share lies between black and white is washed out.
_LEAST_SHOWN = 0.25


def fit_table(table: pd.DataFrame) -> dict[str, list[float]]:
    """Levels for each depth of deep image in these rows of a catalog's table."""
    return {
        DEPTHS[depth]: fit_levels(DEPTHS[depth], part["darkest"].to_numpy(), part["brightest"].to_numpy())
        for depth, part in table.loc[table["depth"] > 0, ["depth", "darkest", "brightest"]].groupby("depth")
    }


def blank_images(table: pd.DataFrame, levels: Levels) -> Iterator[Problem]:
    """The images in these rows of a catalog's table of which these levels leave almost nothing."""
    suspects = (table["depth"] > 0) | (table["brightest"] - table["darkest"] <= BLANK)
    columns = ["path", "depth", "darkest", "brightest"]
    for path, depth, darkest, brightest in table.loc[suspects, columns].itertuples(index=False):
        black, white = levels_of(DEPTHS[depth], levels, darkest, brightest)
        shown = min(brightest, white) - max(darkest, black)
        if shown * 255 <= BLANK * (white - black) or shown < _LEAST_SHOWN * (brightest - darkest):
            message = (
                f"it decodes almost blank: its values run from {darkest:g} to {brightest:g}, where black is "
                f"{black:g} and white {white:g}. Save it on the scale of the other images, or delete it."
            )
            yield Problem("blank", path, message)


def unfitted_depths(table: pd.DataFrame, levels: Levels) -> Iterator[Problem]:
    for depth in np.unique(table["depth"][table["depth"] > 0]):
        if levels is not None and (name := DEPTHS[depth]) not in levels:
            scale = "from 0 to 65,535" if name == "16-bit" else "by its own values"
            message = (
                f"No source image is {name}, so each {name} image here is scaled {scale}. "
                "To be sure of their brightness, save them as the sources are saved."
            )
            yield Problem("unknown-depth", "", message)
