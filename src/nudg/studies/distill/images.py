"""The images that a student learns from. They need no labels, and any that they have only tell copies."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from nudg.base.errors import UsageError
from nudg.base.progress import log
from nudg.data.catalog import Catalog, build_catalog
from nudg.data.listing import SOLE_DOMAIN, Listing, file_listing, text_column
from nudg.data.loading import DataSpec, list_data, usable
from nudg.data.sources.subjects import with_subjects
from nudg.data.sources.tables.columns import is_spare, match_columns
from nudg.data.sources.tables.formats import TABLE_SUFFIXES
from nudg.data.sources.tables.manifest import columns_for, locate_near
from nudg.data.sources.unlabelled import find_images

FEWEST_IMAGES = 50
_OF_LABELS = ("missing-class", "conflict", "leak", "subject-leak", "class-spelling")


class _About(NamedTuple):
    domain: str = SOLE_DOMAIN
    subject: str = ""
    label: str = ""


def read_images(places: Sequence[Path], path_column: str | None, image_root: Path | None) -> Catalog:
    """Each place is a domain, unless it reads as data with several. Single files go by their folder."""
    rows: dict[Path, _About] = {}
    names = _distinct_names([place.absolute() for place in places])
    for place, name in zip(places, names, strict=True):
        if not place.exists():
            raise UsageError(f"There is no file or folder {place}.")
        files = [
            Path(str(file)) for _, file in find_images(place, path_column, image_root, only_examples=True)
        ]
        if files == [place]:
            rows.setdefault(place.resolve(), _About(place.absolute().parent.name))
            continue
        known = _described(place, path_column, image_root)
        for file in map(Path.resolve, files):
            about = known.get(file, _About())
            inner = f"{name}/{about.domain}" if len(places) > 1 else about.domain
            about = about._replace(domain=name if about.domain in (SOLE_DOMAIN, "") else inner)
            rows[file] = rows[file] if file in rows and not about.subject else about
    _require_enough(len(rows))
    columns = zip(["path", *_About._fields], [map(str, rows), *zip(*rows.values(), strict=True)], strict=True)
    table = pd.DataFrame({role: text_column([*cells]) for role, cells in columns})
    catalog = build_catalog(file_listing(names[0], table, Path(), [], ""))
    about_images = [problem for problem in catalog.problems if problem.kind not in _OF_LABELS]
    _require_enough(len(set(usable(replace(catalog, problems=about_images), to_train=False).digests)))
    return catalog


def _described(place: Path, path_column: str | None, image_root: Path | None) -> dict[Path, _About]:
    """What `nudg fit` would read of each file. A table needs no labels for that."""
    if place.suffix.lower() in TABLE_SUFFIXES and place.is_file():
        listing = _read_table(place, path_column, image_root)
    else:
        try:
            listing, _ = list_data(DataSpec.of(place))
        except UsageError:
            log.info("%s is taken as one domain without subjects. A table could name those.", place)
            return {}
    found = enumerate(listing.table[[*_About._fields]].itertuples(index=False))
    return {Path(str(listing.fetch(row))).resolve(): _About(*about) for row, about in found}


def _read_table(table: Path, path_column: str | None, image_root: Path | None) -> Listing:
    located = locate_near(table, {"path": path_column} if path_column else {}, image_root)
    places = match_columns(located.sheet.header, {}, str(table), required=())
    cells = {"path": located.paths, "label": [""] * len(located.paths)}
    cells |= {role: located.sheet.column(places[role][0]) for role in ("domain", "label") if role in places}
    rows = pd.DataFrame({role: text_column([cell.strip() for cell in own]) for role, own in cells.items()})
    listing = file_listing(table.stem, rows, image_root or table.parent, [], "")
    return with_subjects(replace(listing, spare_columns=columns_for([located], located.paths, is_spare)))


def _distinct_names(places: Sequence[Path]) -> list[str]:
    names = [place.resolve().name if place.is_dir() else place.stem for place in places]
    return [name if names.count(name) == 1 else str(place) for name, place in zip(names, places, strict=True)]


def _require_enough(count: int) -> None:
    if count < FEWEST_IMAGES:
        raise UsageError(
            f"A student needs at least {FEWEST_IMAGES} different images, and these are {count}. "
            "Give some hundreds from each site. They need no labels."
        )
