"""The layouts that the names in a tree support."""

from collections import Counter
from collections.abc import Collection

from nudg.data.sources.folders.walk import Parts
from nudg.data.sources.vocabulary import are_domains, are_parts, are_serial, are_subjects, are_verdicts
from nudg.data.spelling import spelling_key

# The role of each level, from the top.
Layout = tuple[str, ...]

DOMAIN_CLASS, CLASS_DOMAIN = ("domain", "class"), ("class", "domain")
CLASS_SUBJECT, SUBJECT_CLASS = ("class", "subject"), ("subject", "class")


def supported_layouts(paths: Collection[Parts]) -> list[Layout]:
    """For paths of one length. A single layout is what the evidence shows; any other number is a question."""
    depth = len(next(iter(paths)))
    if depth == 1:
        return [] if are_parts(level(paths, 0)) else [("class",)]
    if depth == 2:
        return _two_levels(paths)
    above, last = {path[:-1] for path in paths}, level(paths, -1)
    upper = supported_layouts(above)
    if len(last) == 1:
        return [(*layout, "_") for layout in upper]
    if upper == [CLASS_SUBJECT] and _recurrence(paths) == 0:  # A patient's visits, say.
        return [(*CLASS_SUBJECT, "_")]
    is_subject = are_subjects(last) or (_recurrence(paths) == 0 and are_serial(last, len(above)))
    if is_subject and upper == [DOMAIN_CLASS]:
        return [(*DOMAIN_CLASS, "subject")]
    if depth == 3 and are_domains(level(paths, 0)) and are_subjects(level(paths, 1)):
        return [("domain", "subject", "class")]
    return []


def conceivable_layouts(depth: int) -> list[Layout]:
    """What to offer where the names support nothing."""
    if depth == 1:
        return [("class",)]
    if depth == 2:
        return [CLASS_SUBJECT, ("_", "class"), DOMAIN_CLASS]
    rest = ("_",) * (depth - 3)
    return [
        (*DOMAIN_CLASS, "subject", *rest),
        (*CLASS_SUBJECT, "_", *rest),
        ("class", "_", *rest, "_"),
        ("domain", "subject", *rest, "class"),
        ("_", *rest, *DOMAIN_CLASS),
    ]


def level(paths: Collection[Parts], index: int) -> set[str]:
    return {path[index] for path in paths}


def _two_levels(paths: Collection[Parts]) -> list[Layout]:
    upper, lower, recurrence = level(paths, 0), level(paths, 1), _recurrence(paths)
    has_one_each = len(paths) == len(upper)
    if are_subjects(upper) and has_one_each and recurrence:
        return [SUBJECT_CLASS]
    if recurrence >= 0.5:
        if are_domains(upper):
            return [DOMAIN_CLASS]
        if are_subjects(lower) or (are_verdicts(upper) and are_serial(lower, 1)):
            return [CLASS_SUBJECT, DOMAIN_CLASS]
        if are_parts(lower):
            return [("class", "_"), CLASS_DOMAIN, DOMAIN_CLASS]
        if are_domains(lower) or (are_verdicts(upper) and not are_verdicts(lower)):
            return [CLASS_DOMAIN, DOMAIN_CLASS]
        return [DOMAIN_CLASS]
    if are_parts(upper) or are_domains(upper) or are_subjects(upper):
        return []
    if are_parts(lower) or are_domains(lower):
        return [("class", "_"), CLASS_SUBJECT, CLASS_DOMAIN]
    if are_subjects(lower) or (recurrence == 0 and not has_one_each and are_serial(lower, len(upper))):
        return [CLASS_SUBJECT]
    # With one folder in each, both levels sort the images alike, and only the names are in doubt.
    return [DOMAIN_CLASS] if has_one_each and recurrence == 0 else []


def _recurrence(paths: Collection[Parts]) -> float:
    """The share of the lowest folders whose name another has too.

    The fullest parent may be passed over, since one domain can have many classes that the others lack.
    """
    uses = Counter(spelling_key(path[-1]) for path in paths)
    sizes = Counter(path[:-1] for path in paths)
    fullest = max(sorted(sizes), key=sizes.__getitem__)
    return max(
        sum(uses[spelling_key(path[-1])] > 1 for path in part) / max(1, len(part))
        for part in (paths, [path for path in paths if path[:-1] != fullest])
    )
