"""Write a data folder from a few lines, and say in a few words how nudg reads it."""

import itertools
import re
import zlib
from collections import Counter
from pathlib import Path

from samples import catalog_of, picture, save


def expand(pattern):
    """The paths that a shell would make of `{a,b}/{1..3}.png`."""
    choices = []
    for index, piece in enumerate(re.split(r"\{(.*?)\}", pattern)):
        if span := index % 2 and re.fullmatch(r"(\d+)\.\.(\d+)", piece):
            choices.append([str(n).zfill(len(span[1])) for n in range(int(span[1]), int(span[2]) + 1)])
        else:
            choices.append(piece.split(",") if index % 2 else [piece])
    return list(map("".join, itertools.product(*choices)))


def write(*items, root="data"):
    """An item is a pattern of images, or a dict of text files. A `#` in a name is a number not used before.

    Images differ in content and in size, unless their paths differ only in what `<...>` encloses.
    """
    numbers = itertools.count(1000)
    for item in items:
        for name, text in item.items() if isinstance(item, dict) else ():
            Path(root, name).parent.mkdir(parents=True, exist_ok=True)
            Path(root, name).write_text(text, encoding="utf-8")
        for path in () if isinstance(item, dict) else expand(item):
            path = path.replace("#", str(next(numbers)))
            seed = zlib.crc32(re.sub("<.*?>", "", path).encode())
            save(picture(seed, size=(16 + seed % 9, 16 + seed % 11)), Path(root, re.sub("[<>]", "", path)))
    return Path(root)


def rows(header, pattern, *cycles, separator=","):
    """A table with a row for each name of the pattern. Each further column goes round its own values."""
    columns = [itertools.cycle(values.split(" ") if isinstance(values, str) else values) for values in cycles]
    lines = [separator.join(cells) for cells in zip(expand(pattern), *columns, strict=False)]
    return "\n".join([header] * bool(header) + lines) + "\n"


def summary(data, **options):
    """Such as `12: cat dog | in lab shop | test 4 train 8 | 6 subjects`, with only the parts that apply."""
    catalog = catalog_of(data, **options)
    assert not [str(problem) for problem in catalog.problems if problem.severity == "error"]
    table = catalog.table
    domains, splits = sorted(set(table["domain"])), Counter(filter(None, table["split"]))
    subjects = set(table["subject"]) - {""}
    parts = [
        f"{len(table)}: {' '.join(catalog.classes)}",
        f"in {' '.join(domains)}" * (len(domains) > 1),
        " ".join(f"{name} {splits[name]}" for name in sorted(splits)),
        f"{len(subjects)} subjects" * bool(subjects),
    ]
    return " | ".join(filter(None, parts))


def said(data, severity=None, **options):
    found = catalog_of(data, **options).problems
    return "\n".join(f"{it.kind} {it}" for it in found if severity in (None, it.severity))
