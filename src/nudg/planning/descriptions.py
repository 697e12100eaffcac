"""`--describe`: words for the classes, from a file or a dictionary."""

import csv
import io
import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from nudg.base.errors import UsageError
from nudg.base.files import read_user_text
from nudg.data.sources.tables.columns import USUAL_NAMES, usual_key

_HEADINGS = ("description", "descriptions", "words", "text", "prompt", "prompts", "caption")
_CLASSES = (*USUAL_NAMES["label"], "name")
_HOW = 'Give a line for each class, as in "tee: a short-sleeved T-shirt".'


def read_descriptions(given: Any) -> dict[str, list[str]]:
    """Each class's descriptions. A class may have several."""
    where = "describe" if isinstance(given, Mapping) else str(given)
    found: dict[str, list[str]] = {}
    for name, words in given.items() if isinstance(given, Mapping) else _pairs(Path(str(given)).expanduser()):
        texts = words if isinstance(words, list | tuple) else [words]
        if not texts or not all(isinstance(text, str) and text.strip() for text in (str(name), *texts)):
            raise UsageError(f"{where} has no words for the class '{name}'. {_HOW}")
        found.setdefault(str(name).strip(), []).extend(" ".join(text.split()) for text in texts)
    if not found:
        raise UsageError(f"{where} describes no class. {_HOW}")
    return dict(sorted(found.items()))


def _pairs(path: Path) -> list[tuple[str, Any]]:
    text, suffix = read_user_text(path), path.suffix.lower()
    try:
        if suffix in (".toml", ".json"):
            content = tomllib.loads(text) if suffix == ".toml" else json.loads(text)
            if not isinstance(content, dict):
                raise ValueError("it should map each class to its words")
            return list(content.items())
        return _rows(text) if suffix in (".csv", ".tsv") else list(_lines(text))
    except (ValueError, csv.Error) as error:
        raise UsageError(f"{path} cannot be read: {error}.") from error


def _rows(text: str) -> list[tuple[str, str]]:
    """The first separator in the file is its own, since a description may hold the others."""
    separator = found[0] if (found := re.search(r"[,;\t]", text)) else ","
    lines = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True)
    rows = [row for row in lines if any(map(str.strip, row))]
    header = [*map(usual_key, rows[0])] if rows else []
    names, words = (
        [at for at, cell in enumerate(header) if cell in usual] for usual in (_CLASSES, _HEADINGS)
    )
    if not (words or header[1:2] == ["name"]):
        return [(row[0], ", ".join(filter(str.strip, row[1:]))) for row in rows]
    # Where the words are last, their own commas need no quotes.
    first = words[0] if words else 1
    name = names[0] if names else int(first == 0)
    cells = slice(first, None if first == len(header) - 1 else first + 1)
    return [("".join(row[name : name + 1]), ", ".join(filter(str.strip, row[cells]))) for row in rows[1:]]


def _lines(text: str) -> Iterator[tuple[str, str]]:
    for line in map(str.strip, text.splitlines()):
        if line and not line.startswith("#"):
            name, _, words = line.partition(found[0] if (found := re.search(r"[:=\t]", line)) else ",")
            yield name.strip(" \"'"), words.strip(" \"'")
