"""JSON as a table: a list of records, a label for each file name, or an export of Label Studio or COCO."""

import io
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nudg.base.errors import UsageError
from nudg.base.files import read_user_text
from nudg.data.sources.tables.columns import as_text, header_key
from nudg.data.sources.tables.sheets import Sheet, sheet_of

Record = Mapping[str, Any]


def read_json(path: Path) -> Sheet:
    """Any file but a .json has a record on each line."""
    text = read_user_text(path)
    try:
        if path.suffix.lower() == ".json":
            return _sheet(path, dict(enumerate(_records(_parse(text, str(path))), start=1)), "record")
        lines = enumerate(io.StringIO(text, newline=None), start=1)
        return _sheet(path, {at: _parse(it, f"{path}, line {at},") for at, it in lines if it.strip()}, "line")
    except (AttributeError, KeyError, TypeError):
        raise UsageError(
            f'{path} should hold objects such as {{"path": ..., "label": ...}}, '
            "or be an export of Label Studio or in COCO's format."
        ) from None


def _parse(text: str, where: str) -> Any:
    try:
        return json.loads(text, parse_float=str, parse_int=str)
    except ValueError as error:
        raise UsageError(f"{where} is not JSON: {error}.") from error


def _records(content: Any) -> list[Record]:
    if isinstance(content, list):
        return [_task(item) if {"data", "annotations"} <= item.keys() else item for item in content]
    if {"images", "annotations", "categories"} <= content.keys():
        names = {category["id"]: category["name"] for category in content["categories"]}
        labels: dict[str, set[str]] = {}
        for annotation in content["annotations"]:
            labels.setdefault(annotation["image_id"], set()).add(names[annotation["category_id"]])
        return [image | {"label": sorted(labels.get(image["id"], ()))} for image in content["images"]]
    if any(isinstance(label, dict | list) for label in content.values()):
        raise TypeError
    return [{"path": name, "label": label} for name, label in content.items()]


def _task(task: Record) -> Record:
    """Label Studio's. Annotators who disagree give the image several labels."""
    results = [result for done in task["annotations"] for result in done["result"]]
    choices = {choice for result in results for choice in result["value"].get("choices", ())}
    return {**task["data"], "label": sorted(choices)}


def _sheet(path: Path, records: Mapping[int, Record], unit: str) -> Sheet:
    if not records:
        raise UsageError(f"{path} is empty.")
    keyed = {at: {header_key(key): value for key, value in it.items()} for at, it in records.items()}
    header = list(dict.fromkeys(key for record in keyed.values() for key in record))
    rows = {number: [as_text(record.get(key)) for key in header] for number, record in keyed.items()}
    return sheet_of(path, {0: header} | rows, unit)
