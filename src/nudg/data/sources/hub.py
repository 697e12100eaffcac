"""Hugging Face data sets, from the hub or from their Parquet files, with the images inside the table."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from nudg.base.errors import UsageError, first_line, import_extra
from nudg.base.seeds import digest
from nudg.data.listing import SPLIT_NAMES, Listing, refuse_too_many, text_column
from nudg.data.sources.tables.columns import as_text, header_key, is_spare, joined, match_columns, usable_rows
from nudg.data.sources.tables.split_columns import split_cells


def read_hub(name: str, columns: Mapping[str, str]) -> Listing:
    datasets = import_extra("datasets", "hub", "Reading a Hugging Face data set")
    try:
        parts = datasets.load_dataset(name)
    except Exception as error:  # The library wraps network, access and format errors in many kinds.
        raise UsageError(f"Cannot load the Hugging Face data set '{name}': {first_line(error)}") from error
    return _listing(name.rpartition("/")[2], parts, columns)


def holds_images(path: Path) -> bool:
    """Whether a Parquet file has the images in it, rather than their paths."""
    try:
        return any(_is_image_type(column.type) for column in pq.read_schema(path))
    except pa.ArrowException as error:
        raise UsageError(f"{path} cannot be read as Parquet: {first_line(error)}") from error


def read_parquet_files(root: Path, files: list[Path], columns: Mapping[str, str]) -> Listing:
    """A file's split is in its name or its folder's, as in `data/train-00000-of-00002.parquet`."""
    datasets = import_extra("datasets", "hub", "Reading images from Parquet")
    by_split: dict[str, list[str]] = {}
    for file in files:
        words = re.split(r"[^a-z]+", str(file.relative_to(root)).lower())
        split = next((SPLIT_NAMES[word] for word in reversed(words) if word in SPLIT_NAMES), "")
        by_split.setdefault(split, []).append(str(file))
    if "" in by_split and len(by_split) > 1:
        raise UsageError(
            f"Cannot tell the split of {by_split[''][0]}. Put train, validation or test in its name, "
            "or move it away."
        )
    try:
        parts = {split or "train": datasets.Dataset.from_parquet(paths) for split, paths in by_split.items()}
    except datasets.exceptions.DatasetsError as error:
        cause = first_line(error.__cause__ or error)
        raise UsageError(f"The Parquet files in {root} are not one data set: {cause}") from error
    return _listing(root.resolve().name.removesuffix(".parquet"), parts, columns)


def _is_image_type(kind: Any) -> bool:
    is_bytes = pa.types.is_binary(kind) or pa.types.is_large_binary(kind)
    return is_bytes or (pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0)


def _listing(name: str, parts: Mapping[str, Any], columns: Mapping[str, str]) -> Listing:
    refuse_too_many(sum(map(len, parts.values())))
    schema = {column.name: column.type for part in parts.values() for column in part.data.schema}
    header, of_images = [*schema], [title for title in schema if _is_image_type(schema[title])]
    default = "image" if "image" in map(header_key, header) or len(of_images) != 1 else of_images[0]
    places = match_columns(header, {"path": default, **columns}, name)
    if len(places["label"]) > 1:
        raise UsageError(f"The labels of {name} must be in one column. Name it with --label-column.")
    image_column = header[places.pop("path")[0]]
    if image_column not in of_images or any(image_column not in part.features for part in parts.values()):
        raise UsageError(f"The column '{image_column}' of {name} holds no images. Use --path-column.")

    def text(title: str) -> list[str]:
        return [cell for part in parts.values() for cell in _column_text(part, title)]

    rows = [(split, row) for split, part in parts.items() for row in range(len(part))]
    cells = {"path": [f"{split}[{row}]" for split, row in rows]}
    if len(parts) > 1:
        cells["split"] = [split for split, _ in rows]
    for role, indices in places.items():
        cells[role] = [*map(joined, zip(*(text(header[index]) for index in indices), strict=True))]
    if "split" in places:
        cells["split"] = split_cells({header[places["split"][0]]: cells["split"]})
    table, problems = usable_rows(cells, cells["path"])
    kept = table.index.tolist()
    versions = {
        split: " ".join(_file_stamp(Path(file["filename"])) for file in part.cache_files)
        for split, part in parts.items()
    }
    column = pa.chunked_array([chunk for part in parts.values() for chunk in part.data[image_column].chunks])
    is_struct = pa.types.is_struct(column.type)
    is_embedded = pc.is_valid(pc.struct_field(column, "bytes") if is_struct else column).to_pylist()
    # These reach another process as their files' names, where a column would take all its images along.
    tables = {split: part.data for split, part in parts.items()}

    def fetch(row: int) -> Path | bytes:
        split, place = rows[kept[row]]
        cell = tables[split][image_column][place].as_py()
        if isinstance(cell, dict):
            return cell["bytes"] or (Path(cell["path"]) if cell.get("path") else b"")
        return cell or b""

    def stamp(row: int) -> str:
        if (version := versions[rows[kept[row]][0]]) and is_embedded[kept[row]]:
            return f"{version} {image_column} {cells['path'][kept[row]]}"
        # No file of the library's vouches for a table that is held in memory, or for a file that it names.
        source = fetch(row)
        return _file_stamp(source) if isinstance(source, Path) else f"content {digest(source)}"

    labels = header[places["label"][0]]
    reading = f"through the table {name} (images from column '{image_column}', labels from '{labels}')"
    titles = (title for title in header if is_spare(title) and title not in (*of_images, labels))
    spare = {title: text_column(text(title))[kept].tolist() for title in titles}
    listing = Listing(name, table, fetch, stamp, problems, reading=reading, spare_columns=spare)
    listing.from_hub = listing.has_typed_labels = True
    return listing


def _file_stamp(path: Path) -> str:
    status = path.stat()
    return f"{path.absolute()} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _column_text(part: Any, column: str) -> list[str]:
    if column not in part.features:
        return [""] * len(part)
    values = part.data.column(column).to_pylist()
    names = getattr(part.features[column], "names", None)
    if names is None:
        return [as_text(value) for value in values]
    return ["" if value is None or value < 0 else names[value] for value in values]
