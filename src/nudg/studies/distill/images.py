"""The images that a student learns from. They need no labels, and any that they have go unused."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from nudg.base.errors import UsageError
from nudg.base.progress import log
from nudg.data.catalog import Catalog, build_catalog
from nudg.data.listing import SOLE_DOMAIN, file_listing, text_column
from nudg.data.loading import DataSpec, list_data, usable
from nudg.data.sources.unlabelled import find_images

FEWEST_IMAGES = 50


def read_images(places: Sequence[Path], path_column: str | None, image_root: Path | None) -> Catalog:
    """Each place is a domain, unless it reads as data with several. Single files go by their folder."""
    rows: dict[Path, tuple[str, str]] = {}
    names = _distinct_names([place.absolute() for place in places])
    for place, name in zip(places, names, strict=True):
        if not place.exists():
            raise UsageError(f"There is no file or folder {place}.")
        files = [Path(str(file)) for _, file in find_images(place, path_column, image_root)]
        if files == [place]:
            rows.setdefault(place.resolve(), (place.absolute().parent.name, ""))
            continue
        known = _as_data(place, path_column, image_root)
        for file in map(Path.resolve, files):
            domain, subject = known.get(file, (SOLE_DOMAIN, ""))
            inner = f"{name}/{domain}" if len(places) > 1 else domain
            rows.setdefault(file, (name if domain == SOLE_DOMAIN else inner, subject))
    columns = {
        "path": [*map(str, rows)],
        "label": [""] * len(rows),
        "domain": [domain for domain, _ in rows.values()],
        "subject": [subject for _, subject in rows.values()],
    }
    table = pd.DataFrame({role: text_column(cells) for role, cells in columns.items()})
    _require_enough(len(table))
    catalog = usable(build_catalog(file_listing(names[0], table, Path(), [], "")), to_train=False)
    _require_enough(len(set(catalog.digests)))
    return catalog


def _as_data(place: Path, path_column: str | None, image_root: Path | None) -> dict[Path, tuple[str, str]]:
    """Each file's domain and subject, as `nudg fit` would read them."""
    is_table = place.is_file()
    columns = {"path": path_column} if path_column and is_table else None
    try:
        listing, _ = list_data(
            DataSpec.of(place, columns=columns, image_root=image_root if is_table else None)
        )
    except UsageError:
        log.info("%s does not read as labelled data, so it is one domain, without subjects.", place)
        return {}
    found = enumerate(listing.table[["domain", "subject"]].itertuples(index=False))
    return {Path(str(listing.fetch(row))).resolve(): (domain, subject) for row, (domain, subject) in found}


def _distinct_names(places: Sequence[Path]) -> list[str]:
    names = [place.resolve().name if place.is_dir() else place.stem for place in places]
    return [name if names.count(name) == 1 else str(place) for name, place in zip(names, places, strict=True)]


def _require_enough(count: int) -> None:
    if count < FEWEST_IMAGES:
        raise UsageError(
            f"A student needs at least {FEWEST_IMAGES} different images, and these are {count}. "
            "Give some hundreds from each site. They need no labels."
        )
