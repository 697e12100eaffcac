"""Refuse a file by the sizes in its header, before any memory is set aside for them."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from nudg.base.errors import UsageError
from nudg.base.machine import memory_size
from nudg.data.listing import refuse_too_many

# Arrow's copy of a value, its place in a list, and the copy that nudg makes of it.
_BYTES_FOR_A_VALUE = 12


def require_memory(path: Path, needed: int) -> None:
    if needed > (size := memory_size()):
        raise UsageError(
            f"{path} needs {needed / 2**30:,.1f} GiB of memory, and there are {size / 2**30:,.1f}. "
            "Use a part of it, or a machine with more memory."
        )


def read_parquet(path: Path, columns: Sequence[str] | None = None) -> pa.Table:
    """A few bytes of Parquet can stand for any number of equal values, so the file's size says nothing."""
    about = pq.read_metadata(path)
    groups = [about.row_group(index) for index in range(about.num_row_groups)]
    refuse_too_many(max(about.num_rows, sum(group.num_rows for group in groups)))
    chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
    starts = ("",) if columns is None else tuple(f"{name}." for name in columns)
    read = [chunk for chunk in chunks if f"{chunk.path_in_schema}.".startswith(starts)]
    require_memory(
        path, sum(max(chunk.total_uncompressed_size, _BYTES_FOR_A_VALUE * chunk.num_values) for chunk in read)
    )
    return pq.read_table(path, columns=columns)
