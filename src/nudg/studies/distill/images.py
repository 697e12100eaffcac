"""The images that a student learns from. They need no labels, and any that they have only tell copies."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from nudg.base.errors import UsageError, first_line
from nudg.base.progress import log
from nudg.data.catalog import Catalog, build_catalog
from nudg.data.listing import SOLE_DOMAIN, Listing, file_listing, text_column
from nudg.data.loading import DataSpec, list_data, usable
from nudg.data.sources.subjects import NO_SUBJECTS, with_subjects
from nudg.data.sources.tables.columns import is_spare, joined, match_columns
from nudg.data.sources.tables.formats import TABLE_SUFFIXES
from nudg.data.sources.tables.manifest import columns_for, locate_near
from nudg.data.sources.unlabelled import find_images
from nudg.data.spelling import spelling_key

FEWEST_IMAGES = 50
_OF_LABELS = ("missing-class", "conflict", "leak", "subject-leak", "class-spelling")


class _About(NamedTuple):
    domain: str = SOLE_DOMAIN
    subject: str = ""
    label: str = ""


def read_images(
    places: Sequence[Path],
    path_column: str | None,
    image_root: Path | None,
    subject_column: str | None = None,
) -> Catalog:
    """Each place is a domain, unless it reads as data with several. Single files go by their folder."""
    rows: dict[Path, _About] = {}
    names = _distinct_names(places)
    for place, name in zip(places, names, strict=True):
        if not place.exists():
            raise UsageError(f"There is no file or folder {place}.")
        files = [
            Path(str(file)) for _, file in find_images(place, path_column, image_root, only_examples=True)
        ]
        if files == [place]:
            rows.setdefault(place.resolve(), _About(place.absolute().parent.name))
            continue
        known = _described(place, path_column, image_root, subject_column)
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


def _described(
    place: Path, path_column: str | None, image_root: Path | None, subject_column: str | None
) -> dict[Path, _About]:
    """What `nudg fit` would read of each file. A table needs no labels for that."""
    chosen = {"subject": subject_column} if subject_column else {}
    if place.suffix.lower() in TABLE_SUFFIXES and place.is_file():
        listing = _read_table(place, path_column, image_root, chosen)
    else:
        try:
            listing, _ = list_data(DataSpec.of(place, columns=chosen))
        except UsageError as error:
            log.info(
                "%s is taken as one domain without subjects, which a table could name. As labelled data: %s",
                place,
                first_line(error),
            )
            return {}
    found = enumerate(listing.table[[*_About._fields]].itertuples(index=False))
    return {Path(str(listing.fetch(row))).resolve(): _About(*about) for row, about in found}


def _read_table(
    table: Path, path_column: str | None, image_root: Path | None, chosen: dict[str, str]
) -> Listing:
    located = locate_near(table, {"path": path_column} if path_column else {}, image_root)
    sheet, is_none = located.sheet, chosen.get("subject", "").casefold() == NO_SUBJECTS
    places = match_columns(sheet.header, {} if is_none else chosen, str(table), required=())
    cells = {"path": located.paths, "label": [""] * len(located.paths)}
    for role in places.keys() & _About._fields:
        cells[role] = [joined(row[place] for place in places[role]) for row in sheet.rows.values()]
    rows = pd.DataFrame({role: text_column([cell.strip() for cell in own]) for role, own in cells.items()})
    if "domain" in rows:
        rows["domain"] = rows.groupby(rows["domain"].map(spelling_key))["domain"].transform("first")
    listing = file_listing(table.stem, rows, image_root or table.parent, [], "")
    spare = {} if chosen else columns_for([located], located.paths, is_spare)
    return with_subjects(replace(listing, spare_columns=spare))


def _distinct_names(places: Sequence[Path]) -> list[str]:
    """They reach the model's card, so they tell as little of the user's folders as will do."""
    paths = [place.resolve() for place in places]
    names = [path.name if path.is_dir() else path.stem for path in paths]
    for depth in range(1, max(len(path.parts) for path in paths)):
        counts = Counter(name for name, _ in set(zip(names, paths, strict=True)))
        names = [
            name if counts[name] == 1 else "/".join(path.parts[1:][-depth:])
            for name, path in zip(names, paths, strict=True)
        ]
    return names


def _require_enough(count: int) -> None:
    if count < FEWEST_IMAGES:
        raise UsageError(
            f"A student needs at least {FEWEST_IMAGES} different images, and these are {count}. "
            "Give some hundreds from each site. They need no labels."
        )
