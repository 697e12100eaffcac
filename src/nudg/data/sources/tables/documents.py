"""JSON, YAML and XML, as the same lists and dictionaries. Numbers stay text."""

import io
import json
import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import yaml

from nudg.base.errors import UsageError, first_line
from nudg.base.files import read_user_text

DOCUMENTS = (".json", ".xml", ".yaml", ".yml")
JSON_LINES = (".jsonl", ".ndjson", ".manifest")
_MOST_GROWTH = 100


def read_unfenced(path: Path) -> str:
    """Text that was copied from a chat or a notebook may still have its Markdown fence."""
    return re.sub(r"^```\w* *(?=\r|$)", "", read_user_text(path), flags=re.MULTILINE)


def read_tree(path: Path) -> Any:
    return _parse(read_unfenced(path), path.suffix.lower(), str(path))


def read_lines(path: Path) -> dict[int, Any]:
    """The record on each line, by the line's number."""
    lines = enumerate(io.StringIO(read_unfenced(path), newline=None), start=1)
    return {at: _parse(line, ".json", f"{path}, line {at},") for at, line in lines if line.strip()}


def _parse(text: str, suffix: str, where: str) -> Any:
    try:
        if suffix == ".json":
            return json.loads(text, parse_float=str, parse_int=str)
        if suffix == ".xml":
            return _tree_of(ElementTree.fromstring(text.strip()))
        tree = yaml.load(text, yaml.BaseLoader)  # This loader makes only text, lists and dictionaries.
        size = _size(tree, {})
    except (ValueError, ElementTree.ParseError, yaml.YAMLError, RecursionError) as error:
        raise UsageError(f"{where} is not {suffix[1:].upper()}: {first_line(error)}.") from error
    if size > _MOST_GROWTH * (len(text) + 1):
        raise UsageError(
            f"{where} grows over {_MOST_GROWTH} times by its YAML aliases. Save it without them."
        )
    return tree


def _size(node: Any, known: dict[int, int]) -> int:
    """Its length with every alias written out. What aliases share is measured once."""
    if not isinstance(node, dict | list):
        return len(node or "")
    if id(node) not in known:
        items = [*node, *node.values()] if isinstance(node, dict) else node
        known[id(node)] = sum(1 + _size(item, known) for item in items)
    return known[id(node)]


def _tree_of(element: ElementTree.Element) -> Any:
    text = (element.text or "").strip()
    if not (element.attrib or len(element)):
        return text
    children: dict[str, list[Any]] = {}
    for child in element:
        children.setdefault(child.tag.rpartition("}")[2], []).append(_tree_of(child))
    inner = {tag: found if len(found) > 1 else found[0] for tag, found in children.items()}
    return element.attrib | inner | ({"value": text} if text else {})
