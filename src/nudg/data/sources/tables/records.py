"""Nested records as a table: a row for each image or vote, and a column such as `tag.label` for each key."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from nudg.base.errors import UsageError
from nudg.data.images.decoding import IMAGE_SUFFIXES
from nudg.data.sources.tables.columns import USUAL_NAMES, as_text, header_key, names_labels, usual_key
from nudg.data.sources.tables.documents import JSON_LINES, read_lines, read_tree
from nudg.data.sources.tables.exports import chosen_in, coco_images, label_studio_votes
from nudg.data.sources.tables.sheets import Sheet, names_an_image, sheet_of
from nudg.data.sources.vocabulary import names_annotator, split_of

Row = dict[str, str]

# A key with more values than this holds an outline, and a longer text is the image itself.
_MOST_VALUES, _LONGEST = 8, 2000


def read_records(path: Path) -> Sheet:
    try:
        lines = read_lines(path) if path.suffix.lower() in JSON_LINES else {}
        rows = [row for record in _records([*lines.values()] or read_tree(path)) for row in rows_of(record)]
    except (AttributeError, KeyError, TypeError, ValueError, RecursionError) as error:
        how = 'should hold a record for each image, such as {"path": ..., "label": ...}.'
        raise error if isinstance(error, UsageError) else UsageError(f"{path} {how}") from None
    if len(rows) == len(lines):
        return sheet_of_rows(path, dict(zip(lines, rows, strict=True)), "line")
    return sheet_of_rows(path, dict(enumerate(rows, start=1)), "record")


def sheet_of_rows(path: Path, rows: Mapping[int, Row], unit: str) -> Sheet:
    if not (header := list(dict.fromkeys(key for row in rows.values() for key in row))):
        raise UsageError(f"{path} is empty.")
    grid = {number: [row.get(key, "") for key in header] for number, row in rows.items()}
    if all(map(str.isdecimal, header)):
        return Sheet(path, header, grid, unit, None)
    return sheet_of(path, {0: header} | grid, unit)


def rows_of(record: Mapping[str, Any]) -> list[Row]:
    """One, unless the record holds the votes of several annotators."""
    for key, votes in record.items():
        if not (isinstance(votes, list) and votes):
            continue
        if key == "votes" and isinstance(votes[0], str):
            votes = [{"annotator": number, "label": label} for number, label in enumerate(votes)]
        if isinstance(votes[0], dict) and any(map(names_annotator, votes[0])):
            return [_flat({**record, key: vote}) for vote in votes]
    return [_flat(record)]


def _records(node: Any) -> list[dict[str, Any]]:
    """Find the images' records, however deep they are and whatever they are filed under."""
    if isinstance(node, list):
        return label_studio_votes(node) or list(map(_as_record, node))
    if {"images", "annotations", "categories"} <= node.keys():
        return coco_images(node)
    inner = {key: value for key, value in node.items() if isinstance(value, dict | list) and value}
    are_columns = len(inner) == len(node) and len(set(map(len, inner.values()))) == 1
    if are_columns and any(usual_key(key) in USUAL_NAMES["path"] for key in node):
        return pd.DataFrame(node, dtype=object).to_dict("records")
    splits = [key for key in inner if split_of(key) and not names_an_image([key])]
    if 1 < len(splits) <= _MOST_VALUES:
        return [record | {"split": key} for key in splits for record in _records(inner[key])]
    is_even = len(inner) == len(node) > 1 and len({_shape(value) for value in inner.values()}) == 1
    if is_even and all(isinstance(value, list) and isinstance(value[0], str) for value in inner.values()):
        names = {name for value in inner.values() for name in value}
        if len(names) > len(inner) and not any(map(names_labels, inner)):  # The files of each class.
            return [{"path": name, "label": key} for key, value in inner.items() for name in value]
    if not inner or names_an_image([*node][:1]) or (is_even and len(node) > 2):
        return [
            {"key": key} | it if isinstance(it, dict) else {"path": key, "label": it}
            for key, it in node.items()
        ]
    texts = {key: str(value).lower() for key, value in inner.items()}
    fullest = max(texts, key=lambda key: (sum(map(texts[key].count, IMAGE_SUFFIXES)), len(texts[key])))
    records = _records(inner.pop(fullest))
    by_id = {record.get("id"): record for record in records}
    for key, items in inner.items():  # Another list may speak of the images by their ids.
        for item in items:
            if isinstance(item, dict) and item.get("image_id", ()) in by_id:
                by_id[item["image_id"]].setdefault(key, []).append(item)
    return records


def _shape(value: Any) -> object:
    return next(iter(value)) if isinstance(value, dict) else type(value[0])


def _as_record(item: Any) -> dict[str, Any]:
    if isinstance(item, dict):
        return item
    cells = item if isinstance(item, list) else [item]
    return {str(place): cell for place, cell in enumerate(cells, start=1)}


def _flat(record: Mapping[str, Any]) -> Row:
    found: dict[str, dict[str, None]] = {}
    for key, node in record.items():
        for title, value in _leaves(header_key(key), node):
            found.setdefault(title, {})[value] = None
    return {title: as_text([*filter(None, values)][:_MOST_VALUES]) for title, values in found.items()}


def _leaves(title: str, node: Any) -> Iterator[tuple[str, str]]:
    if isinstance(node, dict) and (chosen := chosen_in(node)):
        node = chosen
    elif isinstance(node, dict) and (title == "flags" or names_labels(title)) and _are_flags(node):
        title, node = f"{title}.label", [name for name, flag in node.items() if flag in (True, "true")]
    if isinstance(node, dict):
        for key, value in node.items():
            yield from _leaves(f"{title}.{header_key(key)}", value)
    elif isinstance(node, list):
        for value in node or [None]:
            yield from _leaves(title, value)
    else:
        yield title, as_text(node)[:_LONGEST]


def _are_flags(node: Mapping[str, Any]) -> bool:
    return all(flag in (True, False, "true", "false") for flag in node.values())
