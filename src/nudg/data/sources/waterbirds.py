"""Waterbirds (Sagawa et al., ICLR 2020), with its own splits and its four groups."""

from pathlib import Path

import pandas as pd

from nudg.base.errors import UsageError
from nudg.data.checks.problems import Problem
from nudg.data.listing import Listing, file_listing
from nudg.data.sources.tables.columns import match_columns
from nudg.data.sources.tables.delimited import read_delimited

BIRDS, PLACES, SPLITS = ("landbird", "waterbird"), ("land", "water"), ("train", "validation", "test")
GROUPS = [f"{bird} on {place}" for bird in BIRDS for place in PLACES]
_OFFICIAL = {
    "train": [3498, 184, 56, 1057],
    "validation": [467, 466, 133, 133],
    "test": [2255, 2255, 642, 642],
}
_COLUMNS = {"path": "img_filename", "label": "y", "group": "place", "split": "split"}


def is_waterbirds(metadata: Path) -> bool:
    if metadata.name != "metadata.csv" or not metadata.is_file():
        return False
    with metadata.open("rb") as file:
        header = file.readline().lower()
    return b"img_filename" in header and b"place" in header


def read_waterbirds(metadata: Path, image_root: Path | None = None) -> Listing:
    sheet = read_delimited(metadata, list(_COLUMNS.values()))
    places = match_columns(sheet.header, _COLUMNS, str(metadata))
    table = pd.DataFrame({role: sheet.column(places[role][0]) for role in _COLUMNS}, [*sheet.rows])
    bird, place, split = (pd.to_numeric(table[role], "coerce") for role in ("label", "group", "split"))
    if len(odd := table.index[~(bird.isin([0, 1]) & place.isin([0, 1]) & split.isin([0, 1, 2]))]):
        raise UsageError(f"{metadata}, line {odd[0]}: y and place must be 0 or 1, and split 0, 1 or 2.")
    coded = {"label": (bird, BIRDS), "group": (2 * bird + place, GROUPS), "split": (split, SPLITS)}
    table = table.assign(**{role: at.map(dict(enumerate(names))) for role, (at, names) in coded.items()})
    table["path"] = table["path"].str.replace("\\", "/")

    problems = []
    for split, official in _OFFICIAL.items():
        counts = table["group"][table["split"] == split].value_counts().reindex(GROUPS, fill_value=0).tolist()
        if counts != official:
            message = (
                f"the {split} groups have {', '.join(map(str, counts))} images, and the official ones "
                f"{', '.join(map(str, official))}, so results are not comparable with published ones."
            )
            problems.append(Problem("benchmark-counts", metadata.name, message, "note"))
    reading = f"as Waterbirds, through {metadata.name}"
    return file_listing("Waterbirds", table, image_root or metadata.parent, problems, reading)
