"""A file of features as data: embeddings of anything, or sensor readings."""

import hashlib
import zipfile
from collections.abc import Mapping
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
from nudg.data.listing import SOLE_DOMAIN, Listing, numeric_order, refuse_too_many
from nudg.data.sources.feature_arrays import FEATURES, Arrays, read_arrays, read_column, read_table_of
from nudg.data.sources.subjects import NO_SUBJECTS
from nudg.data.sources.tables.columns import ROLES, as_text, header_key, usable_rows
from nudg.data.sources.vocabulary import subject_named_by
from nudg.data.spelling import some_of

# `nudg embed` adds these, so that its file is split as the images themselves are.
_DIGESTS, _CLUSTERS = "image_digests", "image_clusters"
# And these, so that its class names are the same prior.
_NAMES, _NAME_FEATURES = "class_names", "class_name_features"


def read_feature_file(path: Path, columns: Mapping[str, str]) -> Listing:
    features, cells, arrays, unused = _read(path, columns)
    if "label" not in cells:
        raise UsageError(
            f"{path} has no 'labels'. Add them, or name the array that has them with --label-column."
        )
    table, problems = usable_rows(cells, [f"{path.name}[{row}]" for row in range(len(features))])
    if table.empty:
        raise UsageError(f"No row of {path} is complete. {problems[0] if problems else ''}")
    places = table["place"] = table.index.to_numpy()
    is_embedding = all(name in arrays and arrays[name].dtype == np.uint64 for name in (_DIGESTS, _CLUSTERS))
    if is_embedding:
        table["digest"], table["cluster"] = arrays[_DIGESTS][places], arrays[_CLUSTERS][places]
    else:
        table["digest"] = np.array([digest(features[place].tobytes()) for place in places], np.uint64)
    vectors = read_table_of(path, _NAMES, _NAME_FEATURES, features.shape[1]) if is_embedding else {}
    spare = {}
    for name in () if "subject" in columns else filter(subject_named_by, unused):
        try:
            if (values := read_column(path, name, len(features))) is not None:
                spare[name] = [_decoded(value) for value in values[places].tolist()]
        except UsageError as error:
            message = f"{error} If it holds no subjects, add --subject-column {NO_SUBJECTS}."
            problems.append(Problem("subject-column", "", message, "error"))
    unused = [name for name in unused if name not in spare]
    form = Form("features", features.shape[1:], is_embedding=is_embedding)
    return Listing(
        path.stem,
        table,
        problems=problems,
        reading=f"as {form}",
        otherwise=f"Not read: {some_of(unused)}. If one holds domains, name it with --domain-column."
        if unused and "domain" not in cells
        else "",
        form=form,
        examples=features,
        version="".join(hashlib.sha256(each.data).hexdigest() for each in (features, *vectors.values())),
        class_vectors=vectors,
        spare_columns=spare,
        class_order=() if is_embedding else numeric_order(table["label"]),
    )


def read_unlabelled(path: Path, path_column: str | None = None) -> tuple[list[str], NDArray[np.float32]]:
    """A name for each row, and the features."""
    features, cells, *_ = _read(path, {"path": path_column} if path_column else {}, ("path",))
    return cells["path"], features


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


def _read(
    path: Path, columns: Mapping[str, str], roles: tuple[str, ...] = ROLES
) -> tuple[NDArray[np.float32], dict[str, list[str]], Arrays, list[str]]:
    """Either format may name its arrays in the singular or the plural. Last come the names not read."""
    spellings = {
        role: [header_key(columns[role])] if role in columns else [f"{role}s", role] for role in roles
    }
    wanted = [*(name for names in spellings.values() for name in names), _DIGESTS, _CLUSTERS]
    features, arrays, present = read_arrays(path, wanted)
    refuse_too_many(len(features))
    cells = {}
    for role, names in spellings.items():
        found = [name for name in names if name in arrays]
        if len(found) > 1:
            raise UsageError(f"{path} has both '{found[0]}' and '{found[1]}'. Name one with --{role}-column.")
        if found:
            values = arrays[found[0]]
            if values.dtype.kind == "M":
                values = np.datetime_as_string(values, unit="auto")
            cells[role] = [_text(value, found[0], path) for value in values.tolist()]
        elif role in columns:
            raise UsageError(f"{path}: {unknown('column', columns[role], present)}")
    named = cells.get("path", [""] * len(features))
    cells["path"] = [name or f"{path.name}[{row}]" for row, name in enumerate(named)]
    return (
        features,
        cells,
        arrays,
        [name for name in present if header_key(name) not in [FEATURES, _NAMES, _NAME_FEATURES, *wanted]],
    )


def _text(value: object, name: str, path: Path) -> str:
    if isinstance(value, list) and len(value) > 1:
        raise UsageError(
            f"'{name}' in {path} has several values in a row, such as {value}. Give each row one."
        )
    return _decoded(value)


def _decoded(value: object) -> str:
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else as_text(value)
