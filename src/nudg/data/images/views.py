"""Images decoded once, into the uint8 arrays that validation and augmentation start from."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from PIL import Image

from nudg.base.errors import UsageError
from nudg.base.machine import map_ahead
from nudg.base.progress import log, task
from nudg.base.seeds import digest
from nudg.data.cache.location import CacheError
from nudg.data.cache.store import Keys, Producer, Reader, RowStore
from nudg.data.catalog import Catalog
from nudg.data.checks.facts import identify
from nudg.data.checks.survey import changed
from nudg.data.images.decoding import (
    Encoded,
    Loaded,
    Pixels,
    UnreadableImageError,
    as_rgb,
    decode,
    heeded_traits,
    load,
)
from nudg.data.images.levels import COLOUR, DEPTHS, PEAK, Levels, UnknownWhiteError, depth_of
from nudg.data.listing import Rows

SMALLEST_CROP = 0.7
# A JPEG is decoded at no less than so many times the final size, which is enough for antialiasing.
JPEG_MARGIN = 3


@dataclass(frozen=True)
class PlainView:
    """What validation and prediction see: a square, whatever the aspect, then its central share."""

    side: int
    center_crop: float = 1.0
    levels: Levels = None

    @property
    def name(self) -> str:
        return f"plain-{self.side}-{self.center_crop:g}"

    def __call__(self, source: Encoded) -> Pixels:
        return self._shown(source)[0]

    def with_key(self, source: Encoded) -> tuple[Pixels, int]:
        """Also what `row_keys` gives, for an image that is in no catalog."""
        content, identity = identify(source)
        pixels, loaded = self._shown(content)
        return pixels, identity ^ int(
            _salts(self.levels, DEPTHS.index(depth_of(loaded.image)), loaded.traits)
        )

    def _shown(self, source: Encoded) -> tuple[Pixels, Loaded]:
        whole = round(self.side / self.center_crop)
        loaded = load(source, at_least=JPEG_MARGIN * whole)
        square = np.asarray(as_rgb(loaded, self.levels).resize((whole, whole), Image.Resampling.BILINEAR))
        centre = slice(margin := (whole - self.side) // 2, margin + self.side)
        return square[centre, centre], loaded


@dataclass(frozen=True)
class CropView:
    """What random crops are cut from: an image in the top left corner of a square, never enlarged."""

    side: int
    levels: Levels = None

    @classmethod
    def serving(cls, image_size: int, sizes: Rows, levels: Levels = None) -> "CropView":
        """Large enough that the smallest crop, which spans 70% of each side, loses no resolution."""
        return cls(min(math.ceil(image_size / SMALLEST_CROP), int(sizes.max())), levels)

    @property
    def name(self) -> str:
        return f"crops-{self.side}"

    def placement(self, sizes: Rows) -> tuple[Rows, Rows, Rows]:
        """For images of these widths and heights: the corner and size of the part kept, and its size here.

        No crop of 70% fits an image over twice as long as wide, so it always gives its centre at 4:3,
        and only that is kept.
        """
        other = sizes[..., ::-1]
        kept = np.where(sizes > 2 * other, np.round(other * 4 / 3).astype(np.intp), sizes)
        return (sizes - kept) // 2, kept, np.minimum(kept, self.side)

    def __call__(self, source: Encoded) -> Pixels:
        image, size = decode(source, at_least=2 * self.side, levels=self.levels)
        corner, kept, (width, height) = self.placement(np.array(size))
        (left, top), (right, bottom) = np.stack([corner, corner + kept]) * image.size / size
        # Lanczos stays sharp, so that the antialiasing of the crop is the only blur that shows.
        fitted = image.resize((width, height), Image.Resampling.LANCZOS, (left, top, right, bottom))
        square = np.zeros((self.side, self.side, 3), np.uint8)
        square[:height, :width] = np.asarray(fitted)
        return square


class View(Protocol):
    """Makes a square of an image. The cache keeps those under its name."""

    @property
    def name(self) -> str: ...
    @property
    def side(self) -> int: ...
    @property
    def levels(self) -> Levels: ...
    def __call__(self, source: Encoded) -> Pixels: ...


def render(catalog: Catalog, rows: Rows, view: Callable[[Encoded], Pixels]) -> Iterator[Pixels]:
    """Decode these rows, on a bounded pool of threads, from the very bytes that the catalog describes."""

    def one(row: int) -> Pixels:
        try:
            content, identity = identify(catalog.fetch(row))
            if identity == int(catalog.digests[row]):
                return view(content)
        except UnreadableImageError as error:
            if isinstance(error.__cause__, UnknownWhiteError):
                raise UsageError(f"{catalog.table['path'][row]}: {error}.") from error
        raise changed(catalog.table["path"][row])

    return map_ahead(one, rows.tolist())


def cached_pixels(catalog: Catalog, rows: Rows, view: View) -> Reader:
    """A reader for any of these rows. If the cache cannot take them, it decodes as it goes."""

    def produce(missing: Rows) -> Iterator[Pixels]:
        with task("Decoding images", len(missing)) as advance:
            for pixels in render(catalog, missing, view):
                yield pixels
                advance(1)

    store = RowStore(view.name, np.uint8, (view.side, view.side, 3))
    try:
        return cached_rows(store, catalog, rows, view.levels, produce, optional=True)
    except CacheError as error:
        log.warning("%s Until then, images are decoded at every use, which is slower.", error)
        return lambda wanted: np.stack(list(render(catalog, wanted, view)))


def cached_rows(
    store: RowStore,
    catalog: Catalog,
    rows: Rows,
    levels: Levels,
    produce: Producer,
    *,
    optional: bool = False,
) -> Reader:
    """A reader of what `produce` makes of these images. Both take rows of the catalog."""
    read = store.reader(
        row_keys(catalog, rows, levels), lambda indices: produce(rows[indices]), optional=optional
    )
    indices = np.full(len(catalog), len(rows))
    indices[rows] = np.arange(len(rows))
    return lambda wanted: read(indices[wanted])


def row_keys(catalog: Catalog, rows: Rows, levels: Levels) -> Keys:
    """An image's content, and what else decides its pixels. So all runs share ordinary images' rows."""
    depths, traits = (catalog.table[column].to_numpy()[rows] for column in ("depth", "traits"))
    return catalog.digests[rows] ^ _salts(levels, depths, traits)


def _salts(levels: Levels, depths: Rows | int, traits: Rows | int) -> Keys:
    salts = np.zeros(len(DEPTHS), np.uint64)
    if levels is not None:
        peak = levels.get(PEAK, ())
        salts[1:] = [digest(repr([*map(float, [*levels.get(depth, ()), *peak])])) for depth in DEPTHS[1:]]
        if not peak:  # Such levels read colour by its top bytes, as if it were 8-bit.
            salts[DEPTHS.index(COLOUR)] = 0
    return salts[depths] ^ (np.asarray(traits, np.uint64) & np.uint64(heeded_traits(levels)))
