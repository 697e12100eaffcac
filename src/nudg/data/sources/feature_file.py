"""A file of features as data: embeddings of anything, or sensor readings."""

import hashlib
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nudg.base.errors import UsageError, unknown
from nudg.base.ownership import MARK, write_output
from nudg.base.seeds import digest
from nudg.data.catalog import Catalog
from nudg.data.checks.problems import Problem
from nudg.data.form import Form
from nudg.data.listing import NONE, SOLE_DOMAIN, Listing, numeric_order, text_column
from nudg.data.sources.feature_arrays import FEATURES, Arrays, checked_features
from nudg.data.sources.tables.cells import as_meant
from nudg.data.sources.tables.columns import ROLES, as_text, header_key, usable_rows
from nudg.data.sources.tables.split_columns import may_hold_splits, split_cells
from nudg.data.sources.vocabulary import subject_named_by
from nudg.data.spelling import some_of

# `nudg embed` adds these, so that its file is split as the images themselves are.
_DIGESTS, _CLUSTERS = "image_digests", "image_clusters"
# And these, so that its class names are the same prior.
_NAMES, _NAME_FEATURES = "class_names", "class_name_features"


def read_feature_file(path: Path, columns: Mapping[str, str]) -> Listing:
    arrays = Arrays(path)
    features, keys = arrays.features, {role: key for role in ROLES if (key := _key(arrays, role, columns))}
    if "label" not in keys:
        raise UsageError(f"{path} has no 'labels'. Add them, or name their array with --label-column.")
    cells = {role: _cells(arrays, key) for role, key in keys.items()} | {"path": _paths(arrays, columns)}
    cells["label"] = as_meant(cells["label"])
    if "split" in keys:
        cells["split"] = split_cells({keys["split"]: cells["split"]})
    table, problems = usable_rows(cells, [f"{path.name}[{row}]" for row in range(len(features))])
    if table.empty:
        raise UsageError(f"No row of {path} is complete. {problems[0] if problems else ''}")
    places = table["place"] = table.index.to_numpy()
    form, vectors = Form("features", features.shape[1:]), {}
    if _is_embedding(arrays):
        form = replace(form, is_embedding=True)
        table["digest"], table["cluster"] = arrays.column(_DIGESTS)[places], arrays.column(_CLUSTERS)[places]
        if {_NAMES, _NAME_FEATURES} <= arrays.names.keys() and arrays[_NAME_FEATURES].shape[1:] == form.shape:
            vectors = dict(
                zip(arrays[_NAMES].tolist(), checked_features(arrays[_NAME_FEATURES], path), strict=False)
            )
    else:
        table["digest"] = np.array([digest(features[place].tobytes()) for place in places], np.uint64)
    read = {FEATURES, _DIGESTS, _CLUSTERS, _NAMES, _NAME_FEATURES, *keys.values()}
    unused, spare = {name: key for key, name in arrays.names.items() if key not in read}, {}
    for name in unused:
        role = "split" if may_hold_splits(name) else "subject" if subject_named_by(name) else None
        if not role or role in columns:
            continue
        try:
            if len(arrays[unused[name]].reshape(-1)) == len(features):
                spare[name] = text_column(_cells(arrays, unused[name]))[places].tolist()
        except UsageError as error:
            message = f"{error} If it holds no {role}s, add --{role}-column {NONE}."
            problems.append(Problem(f"{role}-column", "", message, "error"))
    listing = Listing(path.stem, table, problems=problems, reading=f"as {form}", form=form, examples=features)
    listing.version = "".join(hashlib.sha256(each.data).hexdigest() for each in (features, *vectors.values()))
    listing.class_vectors, listing.spare_columns = vectors, spare
    listing.class_order = () if form.is_embedding else numeric_order(table["label"])
    if (rest := unused.keys() - spare.keys()) and "domain" not in keys:
        listing.otherwise = f"Not read: {some_of(rest)}. If one holds domains, name it with --domain-column."
    return listing


def read_unlabelled(path: Path, path_column: str | None = None) -> tuple[list[str], NDArray[np.float32]]:
    """A name for each row, and the features."""
    arrays = Arrays(path)
    return _paths(arrays, {"path": path_column} if path_column else {}), arrays.features


def image_digests(paths: Iterable[Path], path_column: str | None) -> dict[str, int]:
    """By its name, the digest of the image of each row that `nudg embed` wrote."""
    found: dict[str, int] = {}
    for arrays in filter(_is_embedding, map(Arrays, paths)):
        names = _paths(arrays, {"path": path_column} if path_column else {})
        found.update(zip(names, arrays.column(_DIGESTS).tolist(), strict=True))
    return found


def write_feature_file(
    path: Path,
    catalog: Catalog,
    features: NDArray[np.float32],
    class_vectors: NDArray[np.float32] | None = None,
) -> None:
    table = catalog.table
    arrays: dict[str, Any] = {
        f"{role}s": np.array(table[role].tolist(), str)
        for role in ROLES
        if set(table[role]) - {"", SOLE_DOMAIN if role == "domain" else ""}
    }
    if catalog.form.is_images or catalog.form.is_embedding:
        # Named by a digest, clusters stay apart when a user joins two files.
        clusters = table.groupby("cluster")["digest"].transform("min").to_numpy(np.uint64)
        arrays |= {_DIGESTS: catalog.digests, _CLUSTERS: clusters}
    if class_vectors is not None:
        arrays |= {_NAMES: np.array(catalog.classes, str), _NAME_FEATURES: class_vectors}
    with write_output(path) as file:
        np.savez(file, features=features, **arrays)
        # Not an array, so that a file which a user makes from this one's arrays does not have it.
        with zipfile.ZipFile(file, "a") as archive:
            archive.comment = MARK.encode()


def _is_embedding(arrays: Arrays) -> bool:
    return all(key in arrays.names and arrays[key].dtype == np.uint64 for key in (_DIGESTS, _CLUSTERS))


def _key(arrays: Arrays, role: str, columns: Mapping[str, str]) -> str | None:
    """Either format may name its arrays in the singular or the plural."""
    spellings = [header_key(columns[role])] if role in columns else [f"{role}s", role]
    found = [key for key in spellings if key in arrays.names]
    if len(found) > 1:
        raise UsageError(f"{arrays.path} has both '{role}s' and '{role}'. Name one with --{role}-column.")
    if not found and columns.get(role, NONE) != NONE:
        raise UsageError(f"{arrays.path}: {unknown('column', columns[role], arrays.names.values())}")
    return found[0] if found else None


def _paths(arrays: Arrays, columns: Mapping[str, str]) -> list[str]:
    named = _cells(arrays, key) if (key := _key(arrays, "path", columns)) else [""] * len(arrays.features)
    return [name or f"{arrays.path.name}[{row}]" for row, name in enumerate(named)]


def _cells(arrays: Arrays, key: str) -> list[str]:
    column = arrays.column(key)
    values = (np.datetime_as_string(column, unit="auto") if column.dtype.kind == "M" else column).tolist()
    if several := next((value for value in values if isinstance(value, list) and len(value) > 1), None):
        raise UsageError(f"'{key}' in {arrays.path} has rows such as {several}. Give each row one value.")
    return [it.decode(errors="surrogateescape") if isinstance(it, bytes) else as_text(it) for it in values]
