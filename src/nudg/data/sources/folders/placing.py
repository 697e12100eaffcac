"""Give each folder of images its class, domain, split and subject: as the names show, or as --layout says."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from nudg.base.errors import UsageError, unknown
from nudg.data.checks.problems import Problem, question
from nudg.data.sources.folders.branches import Branching
from nudg.data.sources.folders.candidates import (
    DOMAIN_CLASS,
    Layout,
    conceivable_layouts,
    level,
    supported_layouts,
)
from nudg.data.sources.folders.file_names import roles_in_pattern
from nudg.data.sources.folders.walk import Parts
from nudg.data.sources.vocabulary import (
    are_domains,
    are_parts,
    are_subjects,
    beside_split,
    mentions_images,
    name_splits,
    split_of,
)
from nudg.data.spelling import some_of, spelling_key

EXPECTED = "Expected <domain>/<class>/<image>, or <class>/<image> for one domain."
_LEVELS = ("domain", "class", "split", "subject", "_")


@dataclass
class Placing:
    """
    Attributes:
        places: For each folder whose images have a class, its name in each role.
        depth: That of the folders which ImageFolder would be given.
        otherwise: How to ask for the other reading that the same tree could have.
    """

    layout: Layout
    places: dict[Parts, dict[str, str]]
    depth: int
    problems: list[Problem] = field(default_factory=list)
    otherwise: str = ""


def parse_layout(text: str) -> Layout:
    """The last level may be a pattern for the images' names, such as `{class}_*`."""
    layout = tuple(word.strip(" <>").lower() for word in text.replace("\\", "/").strip("/ ").split("/"))
    layout = layout[:-1] if layout[-1] == "image" else layout
    roles = [*layout[:-1], *(roles_in_pattern(layout[-1]) or layout[-1:])] if layout else []
    for role in roles:
        if role not in _LEVELS:
            raise UsageError(f"--layout {text}: {unknown('level', role, _LEVELS)}")
        if role != "_" and roles.count(role) > 1:
            raise UsageError(f"--layout {text} has '{role}' twice. Write _ for a level to ignore.")
    if "class" not in roles:
        raise UsageError(f"--layout {text} has no class level. Name one, as in --layout class/domain.")
    return layout


def place_as_told(levels: Branching, layout: Layout) -> Placing:
    """The layout may name the wrapping folders and other passages, or pass over them."""
    images, wrapper = levels.tree.images, len(levels.wrapper)
    if set(layout) <= {"_"}:
        return Placing(layout, {folder: {} for folder in images}, 0)
    views = [(wrapper, {folder: levels.plain(folder) for folder in images})]
    views += [(top, {folder: folder[top:] for folder in images}) for top in range(wrapper, -1, -1)]

    def fitting(view: tuple[int, dict[Parts, Parts]]) -> int:
        return sum(len(images[folder]) for folder, path in view[1].items() if len(path) == len(layout))

    top, paths = view = max(views, key=fitting)
    needed = max(index for index, role in enumerate(layout) if role != "_") + 1
    is_open_ended = layout[-1] in ("_", "subject") and any(len(path) >= needed for path in paths.values())
    if not fitting(view) and not is_open_ended:
        fullest = max(images, key=lambda folder: len(images[folder]))
        raise UsageError(
            f"--layout {'/'.join(layout)} does not fit the images in '{'/'.join(fullest) or '.'}'. "
            "Name one level for each folder above them, with _ for a level to ignore."
        )
    places = {folder: _roles(layout, path) for folder, path in paths.items() if len(path) >= needed}
    if "split" in layout:
        names = {place["split"] for place in places.values()}
        if not (splits := name_splits(names)):
            raise UsageError(
                f"--layout {'/'.join(layout)} makes splits of {some_of(names)}. "
                "Name those folders train, validation and test, or give their level another role."
            )
        named = ((folder, place, splits.get(place["split"])) for folder, place in places.items())
        places = {folder: place | {"split": split} for folder, place, split in named if split}
    return Placing(layout, places, top + (layout[0] != "class"))


def place_by_evidence(levels: Branching) -> Placing:
    branches = levels.branches
    _require_classes(levels)
    _require_one_depth(levels)
    paths = {branch.names for branch in branches.values()}
    supported = supported_layouts(paths)
    if len(supported) != 1:
        options = supported or conceivable_layouts(len(min(paths)))
        raise _ambiguous(levels, [min(branches), max(branches)], [_with_split(levels, at) for at in options])
    _refuse_classes_beside_splits(levels, roles := supported[0])

    layout, tops = _with_split(levels, roles), level(paths, 0)
    if layout[0] == "domain" and any(split_of(name) and not beside_split(name) for name in tops):
        raise question(
            f"The folders {some_of(tops)} may be splits. If so, name them train, validation and test. If "
            "they are domains, each of which trains unless it is a --target, say so:",
            _described(levels, [layout]),
        )
    places = {
        folder: _roles(roles, names) | {"split": split} for folder, (names, split, _) in branches.items()
    }
    placing = Placing(layout, places, len(levels.wrapper) + (layout[0] != "class"))
    if layout == ("class",) and levels.wrapper:  # The folder that holds the classes names their one domain.
        for place in places.values():
            place["domain"] = _text(levels.wrapper[-1])
    if roles[:2] == DOMAIN_CLASS:
        other = ("subject", "class") if are_subjects(level(paths, 0)) else ("class", "domain")
        flag = "/".join(_with_split(levels, (*other, *roles[2:])))
        placing.otherwise = f"If the upper folders are {other[0]}{'es' if other[0] == 'class' else 's'}, "
        placing.otherwise += f"add --layout {flag}."
    placing.problems = [*_extra_levels(levels, layout), *_doubts(paths, layout)]
    return placing


def _roles(layout: Layout, path: Parts) -> dict[str, str]:
    return {role: _text(name) for role, name in zip(layout, path, strict=False)}


def _text(name: str) -> str:
    """Bytes that are not UTF-8, as an old archive can leave them, are spelled out."""
    return os.fsencode(name).decode(errors="backslashreplace")


def _with_split(levels: Branching, roles: Layout) -> Layout:
    found = Counter(branch.split_level for branch in levels.branches.values() if branch.split)
    return next(((*roles[:at], "split", *roles[at:]) for at, _ in found.most_common(1)), roles)


def _require_classes(levels: Branching) -> None:
    tree = levels.tree
    loose = len(tree.images.get(levels.wrapper, ()))
    is_mostly_loose = not levels.splits and (
        2 * loose > tree.total[()]
        or (tree.is_leaf(levels.wrapper) and len(tree.children[levels.wrapper]) < 2)
    )
    if is_mostly_loose or not levels.branches:
        fullest = max(tree.images, key=lambda folder: len(tree.images[folder]))
        are_folders = " If these folders are the classes, add --layout class." if len(tree.images) > 1 else ""
        raise UsageError(
            f"The images in '{'/'.join(fullest) or '.'}' are not in class folders. {EXPECTED} "
            "If a table holds their labels, give that file as the data. If their file names do, give a "
            f"pattern such as --layout '{{class}}_*'.{are_folders}"
        )


def _require_one_depth(levels: Branching) -> None:
    by_depth = {len(branch.names): folder for folder, branch in levels.branches.items()}
    examples = [by_depth[depth] for depth in sorted(by_depth)]
    if set(by_depth) == {1} and not levels.splits:
        # Folders of one name in several "classes" look like classes, in domains that have loose images.
        uses = Counter(folder[-1] for folder in levels.absorbed)
        examples = next(([at[:-1], at] for at in levels.absorbed if uses[at[-1]] > 1), examples)
    if len(examples) > 1:
        options = [("class", "_"), *(conceivable_layouts(max(2, *by_depth))[1:])]
        raise _ambiguous(levels, examples[:2], [_with_split(levels, layout) for layout in options])


def _refuse_classes_beside_splits(levels: Branching, roles: Layout) -> None:
    """`extra` beside `train` and `test`, with the same classes, may be more to train on or to score."""
    classes = {spelling_key(branch.names[roles.index("class")]) for branch in levels.branches.values()}
    layout = _with_split(levels, roles)
    for folder in levels.beside_splits:
        if any(spelling_key(at[-1]) in classes for at in levels.tree.below(folder) if at != folder):
            instead = "_" if "domain" in layout else "domain"
            raise question(
                f"'{'/'.join(folder)}' has classes and stands among splits, but is not named as one. "
                "Put train, validation or test in its name, or choose:",
                _described(levels, [layout, tuple(instead if role == "split" else role for role in layout)]),
            )


def _ambiguous(levels: Branching, examples: Iterable[Parts], options: list[Layout]) -> UsageError:
    found = " and ".join(f"'{'/'.join(parts)}'" for parts in examples)
    return question(
        f"Cannot tell domains from classes: there are images in {found}. {EXPECTED} "
        "List the images in a manifest, or name the levels:",
        _described(levels, options),
    )


def _described(levels: Branching, layouts: list[Layout]) -> dict[str, str]:
    """What each flag would give."""
    options = {}
    for layout in layouts:
        try:
            places = place_as_told(levels, layout).places
        except UsageError:
            continue
        said = [
            f"{plural} {some_of({place[role] for place in places.values()}, 3)}"
            for role, plural in (("class", "classes"), ("domain", "domains"), ("subject", "subjects"))
            if role in layout
        ]
        if rest := levels.tree.tops(levels.tree.images.keys() - places.keys()):
            said.append(f"leaves out {some_of({'/'.join(parts) or '.' for parts in rest}, 3)}")
        options[f"--layout {'/'.join(layout)}"] = "; ".join(said)
    return options


def _extra_levels(levels: Branching, layout: Layout) -> Iterator[Problem]:
    wrapper = levels.wrapper[: -1 if layout == ("class",) else None]
    passed = {wrapper, *levels.absorbed, *(at for at in levels.passages if len(at) > len(levels.wrapper))}
    if names := ["/".join(at) for at in passed if at]:
        yield Problem("extra-level", "", f"These levels are passed over: {some_of(names, 3)}.", "note")


def _doubts(paths: Collection[Parts], layout: Layout) -> Iterator[Problem]:
    """A reading that is taken, though a name in it is odd."""
    tops, classes = level(paths, 0), level(paths, [role for role in layout if role != "split"].index("class"))
    if layout == DOMAIN_CLASS and len(tops) == len(classes) == len(paths):
        message = (
            "No class is in two domains. If the upper folders are the classes, add --layout class/_; "
            "to ignore them, add --layout _/class."
        )
        yield Problem("layout", "", message)
    if layout[0] == "domain" and are_parts(tops):
        flag = "/".join(("_", *layout[1:]))
        yield Problem("parts", "", f"The domains are {some_of(tops)}. If they are one, add --layout {flag}.")
    odd = {name for name in classes if mentions_images(name) and not beside_split(name)}
    if odd := classes if are_subjects(classes) or are_domains(classes) else odd:
        message = (
            f"The classes include {some_of(odd)}, which may be no labels. If a table holds the labels, "
            "give that file as the data; to drop a class, add --exclude-label."
        )
        yield Problem("layout", "", message)
