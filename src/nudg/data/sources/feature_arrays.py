"""The arrays in a file of features: a .npz, or a Parquet table with a list of numbers in each row."""

import lzma
import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute
import pyarrow.parquet
from numpy.lib import format as npy
from numpy.lib.npyio import NpzFile
from numpy.typing import NDArray

from nudg.base.errors import UsageError, first_line
from nudg.data.listing import refuse_too_many
from nudg.data.sources.claimed_sizes import read_parquet, require_memory
from nudg.data.sources.tables.columns import header_key

FEATURES = "features"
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
        return FEATURES in map(header_key, pyarrow.parquet.read_schema(path).names)
    except (OSError, pa.ArrowException):  # The reader of manifests says what is wrong with it.
        return False


class Arrays:
    """The n×d `features`, and the other arrays, which are read only when they are asked for.

    Attributes:
        names: Each array's name as it is stored, by its name in lower case.
    """

    def __init__(self, path: Path) -> None:
        self.path, self._is_table = path, path.suffix.lower() == ".parquet"
        how = "Write it with numpy.savez(file, features=..., labels=..., domains=...)."
        if not (self._is_table or zipfile.is_zipfile(path)):
            raise UsageError(f"{path} is not a whole .npz file. {how}")
        with self._reading(), path.open("rb") as file:
            stored = pyarrow.parquet.read_schema(file).names if self._is_table else NpzFile(file).files
        self.names: dict[str, str] = {header_key(name): name for name in stored}
        if len(self.names) < len(stored):
            raise UsageError(f"{path} has names that differ only in case: {', '.join(stored)}. Rename one.")
        if FEATURES not in self.names:
            raise UsageError(f"{path} has no array named 'features', only {', '.join(stored)}. {how}")
        with self._reading():
            self.features = checked_features(self[FEATURES], path)
        refuse_too_many(len(self.features))

    def __getitem__(self, key: str) -> NDArray[Any]:
        with self._reading():
            if not self._is_table:
                return _read_npz(self.path, self.names[key])
            column = read_parquet(self.path, [self.names[key]]).column(0)
            return _stacked(column, self.path) if key == FEATURES else np.fromiter(column.to_pylist(), object)

    def column(self, key: str) -> NDArray[Any]:
        values, rows = self[key], len(self.features)
        if values.shape not in ((rows,), (rows, 1)):
            raise UsageError(
                f"'{key}' in {self.path} has the shape {values.shape}. It needs one value for each of the "
                f"{rows:,} rows of features."
            )
        return values.reshape(-1)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except MemoryError:  # Under a limit that is lower than the machine's, such as `ulimit -v` sets.
            raise UsageError(
                f"{self.path} does not fit in the memory that is free. Use a part of it."
            ) from None
        except UsageError:
            raise
        except _DAMAGE as error:
            cause = first_line(error)
            raise UsageError(f"{self.path} is damaged or incomplete ({cause}). Write it again.") from error


def _read_npz(path: Path, name: str) -> NDArray[Any]:
    """An array is refused by its header, before any memory is set aside for it."""
    with zipfile.ZipFile(path) as archive:
        item = next(item for item in archive.infolist() if item.filename.removesuffix(".npy") == name)
        with archive.open(item) as file:
            is_first = npy.read_magic(file) == (1, 0)
            shape, _, dtype = (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(file)
            count, held = math.prod(shape), item.file_size - file.tell()
            if dtype.hasobject:
                raise UsageError(
                    f"'{name}' in {path} holds pickled Python objects, which nudg never opens, since they "
                    "can run code. Save text as numpy.array(values, dtype=str), and numbers in even rows."
                )
            if (claimed := count * dtype.itemsize) > held:
                raise EOFError(f"the header of '{name}' claims {claimed:,} bytes, and it holds {held:,}")
            # `checked_features` takes a byte for each number, and a copy unless they are float32 already.
            require_memory(path, claimed + count * (1 if dtype == np.float32 else 5))
            file.seek(0)
            return npy.read_array(file, allow_pickle=False)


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


def checked_features(stored: NDArray[Any], path: Path) -> NDArray[np.float32]:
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
