"""Labels and splits in the images' own names, as in `cat.0.jpg`: a pattern reads them, and a sign asks."""

import random
import re
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import product

from nudg.data.sources.folders.walk import stem
from nudg.data.sources.vocabulary import are_contexts, are_domains, name_splits, names_no_class, words
from nudg.data.spelling import some_of, spelling_key

_SAMPLE = 200
_SEPARATORS = " _.-()"
_SIGNS = {"*": ".*?", "#": r"(?<!\d)\d++", "_": "[ _.-]"}
# Where a word may stand: before or after some numbers, or between separators.
_PLACES = (
    *(f"{'*#' * before}{{class}}{rest}" for before, rest in product(range(4), ("#*", ""))),
    *(f"{'*_' * before}{{class}}{rest}" for before, rest in product(range(3), ("_*", ""))),
)
_AFTER_A_TITLE = ("*class{class}", "*label{class}")
_NEARLY_ALL = 0.9


def roles_in_pattern(pattern: str) -> list[str]:
    return re.findall(r"\{(.*?)\}", pattern)


def read_names(pattern: str, names: Sequence[str]) -> list[dict[str, str]]:
    """What each name gives for each role of the pattern. It is empty if the name does not fit."""
    pieces = re.findall(r"\{\w+\}|.", pattern.replace("{_}", "*"))
    parts = (f"(?P<{it[1:-1]}>.+?)" if len(it) > 1 else _SIGNS.get(it, re.escape(it)) for it in pieces)
    form = re.compile("".join(parts), re.IGNORECASE)
    matches = (form.fullmatch(stem(name)) or form.fullmatch(name) for name in names)
    found = [
        {role: text.strip(_SEPARATORS) for role, text in it.groupdict().items()} if it else {}
        for it in matches
    ]
    return [roles if all(roles.values()) else {} for roles in found]


def find_pattern(classes: Mapping[str, str], role: str) -> tuple[str, str] | None:
    """A pattern whose `class` or `split` sorts these images otherwise than their folders do, and its values.

    Args:
        classes: For each image's path, the class that its folder would give, or "".
    """
    sample = random.Random(0).sample([*classes], min(_SAMPLE, len(classes)))
    classes = {path: classes[path] for path in sample}
    names = [path.rpartition("/")[2] for path in classes]
    named_for_folder = sum(map(_mentions, names, classes.values()))
    if role == "class" and 2 * named_for_folder > len(names):
        return None
    for pattern in (*_AFTER_A_TITLE, *_PLACES):
        found = zip(read_names(pattern, names), classes.values(), strict=True)
        pairs = [(roles["class"], label) for roles, label in found if roles]
        values = {value for value, _ in pairs}
        if len(pairs) < _NEARLY_ALL * len(names) or not 1 < len(values) <= len(pairs) / 2:
            continue
        splits = name_splits(values)
        are_splits = len(splits) == len(values) and len(set(splits.values())) > 1
        if role == "split":
            fits = are_splits
        else:
            fits = not are_splits and (pattern in _AFTER_A_TITLE or _may_be_classes(pairs))
        if fits and _cross_the_folders(pairs):
            return pattern.replace("{class}", f"{{{role}}}"), some_of(values, 3)
    return None


def layout_flag(*levels: str) -> str:
    return f"--layout {shlex.quote('/'.join(levels))}"


def _mentions(name: str, label: str) -> bool:
    own = {word for word in words(label) if word.isalpha()}
    return bool(own) and own <= set(words(name))


def _may_be_classes(pairs: Sequence[tuple[str, str]]) -> bool:
    values = {value for value, _ in pairs}
    common = set.intersection(*(set(words(value)) for value in values))
    own = [" ".join(word for word in words(value) if word not in common) for value in values]
    likely = [name for name in own if not names_no_class(name)]
    return len(likely) > max(1, len(values) / 2) and not (are_domains(values) or are_contexts(values))


def _cross_the_folders(pairs: Sequence[tuple[str, str]]) -> bool:
    """A word that only one folder has is a kind of its class, such as a breed."""
    folders = Counter(value for value, _ in {(spelling_key(value), label) for value, label in pairs})
    shared = sum(folders[spelling_key(value)] > 1 for value, _ in pairs)
    values = Counter(label for _, label in set(pairs))
    is_mixed = 2 * sum(count > 1 for count in values.values()) > len(values)
    are_shared = 2 * shared > len(pairs) and sum(count > 1 for count in folders.values()) > 1
    return len(values) == 1 or (is_mixed and are_shared)
