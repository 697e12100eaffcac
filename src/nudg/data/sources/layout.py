"""Decide which folders are domains and which are classes."""

import os
from collections import Counter
from collections.abc import Mapping

from nudg.base.errors import UsageError
from nudg.data.checks.problems import Problem
from nudg.data.listing import SOLE_DOMAIN

Parts = tuple[str, ...]

EXPECTED = "Expected <domain>/<class>/<image>, or <class>/<image> for one domain."
_FILLER_NAMES = {"images", "image", "imgs", "img", "photos", "pictures", "jpegimages"}
# Loose images beside folders are strays, such as a cover picture, while they are under this share.
_STRAY_SHARE = 0.2


def read_layout(
    image_counts: Mapping[Parts, int],
) -> tuple[dict[Parts, tuple[Parts, str, str]], list[Problem]]:
    """Give each folder of images its domain's folder, its domain and its class.

    Folders that are left out hold images without a class. An ambiguous depth is an error.
    """
    tree = _Tree(image_counts)
    root: Parts = ()
    notes = []
    while (inner := tree.only_branch(root)) and not all(map(tree.is_class, tree.children[inner])):
        root = inner
    if root:
        notes.append(
            Problem("extra-level", "/".join(root), "the data is read from inside this folder.", "note")
        )

    tops = tree.children[root]
    if not tops or tree.is_crowded(root):
        raise UsageError(
            f"The images in '{'/'.join(root) or '.'}' are not in class folders. {EXPECTED} "
            "If a table holds their labels, give that file as the data."
        )
    flat = [top for top in tops if tree.is_class(top)]
    if len(flat) == len(tops):
        # Folders of one name in several "classes" look like classes, in domains that have loose images.
        inside = [child for top in tops if tree.is_crowded(top) for child in tree.children[top]]
        names = Counter(child[-1] for child in inside)
        if recurring := [child for child in inside if names[child[-1]] > 1]:
            raise _ambiguous(recurring[0][:-1], recurring[0])
        notes += [
            Problem("extra-level", "/".join(child), f"read as part of the class '{child[-2]}'.", "note")
            for child in inside
        ]
        return {parts: (root, SOLE_DOMAIN, _name(top)) for top in tops for parts in tree.below(top)}, notes
    if flat:
        nested = next(top for top in tops if top not in flat)
        raise _ambiguous(tree.below(flat[0])[0], tree.below(nested)[-1])

    class_names = {child[-1] for top in tops for child in tree.children[top] if tree.is_class(child)}
    places = {}
    for top in tops:
        parent = top
        while (inner := tree.only_branch(parent)) and inner[-1] not in class_names:
            parent = inner
        if parent != top:
            message = f"read as the domain '{top[-1]}', without the extra level."
            notes.append(Problem("extra-level", "/".join(parent), message, "note"))
        for child in tree.children[parent]:
            if not tree.is_class(child) and child[-1] not in class_names:
                raise _ambiguous(tree.below(child)[-1])
            places.update(dict.fromkeys(tree.below(child), (top, _name(top), _name(child))))
    return places, notes


def _name(folder: Parts) -> str:
    """Bytes that are not UTF-8, as an old archive can leave them, are spelled out."""
    return os.fsencode(folder[-1]).decode(errors="backslashreplace")


def _ambiguous(*examples: Parts) -> UsageError:
    found = " and ".join(f"'{'/'.join(parts)}'" for parts in examples)
    return UsageError(
        f"Cannot tell domains from classes: there are images in {found}. {EXPECTED} "
        "Move the folders, or list the images in a manifest."
    )


class _Tree:
    """The folders that have images in or below them."""

    def __init__(self, image_counts: Mapping[Parts, int]) -> None:
        self._own = image_counts
        self._total: Counter[Parts] = Counter()
        for parts, count in image_counts.items():
            for depth in range(len(parts) + 1):
                self._total[parts[:depth]] += count
        self.children: dict[Parts, list[Parts]] = {parts: [] for parts in [(), *self._total]}
        for parts in sorted(self._total):
            if parts:
                self.children[parts[:-1]].append(parts)

    def below(self, folder: Parts) -> list[Parts]:
        """The folders with images of their own, from this one down."""
        deeper = [parts for child in self.children[folder] for parts in self.below(child)]
        return [folder, *deeper] if folder in self._own else deeper

    def is_crowded(self, folder: Parts) -> bool:
        """Whether it has more images of its own than would pass for strays."""
        own, has_several = self._own.get(folder, 0), len(self.children[folder]) > 1
        return own > _STRAY_SHARE * self._total[folder] and not (own == 1 and has_several)

    def is_class(self, folder: Parts) -> bool:
        """Whether it holds its images itself, or in one folder with a name like `images`."""
        children = self.children[folder]
        if len(children) == 1 and children[0][-1].lower() in _FILLER_NAMES and not self.children[children[0]]:
            return True
        return self.is_crowded(folder)

    def only_branch(self, folder: Parts) -> Parts | None:
        """The one folder that this one wraps, if that has folders in turn."""
        children = self.children[folder]
        wraps = len(children) == 1 and not self.is_crowded(folder) and not self.is_class(children[0])
        return children[0] if wraps else None
