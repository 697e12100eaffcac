"""Images decoded once, into the uint8 arrays that validation and augmentation start from."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from PIL import Image

from nudg.base.errors import RunError
from nudg.base.machine import map_ahead
from nudg.base.progress import log, task
from nudg.data.catalog import Catalog
from nudg.data.decoding import Encoded, Pixels, UnreadableImageError, decode, plain_view
from nudg.data.listing import Rows
from nudg.data.store import RowStore

SMALLEST_CROP = 0.7


class View(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def side(self) -> int: ...

    def __call__(self, source: Encoded) -> Pixels: ...


@dataclass(frozen=True)
class PlainView:
    side: int
    center_crop: float = 1.0

    @property
    def name(self) -> str:
        return f"plain-{self.side}-{self.center_crop:g}"

    def __call__(self, source: Encoded) -> Pixels:
        return plain_view(source, self.side, self.center_crop)


@dataclass(frozen=True)
class CropView:
    """What random crops are cut from: an image in the top left corner of a square, never enlarged."""

    side: int

    @classmethod
    def serving(cls, image_size: int, sizes: Rows) -> "CropView":
        """Large enough that the smallest crop, which spans 70% of each side, loses no resolution."""
        return cls(min(math.ceil(image_size / SMALLEST_CROP), int(sizes.max())))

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
        image, size = decode(source, at_least=2 * self.side)
        corner, kept, (width, height) = self.placement(np.array(size))
        (left, top), (right, bottom) = np.stack([corner, corner + kept]) * image.size / size
        # Lanczos stays sharp, so that the antialiasing of the crop is the only blur that shows.
        fitted = image.resize((width, height), Image.Resampling.LANCZOS, (left, top, right, bottom))
        square = np.zeros((self.side, self.side, 3), np.uint8)
        square[:height, :width] = np.asarray(fitted)
        return square


def render(catalog: Catalog, rows: Rows, view: View) -> Iterator[Pixels]:
    """Decode these rows, on a bounded pool of threads."""

    def one(row: int) -> Pixels:
        try:
            return view(catalog.fetch(row))
        except UnreadableImageError as error:
            raise RunError(
                f"{catalog.table['path'][row]} has changed since it was checked: {error}."
            ) from error

    return map_ahead(one, rows.tolist())


def cached_pixels(catalog: Catalog, rows: Rows, view: View) -> Callable[[Rows], Pixels]:
    """A reader for any of these rows. If the cache would not fit on disk, it decodes as it goes."""
    store = RowStore(view.name, np.uint8, (view.side, view.side, 3))
    keys = catalog.digests[rows]
    if not store.has_room_for(keys):
        log.warning(
            "The image cache (%.1f GB) does not fit on disk, so images are decoded at every use. "
            "Set NUDG_CACHE to a folder on a larger disk to be faster.",
            len(rows) * store.row_bytes / 1e9,
        )
        return lambda wanted: np.stack(list(render(catalog, wanted, view)))

    def produce(missing: Rows) -> Iterator[tuple[int, Pixels]]:
        with task("Decoding images", len(missing)) as advance:
            for index, pixels in zip(missing.tolist(), render(catalog, rows[missing], view), strict=True):
                yield index, pixels
                advance(1)

    slots = np.full(len(catalog), -1)
    slots[rows] = store.fill(keys, produce)
    return lambda wanted: store.read(slots[wanted])
