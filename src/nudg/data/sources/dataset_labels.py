"""The classes of torch Datasets. An ImageFolder numbers its own, so one that lacks a class shifts others."""

import bisect
import numbers
from collections.abc import Iterator
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import ConcatDataset, Dataset, Subset

from nudg.data.checks.problems import Problem
from nudg.data.listing import numeric_order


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


def name_classes(joined: ConcatDataset[Any], labels: list[str]) -> tuple[list[str], list[str], list[Problem]]:
    """Each item's class, the order of the classes, and a warning if their numbers may not agree."""
    holders = [holder(joined, index) for index in range(len(joined))]
    names = {key: _names(each) for key, each in {id(each): each for each in holders}.items()}
    pairs = [(names[id(each)], label) for each, label in zip(holders, labels, strict=True)]
    if all(label in known for known, label in pairs):
        return [known[label] for known, label in pairs], [*max(names.values(), key=len).values()], []
    meanings = {pair for numbering in _numberings(joined, set()) for pair in numbering.items()}
    if len(meanings) == len(dict(meanings)) == len({number for _, number in meanings}):
        return labels, numeric_order(labels), []
    message = (
        "The Datasets number their classes differently inside, and nudg cannot see through what wraps them, "
        "so it takes the labels as they come. Unless your wrapper renumbers them, they are wrong: give it "
        "the `class_to_idx` of the Dataset that it wraps."
    )
    return labels, numeric_order(labels), [Problem("class-numbers", "", message)]


def _names(dataset: Any) -> dict[str | None, str]:
    """By the label that its items have. There are none if a `target_transform` joins classes."""
    places, transform = getattr(dataset, "class_to_idx", {}), getattr(dataset, "target_transform", None)
    names = {
        label_text(transform(places[name]) if transform else places[name]): str(name)
        for name in sorted(places, key=places.__getitem__)
    }
    return names if len(names) == len(places) else {}


def _numberings(dataset: Any, seen: set[int]) -> Iterator[dict[str, int]]:
    """The `class_to_idx` of a Dataset, or else of those that it holds."""
    if id(dataset) in seen:
        return
    seen.add(id(dataset))
    if hasattr(dataset, "class_to_idx"):
        yield dataset.class_to_idx
        return
    held = (
        dataset.datasets if isinstance(dataset, ConcatDataset) else getattr(dataset, "__dict__", {}).values()
    )
    for each in held:
        if isinstance(each, Dataset) or isinstance(dataset, ConcatDataset):
            yield from _numberings(each, seen)
