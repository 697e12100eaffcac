"""The levels that a catalog's high-bit-depth images are decoded with, and the images that come out blank."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from nudg.base.errors import UsageError
from nudg.data.checks.facts import BLANK
from nudg.data.checks.problems import Problem
from nudg.data.images.levels import (
    ANY_LIGHT,
    COLOUR,
    DEPTHS,
    PEAK,
    WELL_LIT,
    Levels,
    UnknownWhiteError,
    fit_levels,
    levels_of,
)

# An image of whose range a smaller share lies between black and white is washed out.
_LEAST_SHOWN = 0.25
# An image that stays under this share of white would fit in two bits fewer.
_DARK = 0.275
_SIXTEEN_BIT = DEPTHS.index("16-bit"), DEPTHS.index(COLOUR)
_WHITES = [2**bits - 1 for bits in range(8, 17, 2)]


def fit_table(table: pd.DataFrame) -> dict[str, list[float]]:
    """The levels for these rows of a catalog's table."""
    levels, whites = fit_depths(table), _whites_by_domain(table)
    if _darkness_matters(table, whites):
        return levels | {PEAK: ANY_LIGHT}
    # No one white suits cameras that use different numbers of bits, so each file's own values tell.
    mixed = {DEPTHS[depth] for depth, own in whites.groupby(table["depth"]) if own.nunique() > 1}
    return {depth: levels[depth] for depth in levels if depth not in mixed} | {PEAK: WELL_LIT}


def refuse_mixed_cameras(table: pd.DataFrame, levels: Levels) -> None:
    """Where one white must serve all of these rows, it must not leave a whole domain black."""
    whites = _whites_by_domain(table)
    for depth, own in whites.groupby(table["depth"]):
        if DEPTHS[depth] in (levels or {}) and 16 * own.min() <= own.max():
            low, high = table["domain"][own.idxmin()], table["domain"][own.idxmax()]
            raise UsageError(
                f"The 16-bit files of '{low}' end at {own.min():g}, and those of '{high}' at {own.max():g}. "
                "Some classes are darker than others, so a file's own values cannot tell which scale it has. "
                "Save them all on one scale."
            )


def fit_depths(table: pd.DataFrame) -> dict[str, list[float]]:
    """Black and white for each depth of high-bit-depth image in these rows."""
    return {
        DEPTHS[depth]: fit_levels(DEPTHS[depth], part["darkest"].to_numpy(), part["brightest"].to_numpy())
        for depth, part in table.loc[table["depth"] > 0, ["depth", "darkest", "brightest"]].groupby("depth")
    }


def blank_images(table: pd.DataFrame, levels: Levels) -> Iterator[Problem]:
    """The images in these rows of a catalog's table of which these levels leave almost nothing."""
    suspects = (table["depth"] > 0) | (table["brightest"] - table["darkest"] <= BLANK)
    columns = ["path", "depth", "darkest", "brightest"]
    for path, depth, darkest, brightest in table.loc[suspects, columns].itertuples(index=False):
        try:
            black, white = levels_of(DEPTHS[depth], levels, darkest, brightest)
        except UnknownWhiteError:  # Decoding refuses it.
            continue
        shown = min(brightest, white) - max(darkest, black)
        if shown * 255 <= BLANK * (white - black) or shown < _LEAST_SHOWN * (brightest - darkest):
            message = (
                f"it decodes almost blank: its values run from {darkest:g} to {brightest:g}, where black is "
                f"{black:g} and white {white:g}. Save it on the scale of the other images, or delete it."
            )
            yield Problem("blank", path, message)


def unfitted_depths(table: pd.DataFrame, levels: Levels) -> Iterator[Problem]:
    for depth in np.unique(table["depth"][table["depth"] > 0]):
        if levels is None or (name := DEPTHS[depth]) in levels:
            continue
        if PEAK in levels or depth not in _SIXTEEN_BIT:
            yield Problem("unknown-depth", "", f"Each {name} image is scaled by its own values.", "note")
        else:
            message = (
                f"This model is from an earlier release, and scales {name} images from 0 to 65,535. "
                "If they use fewer bits, train it again."
            )
            yield Problem("unknown-depth", "", message)


def _whites_by_domain(table: pd.DataFrame) -> pd.Series:
    """For each 16-bit image, the white of its domain's images of that depth. It is NaN for the others."""
    whites, classes = pd.Series(np.nan, table.index), table["label"].unique()
    deep = table[table["depth"].isin(_SIXTEEN_BIT)]
    overall = fit_depths(deep)
    for (_, depth), part in deep.groupby(["domain", "depth"]):
        # A domain of one class may be dark because that class is.
        can_tell = part["label"].nunique() >= min(2, len(classes))
        black, white = (fit_depths(part) if can_tell else overall)[DEPTHS[depth]]
        if white in _WHITES and not black:  # Other levels are no number of bits.
            whites[part.index] = white
    return whites


def _darkness_matters(table: pd.DataFrame, whites: pd.Series) -> bool:
    """Whether it would mislead to take a dark file for one of fewer bits, and so to brighten it."""
    is_8_bit = table["depth"] == 0
    is_dark = table["brightest"] <= _DARK * whites.mask(is_8_bit, 255)
    if is_dark.nunique() < 2 or is_dark[is_8_bit].sum() > len(table) / 2:
        return bool(is_dark.any())
    from scipy.special import chdtrc  # Slow to import, and most data has no dark images.

    by_class, share = is_dark.groupby(table["label"]), is_dark.mean()
    chi_square = (by_class.size() * (by_class.mean() - share) ** 2).sum() / (share * (1 - share))
    spread = np.ptp(by_class.mean())
    return bool(spread >= 0.5 or (spread >= 0.1 and chdtrc(by_class.ngroups - 1, chi_square) < 0.01))
