"""Users' names for things: one for a class that domains spell differently, and a few of many."""

import re
import unicodedata
from collections.abc import Iterable

import pandas as pd

from nudg.data.checks.problems import Problem


def spelling_key(name: str) -> str:
    """Equal for `Desk Lamp`, `desk_lamp` and `desk-lamp`, and for `1` and `1.0`, but not `1` and `-1`."""
    folded = unicodedata.normalize("NFC", as_whole(name)).casefold()
    return re.sub(r"[\s_]+|(?<=[^\W\d])-(?=[^\W\d])", " ", folded).strip()


def as_whole(name: str) -> str:
    """`1` for `1.0`, `1,00` or `1E+00`, as programs write a whole number. Any other name stays as it is."""
    if name.isdecimal():
        return unicodedata.normalize("NFKC", name)  # Digits may be typed in full width.
    if not re.fullmatch(r"-?\d+([.,]0{1,2}|\.0+|(\.\d+)?[eE]\+\d\d)", name):
        return name
    number = float(name.replace(",", "."))
    return str(int(number)) if number.is_integer() else name


def some_of(names: Iterable[str], most: int = 5) -> str:
    """The first few in order, for a message."""
    ordered = sorted(names)
    shown = ordered if len(ordered) <= most + 1 else ordered[:most]
    more = f" and {len(ordered) - most:,} more" if len(shown) < len(ordered) else ""
    return ", ".join(name if len(name) <= 40 else f"{name[:37]}..." for name in shown) + more


def join_spellings(table: pd.DataFrame) -> tuple[dict[str, str], list[Problem]]:
    """Map each label to the spelling that most domains use."""
    domains_of: dict[str, dict[str, set[str]]] = {}
    for domain, split, label in table[["domain", "split", "label"]].drop_duplicates().itertuples(index=False):
        place = f"{domain}, {split}" if split else domain
        domains_of.setdefault(spelling_key(label), {}).setdefault(label, set()).add(place)

    names, problems = {}, []
    for spellings in domains_of.values():
        # A tie goes to the one that sorts last, which is the lower-case one with underscores.
        chosen = max(spellings, key=lambda label: (len(spellings[label]), label))
        names.update(dict.fromkeys(spellings, chosen))
        if len(spellings) == 1:
            continue
        quoted = " and ".join(f"'{label}'" for label in sorted(spellings))
        uses = pd.Series([domain for domains in spellings.values() for domain in domains], dtype=object)
        if uses.duplicated().any():
            message = (
                f"this domain has more than one of the classes {quoted}, which differ only in spelling. "
                "Merge them if they are one class, or give them different names."
            )
            problems.append(Problem("class-spelling", uses[uses.duplicated()].iloc[0], message, "error"))
        else:
            problems.append(Problem("class-spelling", "", f"{quoted} are one class, '{chosen}'.", "note"))
    return names, problems
