"""The arrays in a file of features: a .npz, or a Parquet table with a list of numbers in each row."""

import lzma
import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute
import pyarrow.parquet
from numpy.lib import format as npy
from numpy.typing import NDArray

from nudg.base.errors import UsageError, first_line
from nudg.data.listing import refuse_too_many
from nudg.data.sources.claimed_sizes import read_parquet, require_memory, within_memory

FEATURES = "features"
Arrays = dict[str, NDArray[Any]]
# Of the file, its compression, and a header, which reaches Python's own parser.
_DAMAGE = (
    *(OSError, EOFError, pa.ArrowException),
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, RuntimeError),
    *(ValueError, TypeError, OverflowError, SyntaxError, tokenize.TokenError),
)


def is_feature_file(path: Path) -> bool:
    if path.suffix.lower() != ".parquet" or not path.is_file():
        return path.suffix.lower() in (".npz", ".npy") and path.is_file()
    try:
        return FEATURES in map(_key, pyarrow.parquet.read_schema(path).names)
    except (OSError, pa.ArrowException):  # The reader of manifests says what is wrong with it.
        return False


def read_arrays(path: Path, wanted: Iterable[str]) -> tuple[NDArray[np.float32], Arrays, list[str]]:
    """The n×d features; those of the `wanted` arrays that are there, by lower-case name; and every name."""
    arrays, names = _read(path, {FEATURES, *map(_key, wanted)})
    if len(set(map(_key, names))) < len(names):
        raise UsageError(f"{path} has names that differ only in case: {', '.join(names)}. Rename one.")
    if FEATURES not in arrays:
        raise UsageError(
            f"{path} has no array named 'features', only {', '.join(names) or 'nothing'}. Write it with "
            "numpy.savez(file, features=..., labels=..., domains=...)."
        )
    with within_memory(path):
        features = _checked(arrays.pop(FEATURES), path)
    for name, values in arrays.items():
        if values.shape not in ((len(features),), (len(features), 1)):
            raise UsageError(
                f"'{name}' in {path} has the shape {values.shape}. It needs one value for each of the "
                f"{len(features):,} rows of features."
            )
    return features, {name: values.reshape(-1) for name, values in arrays.items()}, names


def read_column(path: Path, name: str, rows: int) -> NDArray[Any] | None:
    """A further array, if it has one value for each row."""
    values = _read(path, {_key(name)})[0][_key(name)]
    return values.reshape(-1) if values.shape in ((rows,), (rows, 1)) else None


def read_table_of(path: Path, keys: str, rows: str, width: int) -> dict[str, NDArray[np.float32]]:
    """Two further arrays of a .npz, as a row for each key. It is empty if the rows have another width."""
    arrays = _read(path, {keys, rows})[0] if path.suffix.lower() == ".npz" else {}
    if len(arrays) < 2 or arrays[rows].shape != (arrays[keys].size, width):
        return {}
    return dict(zip(map(str, arrays[keys].flat), _checked(arrays[rows], path), strict=True))


def _read(path: Path, wanted: set[str]) -> tuple[Arrays, list[str]]:
    try:
        with within_memory(path):
            return (_read_parquet if path.suffix.lower() == ".parquet" else _read_npz)(path, wanted)
    except UsageError:
        raise
    except _DAMAGE as error:
        raise UsageError(f"{path} is damaged or incomplete ({first_line(error)}). Write it again.") from error


def _key(name: str) -> str:
    return name.strip().casefold()


def _read_npz(path: Path, wanted: set[str]) -> tuple[Arrays, list[str]]:
    if not zipfile.is_zipfile(path):
        raise UsageError(
            f"{path} is not a whole .npz file. Write it with numpy.savez(file, features=..., labels=...)."
        )
    with zipfile.ZipFile(path) as archive:
        members = {item.filename.removesuffix(".npy"): item for item in archive.infolist()}
        chosen = {name: item for name, item in members.items() if _key(name) in wanted}
        require_memory(path, sum(_memory_for(name, archive, item, path) for name, item in chosen.items()))
        arrays = {}
        for name, item in chosen.items():
            with archive.open(item) as file:
                arrays[_key(name)] = npy.read_array(file, allow_pickle=False)
    return arrays, list(members)


def _memory_for(name: str, archive: zipfile.ZipFile, item: zipfile.ZipInfo, path: Path) -> int:
    """The bytes that an array will take, by its header. One that cannot be read is refused."""
    with archive.open(item) as file:
        is_first_version = npy.read_magic(file) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0)(file)
        held = item.file_size - file.tell()
    is_features, count = _key(name) == FEATURES, math.prod(shape)
    if dtype.hasobject:
        fix = "n×d numbers, with no ragged rows" if is_features else "numpy.array(values, dtype=str)"
        raise UsageError(
            f"'{name}' in {path} holds pickled Python objects, which nudg never opens, since "
            f"they can run code. Save it as {fix}."
        )
    if (claimed := count * dtype.itemsize) > held:
        raise EOFError(f"the header of '{name}' claims {claimed:,} bytes, and it holds {held:,}")
    if not is_features:
        return claimed
    refuse_too_many(shape[0] if len(shape) == 2 else 0)
    # `_checked` takes a byte for each number, and a copy unless they are float32 already.
    return claimed + count * (1 if dtype == np.float32 else 5)


def _read_parquet(path: Path, wanted: set[str]) -> tuple[Arrays, list[str]]:
    names = pyarrow.parquet.read_schema(path).names
    table = read_parquet(path, [name for name in names if _key(name) in wanted])
    arrays = {
        _key(name): _stacked(column, path)
        if _key(name) == FEATURES
        else np.fromiter(column.to_pylist(), object)
        for name, column in zip(table.column_names, table.columns, strict=True)
    }
    return arrays, names


def _stacked(column: Any, path: Path) -> NDArray[Any]:
    if not isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        raise UsageError(f"'features' in {path} holds {column.type}. Each row needs a list of numbers.")
    lengths = pyarrow.compute.list_value_length(column).fill_null(0).to_numpy()
    width = int(np.median(lengths)) if len(lengths) else 0
    if len(odd := np.flatnonzero(lengths != width)):
        raise UsageError(
            f"The features in {path} are ragged: row {odd[0]} has {lengths[odd[0]]} numbers, and most have "
            f"{width}. Give every row the same number."
        )
    return pyarrow.compute.list_flatten(column).to_numpy().reshape(len(lengths), width)


def _checked(stored: NDArray[Any], path: Path) -> NDArray[np.float32]:
    if stored.dtype.kind not in "fiub":
        raise UsageError(f"'features' in {path} holds {stored.dtype.name} values, and needs real numbers.")
    if stored.ndim != 2 or not stored.size:
        raise UsageError(
            f"'features' in {path} has the shape {stored.shape}. It needs a row of numbers for each example, "
            "n×d. In Python, a torch Dataset can hold any shape."
        )
    with np.errstate(over="ignore"):
        features = np.ascontiguousarray(stored, np.float32)
    if len(rows := np.flatnonzero(~np.isfinite(features).all(1))):
        column = np.flatnonzero(~np.isfinite(features[rows[0]]))[0]
        value = stored[rows[0], column]
        fault = "NaN" if np.isnan(value) else "infinite" if np.isinf(value) else "too large for float32"
        raise UsageError(
            f"The features in {path} are not finite in {len(rows):,} of {len(features):,} rows: column "
            f"{column} of row {rows[0]}, counting from 0, is {fault}. Fill those values in, or drop the rows."
        )
    return features
