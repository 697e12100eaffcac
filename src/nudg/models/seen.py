"""Which examples a model learnt from, so that no accuracy counts them.

The record tells who was in the data, so it lies in the run folder, and not in the model's, which is shared.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nudg.base.errors import first_line
from nudg.base.files import atomic_write
from nudg.base.seeds import digest
from nudg.data.catalog import Catalog
from nudg.data.checks.duplicates import cluster_copies
from nudg.data.checks.isolation import merged, only
from nudg.data.checks.similar_rows import cluster_vectors, random_planes
from nudg.data.listing import Rows
from nudg.data.spelling import spelling_key
from nudg.models.model_config import damaged, read_config
from nudg.models.saving import CONFIG, WEIGHTS, find_model
from nudg.models.upgrade import listed_digests

# A row for each example. Beside `digests` and `is_trained`, it has whatever else tells a copy or a subject.
# An array that is shorter than `digests` is of the last rows: a release listed only the digests of the first.
# It has `is_partial` if the model also learnt from examples of which there was no record.
Seen = Mapping[str, NDArray[Any]]

_FILE = "seen.npz"
_SKETCH_WIDTH, _BLOCK = 128, 8192


def store_seen(model: Path, seen: Seen | None) -> None:
    """Beside a saved model."""
    if seen is None:
        (model.parent / _FILE).unlink(missing_ok=True)
        return
    record: dict[str, Any] = {**seen, "model": weights_digest(model)}
    with atomic_write(model.parent / _FILE) as file:
        np.savez_compressed(file, **record)


def joined(earlier: Seen | None, added: Seen) -> Seen:
    """For a model that went on from another."""
    earlier = earlier or {"is_partial": np.array(True)}
    both = {name: np.concatenate([earlier.get(name, rows[:0]), rows]) for name, rows in added.items()}
    return {**both, "is_partial": np.array(True)} if "is_partial" in earlier else both


def read_seen(path: str | os.PathLike[str]) -> Seen | None:
    """Of a model or its run. It is None for a model that has left its run folder."""
    model = find_model(path)
    if (file := model.resolve().parent / _FILE).is_file():
        try:
            with np.load(file, allow_pickle=False) as stored:
                record = dict(stored)
        except Exception as error:  # zipfile, zlib and NumPy's header each have errors of their own.
            raise damaged(file, first_line(error)) from error
        if record.pop("model", None) == weights_digest(model):
            return record
    digests = listed_digests(model, read_config(model / CONFIG))
    return None if digests is None else {"digests": digests, "is_trained": np.ones(len(digests), bool)}


def overlap(seen: Seen, catalog: Catalog) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """For each row, whether it has a copy or a subject among those that trained; and among all those seen."""
    new, count = describe(catalog, np.arange(len(catalog))), len(seen["digests"])
    both = {name: np.concatenate([seen[name], new[name]]) for name in seen.keys() & new.keys()}
    groupings = [np.unique(both["digests"], return_inverse=True)[1], catalog.table["cluster"].to_numpy()]

    def beside(rows: NDArray[Any]) -> list[NDArray[Any]]:
        return [both[name][-len(rows) :] for name in ("digests", "labels", "domains")]

    if "subjects" in both:
        groupings.append(only(np.unique(both["subjects"], return_inverse=True)[1], both["subjects"] != 0))
    if "thumbnails" in both:
        digests, *strata = beside(both["thumbnails"])
        groupings.append(cluster_copies(digests, both["thumbnails"], *strata))
    if "sketches" in both:
        digests, *strata = beside(both["sketches"])
        _, firsts, exact = np.unique(digests, return_index=True, return_inverse=True)
        groupings.append(cluster_vectors(*(each[firsts] for each in (both["sketches"], *strata)))[exact])
    # The first rows, of which a grouping says nothing, each stand alone in it.
    whole = (np.r_[each.min() - 1 - np.arange(count + len(catalog) - len(each)), each] for each in groupings)
    known, own = np.split(merged(*whole), [count])
    return np.isin(own, known[seen["is_trained"]]), np.isin(own, known)


def describe(catalog: Catalog, rows: Rows) -> dict[str, Any]:
    """These rows' record, but for `is_trained`."""
    table = catalog.table.iloc[rows]
    names = {
        "labels": table["label"].map(spelling_key),
        "domains": table["domain"],
        "subjects": table["subject"],
    }
    found: dict[str, Any] = {"digests": catalog.digests[rows]}
    for key, column in names.items():
        found[key] = np.array([digest(name) if name else 0 for name in column], np.uint64)
    if (thumbnails := catalog.thumbnails(rows)) is not None:
        found["thumbnails"] = thumbnails
    if catalog.form.kind == "features":
        planes = random_planes(catalog.form.shape[0], _SKETCH_WIDTH)
        blocks = np.split(rows, range(_BLOCK, len(rows), _BLOCK))
        found["sketches"] = np.concatenate(
            [catalog.features(each) @ planes for each in blocks], dtype=np.float32
        )
    return found


def weights_digest(model: Path) -> str:
    return read_config(model / CONFIG).sha256.get(WEIGHTS, "")
