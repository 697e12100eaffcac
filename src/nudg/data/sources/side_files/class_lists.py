"""The names of numbered classes, from a list such as `classes.txt`, `label_map.json` or `data.yaml`."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from nudg.base.errors import UsageError
from nudg.data.checks.problems import Problem
from nudg.data.listing import Listing, text_column
from nudg.data.sources.folders.walk import stem
from nudg.data.sources.tables.columns import names_labels, usual_key
from nudg.data.sources.tables.documents import DOCUMENTS, read_tree, read_unfenced
from nudg.data.sources.vocabulary import is_of_classes
from nudg.data.spelling import as_whole, some_of, spelling_key

Names = dict[int, str]

_TRIED = 100
_NAME = r'(?P<name>"[^"]+"|[^,;\t]+?)'
_FORMS = (
    re.compile(rf"(?P<number>\d+)(?:\s*[,;:=]\s*|\s+){_NAME}(?:[,;\t].*)?"),
    re.compile(rf"{_NAME}(?:\s*[,;:=]\s*|\s+)(?P<number>\d+)"),
)
_ID_THEN_LABEL = re.compile(r"(?:[^\s,;]*\d[^\s,;]*\s+|[^,;\t]+[,;\t])(.+)")


def with_class_names(listing: Listing, root: Path, files: Iterable[Path]) -> tuple[Listing, list[Path]]:
    """Name the classes if they are all numbers and a list has them all. Also gives the lists that did."""
    numbers = {label: as_whole(label) for label in listing.table["label"].unique()}
    counted = {label: int(number) for label, number in numbers.items() if number.isdecimal()}
    # A marker of a missing label, or a cell of several, is left for the checks.
    if not counted or any(label[0] not in "-[" for label in numbers.keys() - counted.keys()):
        return listing, []
    classes, images = (
        {*counted.values()},
        {stem(path.rpartition("/")[2]) for path in listing.table["path"][:_TRIED]},
    )
    lists = {path: read_class_list(path, min(classes), max(classes)) for path in files}
    lists = {
        path: it
        for path, it in lists.items()
        if it and images.isdisjoint(Path(name).stem for name in it.values())
    }
    # A much longer list is another task's, as ImageNet's would be.
    fitting = {
        path: it for path, it in lists.items() if classes <= it.keys() and len(it) <= 2 * len(classes) + 2
    }
    if not fitting:
        message = f"not used: its names do not fit the classes {some_of(counted)}."
        problems = [Problem("class-names", path.relative_to(root).as_posix(), message) for path in lists]
        return replace(listing, problems=listing.problems + problems), [*lists]
    if len({tuple(spelling_key(names[it]) for it in counted.values()) for names in fitting.values()}) > 1:
        raise UsageError(
            f"{' and '.join(map(str, fitting))} name the classes differently. Move all but one away."
        )
    path, names = next(iter(fitting.items()))
    named = {label: names[number] for label, number in counted.items()}
    labels = text_column([named.get(label, label) for label in listing.table["label"]])
    reading = f"{listing.reading}, with class names from {path.relative_to(root).as_posix()}"
    table = listing.table.assign(label=labels)
    return replace(listing, table=table, reading=reading, class_names=named), [*fitting]


def read_class_list(path: Path, lowest: int = 0, highest: int = 0) -> Names:
    """There are none if it is no such list. One without numbers counts from 0, unless only 1 fits."""
    is_named, suffix = is_of_classes(path.stem) or path.suffix == ".names", path.suffix.lower()
    found: Names | list[str] = {}
    with suppress(UsageError, OSError):
        if suffix in DOCUMENTS:
            found = _in_tree(read_tree(path), is_named)
        elif is_named and suffix in (".txt", ".csv", ".tsv", ".names"):
            found = _in_lines([line.strip() for line in read_unfenced(path).splitlines() if line.strip()])
    names = (
        found
        if isinstance(found, dict)
        else dict(enumerate(found, int(lowest > 0 and highest == len(found))))
    )
    return names if _are_names([*names.values()]) else {}


def _are_names(names: list[Any]) -> bool:
    are_texts = all(isinstance(name, str) and name.strip() for name in names)
    return are_texts and 1 < len(names) == len(set(names)) and not all(map(str.isdecimal, names))


def _in_lines(lines: list[str]) -> Names | list[str]:
    for form in _FORMS:
        found = [match for line in lines if (match := form.fullmatch(line))]
        if len(found) >= max(2, len(lines) - 1):  # The first may be a header.
            names = {int(match["number"]): match["name"].strip('"') for match in found}
            if len(names) == len(found) and _are_names([*names.values()]):
                return names
    rests = [match[1] for line in lines if (match := _ID_THEN_LABEL.fullmatch(line))]
    if len(set(rests)) < len(rests) >= len(lines) - 1:  # It labels images, and its labels repeat.
        return []
    return lines[1:] if lines and (names_labels(lines[0]) or usual_key(lines[0]) == "name") else lines


def _in_tree(node: Any, is_named: bool) -> Names | list[str]:
    """`is_named` says whether the key or the file that holds it is named for classes."""
    if isinstance(node, list) and is_named:
        names: list[Any] = [item.get("name") if isinstance(item, dict) else item for item in node]
        if all(isinstance(item, dict) and str(item.get("id")).isdecimal() for item in node):
            return {int(item["id"]): name for item, name in zip(node, names, strict=True)}
        return names
    if not isinstance(node, dict):
        return {}
    if is_named and all(map(str.isdecimal, node)):
        return {
            int(number): name[-1] if name and isinstance(name, list) else name
            for number, name in node.items()
        }
    if is_named and all(str(number).isdecimal() for number in node.values()):
        return (
            {int(number): name for name, number in node.items()} if len({*node.values()}) == len(node) else {}
        )
    inner = (_in_tree(value, True) for key, value in node.items() if is_of_classes(key))
    return next((it for it in inner if _are_names([*it.values()] if isinstance(it, dict) else it)), {})
