"""Join a table that names no images to one that does, by the ids that they share."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from nudg.data.sources.side_files.evidence import has_own_labels
from nudg.data.sources.tables.columns import has_role, header_key, is_spare, usual_key
from nudg.data.sources.tables.manifest import Located
from nudg.data.sources.tables.sheets import Sheet
from nudg.data.sources.vocabulary import is_of_labels, words

_ID_WORDS = ("id", "uid", "uuid", "key", "no", "number", "code", "idx", "index")
_IMAGE_IDS = {f"{thing}id" for thing in ("image", "img", "media", "photo", "picture", "file", "asset")}


def join(located: Located, other: Sheet, columns: Mapping[str, str]) -> Located | None:
    """With the other's columns, and a row for each match. A table that has labels keeps its own."""
    own = located.sheet
    if own.header_row is None and other.header_row and other.header[0] in own.column(0):
        other = other.without_header()
    if not (keys := list(_keys(own, other))):
        return None
    _, place, key = max(keys)
    titles = {at: title for at, title in enumerate(other.header) if at != key}
    if other.header_row is None:  # The file's name says what its one column is.
        name = other.path.stem
        titles = {1: f"{name}.label" if is_of_labels(name) else name}
    known = set(map(header_key, own.header))
    # A second answer for each image, as a model's output has, is no look-up of what this table's codes mean.
    is_by_image = len(set(own.column(place))) == len(set(located.paths))
    keeps_labels = own.usual_labels or (is_by_image and has_own_labels(located, columns))
    titles = {
        at: title
        for at, title in titles.items()
        if header_key(title) not in known
        and (not keeps_labels or is_spare(title) or any(has_role([title], *it) for it in columns.items()))
    }
    if not titles:
        return None
    matches: dict[str, dict[tuple[str, ...], None]] = {}
    for row in other.rows.values():
        matches.setdefault(row[key], {})[tuple(row[at] for at in titles)] = None
    matches.pop("", None)
    pairs = [
        (path, [*row, *cells])
        for path, row in zip(located.paths, own.rows.values(), strict=True)
        for cells in matches.get(row[place], [("",) * len(titles)])
    ]
    is_even = len(pairs) == len(own.rows)
    rows = dict(
        zip(own.rows if is_even else range(1, len(pairs) + 1), (row for _, row in pairs), strict=True)
    )
    sheet = replace(
        own, header=[*own.header, *titles.values()], rows=rows, unit=own.unit if is_even else "match"
    )
    return replace(
        located, sheet=replace(sheet, joined=(*own.joined, other.path)), paths=[it for it, _ in pairs]
    )


def _keys(own: Sheet, other: Sheet) -> Iterator[tuple[tuple[int, bool], int, int]]:
    """Each pair of columns that holds the same ids, with its merit: the finest ids are the images' own."""
    if other.header_row is None:
        pairs = [(0, 0)] if len(other.header) == 2 and own.header_row is None else []
    else:
        pairs = [
            (place, key)
            for place, title in enumerate(own.header)
            for key, name in enumerate(other.header)
            if _name_one_id(title, name)
        ]
    for place, key in pairs:
        ids, others = ([*filter(None, cells)] for cells in (own.column(place), other.column(key)))
        is_unique = len(set(ids)) == len(ids) or len(set(others)) == len(others)
        # Numbers that only count the rows, as those of classes do, also agree with some of the images'.
        needed = 0.9 if usual_key(other.header[key]) in ("id", "1") else 0.25
        if is_unique and ids and len(set(ids) & set(others)) >= needed * len(set(ids)):
            yield (len(set(ids)), usual_key(other.header[key]) != "id"), place, key


def _name_one_id(title: str, other: str) -> bool:
    keys = {usual_key(title), usual_key(other)}
    if len(keys) == 1:
        return keys.pop().endswith("id") or (words(title) or ("",))[-1] in _ID_WORDS or is_spare(title)
    return "id" in keys and not keys.isdisjoint(_IMAGE_IDS)
