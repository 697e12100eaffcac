"""The classes of torch Datasets. An ImageFolder numbers its own, so one that lacks a class shifts others."""

import bisect
import itertools
import numbers
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor
from torch.utils.data import ConcatDataset, Subset

from nudg.data.dataset_reader import seeded
from nudg.data.listing import numeric_order
from nudg.data.sources.dataset_copies import is_dataset, swapped
from nudg.data.spelling import some_of, spelling_key

# A class's name, by its label.
Names = dict[str | None, str]


def label_text(label: Any) -> str | None:
    """None for what is neither one whole number nor a name."""
    if isinstance(label, Tensor | np.ndarray | np.generic) and np.prod(label.shape) == 1:
        label = label.item()
    if isinstance(label, numbers.Real) and float(label).is_integer():
        return str(int(label))  # type: ignore[call-overload]
    return label if isinstance(label, str) and label.strip() else None


def holder(dataset: Any, index: int) -> Any:
    """The Dataset that an item comes from, through any of torch's own wrappers."""
    if isinstance(dataset, Subset):
        return holder(dataset.dataset, int(dataset.indices[index]))
    if isinstance(dataset, ConcatDataset):
        index %= len(dataset)
        part = bisect.bisect_right(dataset.cumulative_sizes, index)
        return holder(dataset.datasets[part], index - (part and dataset.cumulative_sizes[part - 1]))
    return dataset


def name_classes(joined: ConcatDataset[Any], labels: list[str]) -> tuple[list[str], list[str], bool]:
    """Each item's class, the order of the classes, and whether they go by the Datasets' `class_to_idx`."""
    holders = [holder(joined, index) for index in range(len(joined))]
    names = {key: _names(each) for key, each in {id(each): each for each in holders}.items()}
    pairs = [(names[id(each)], label) for each, label in zip(holders, labels, strict=True)]
    if all(label in known for known, label in pairs):
        return [known[label] for known, label in pairs], [*max(names.values(), key=len).values()], True
    return labels, numeric_order(labels), False


def hidden_disagreement(joined: ConcatDataset[Any], table: pd.DataFrame) -> str | None:
    """What the class names inside the Datasets show to be wrong with labels that are taken as they come."""
    numberings: list[Names] = []
    read: list[tuple[str | None, Names]] = []

    def tap(_: str, part: Any) -> Any:
        if not (numbering := _numbering(part)):
            return part
        numberings.append(numbering)
        return _Tapped(part, numbering, read)

    tapped = swapped(joined, tap)
    meanings = {(label, spelling_key(name)) for each in numberings for label, name in each.items()}
    if len(meanings) == len(dict(meanings)) == len({name for _, name in meanings}):
        return None

    # A wrapper may set the numbers right, so see which class is behind each label that it gives.
    behind = []
    holders = [id(holder(joined, place)) for place in table["place"]]
    firsts = table.assign(holder=holders).drop_duplicates(["domain", "holder", "label"])
    for domain, label, place in firsts[["domain", "label", "place"]].itertuples(index=False):
        read.clear()
        with suppress(Exception), seeded(0):  # The user's wrapper may need more of a Dataset than a tap has.
            tapped[place]
        if not read:
            numberings.clear()
            swapped(holder(joined, place), tap)
            read += [(label, each) for each in numberings[:1]]
        behind += [(domain, label, own, known) for own, known in read[:1]]
    # Names that leave out one of a Dataset's labels are not in the order of its labels.
    unfit = [known for *_, own, known in behind if own not in known]
    fit = (each for each in behind if each[3] not in unfit)
    return _conflict([(domain, label, known[own], own == label) for domain, label, own, known in fit])


def _conflict(found: list[tuple[str, str, str, bool]]) -> str | None:
    """Each is a domain, a label that it gives, the class behind that, and whether the label is its number."""
    by_name: dict[str, tuple[str, str]] = {}
    by_label: dict[str, tuple[str, str]] = {}
    for domain, label, name, _ in found:
        other, number = by_name.setdefault(spelling_key(name), (domain, label))
        if number != label:
            return f"The class '{name}' has the label {number} in '{other}', and {label} in '{domain}'."
    # Wrappers may join classes on purpose, and domains with no name in common may speak other languages.
    if all(is_own for *_, is_own in found) and len(by_name) < len({(each[0], each[2]) for each in found}):
        for domain, label, name, _ in found:
            other, meaning = by_label.setdefault(label, (domain, name))
            if spelling_key(meaning) != spelling_key(name):
                return f"The label {label} is '{meaning}' in '{other}', and '{name}' in '{domain}'."
    return None


def other_scheme(table: pd.DataFrame) -> str | None:
    """Names beside numbers, or as many numbers from another start."""
    labels = table.groupby("domain")["label"].agg(frozenset)
    most = max(map(len, labels))
    usual = [range(most), range(1, most + 1), (-1, 1)]
    schemes = {frozenset(map(str, each)) for each in usual if len(each) == most > 1}
    for (first, own), (second, other) in itertools.combinations(labels.drop_duplicates().items(), 2):
        is_mixed = bool(numeric_order(own)) != bool(numeric_order(other)) and own.isdisjoint(other)
        if is_mixed or {own, other} <= schemes:
            return f"The labels of '{first}' are {some_of(own, 3)}, and of '{second}' {some_of(other, 3)}."
    return None


class _Tapped:
    """Stands in for a Dataset, and records the label of each item that is read, with its class names."""

    def __init__(self, dataset: Any, numbering: Names, read: list[Any]) -> None:
        self._dataset, self._numbering, self._read = dataset, numbering, read

    def __len__(self) -> int:
        return len(self._dataset)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._dataset, name)

    def __getitem__(self, index: int) -> Any:
        item = self._dataset[index]
        self._read.append((label_text(item[1]), self._numbering))
        return item


def _names(dataset: Any) -> Names:
    """By the label that its items have. There are none if a `target_transform` joins classes."""
    places, transform = getattr(dataset, "class_to_idx", {}), getattr(dataset, "target_transform", None)
    names = {
        label_text(transform(places[name]) if transform else places[name]): str(name)
        for name in sorted(places, key=places.__getitem__)
    }
    return names if len(names) == len(places) else {}


def _numbering(part: Any) -> Names:
    """A list of `classes` need not be in the order of the labels, so it can object, but names nothing."""
    if not is_dataset(part) or isinstance(part, pd.DataFrame):
        return {}
    if hasattr(part, "class_to_idx"):
        return _names(part)
    classes = getattr(part, "classes", None)
    is_names = isinstance(classes, list | tuple) and all(isinstance(each, str) for each in classes)
    return {str(number): name for number, name in enumerate(classes or ())} if is_names else {}
