"""Tell from the inputs alone that two domains number the same classes differently.

A hard shift moves classes too, and may reverse a spurious feature. So the classes of one domain must lie
right upon other classes of the other, and no feature may speak for the labels as they are.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from torch.nn.functional import adaptive_avg_pool1d, adaptive_avg_pool2d

from nudg.data.dataset_reader import as_tensor
from nudg.data.listing import Rows
from nudg.data.spelling import some_of

_SIDE, _MOST_NUMBERS = 8, 1024
_FEWEST_IN_A_CLASS, _REFERENCES = 5, 3
_ACCURACY, _NEARNESS = 0.95, 0.5
# Chance sorts the examples so well once in e^20 times, and gives one of the features a χ² of 12 + 2 ln d.
_SURPRISE, _DISSENT = 20, 12

Sketches = NDArray[np.float64]


def sketches(dataset: Any, places: Rows) -> Sketches:
    """A short row of numbers for each of these items."""
    rows = []
    for place in places.tolist():
        value = dataset[place][0]
        if isinstance(value, Image.Image):
            value = np.asarray(value.convert("RGB").resize((_SIDE, _SIDE))).ravel()
        tensor = as_tensor(value).cpu()
        tensor = (tensor.abs() if tensor.is_complex() else tensor).double()
        if tensor.ndim > 2 and min(tensor.shape[-2:]) > _SIDE:
            tensor = adaptive_avg_pool2d(tensor.flatten(0, -3), _SIDE)
        rows.append(adaptive_avg_pool1d(tensor.reshape(1, -1), min(tensor.numel(), _MOST_NUMBERS))[0].numpy())
    return np.stack(rows)


@dataclass(frozen=True)
class Domain:
    """The sketches of each class that has enough."""

    name: str
    classes: Mapping[str, Sketches]

    @classmethod
    def of(cls, name: str, rows: Sketches, labels: NDArray[Any]) -> "Domain":
        classes = {label: rows[labels == label] for label in np.unique(labels)}
        return cls(name, {label: own for label, own in classes.items() if len(own) >= _FEWEST_IN_A_CLASS})


def renumbering(domains: Iterable[Domain]) -> str | None:
    """Compare each domain with the first few, and say what is found."""
    references: list[Domain] = []
    for domain in (each for each in domains if len(each.classes) > 1):
        for reference in references:
            fewer, more = sorted((domain, reference), key=lambda each: len(each.classes))
            # With its mean taken off, a domain of two classes in inverted colours looks like a swap.
            may_centre = len(fewer.classes) == len(more.classes) > 2
            if moved := _moved(fewer, more, False) or (may_centre and _moved(fewer, more, True)):
                pairs = some_of((f"{own} like {other}" for own, other in moved.items()), 3)
                return f"The classes of '{fewer.name}' look just like other ones of '{more.name}': {pairs}."
        references = [*references, domain][:_REFERENCES]
    return None


def _moved(domain: Domain, reference: Domain, is_centred: bool) -> dict[str, str]:
    """The reference's label for each of the domain's classes that has another there."""
    parts = [*domain.classes.values(), *reference.classes.values()]
    within = np.concatenate([rows - rows.mean(0) for rows in parts]).std(0)
    spread = np.maximum(within, 0.01 * np.concatenate(parts).std(0) + 1e-30)
    own, others = (_standardised(each, spread, is_centred) for each in (domain, reference))
    labels, names = [*own], [*others]
    means, centres = (np.stack([rows.mean(0) for rows in each.values()]) for each in (own, others))
    matches = linear_sum_assignment(cdist(means, centres, "sqeuclidean"))[1]
    moved = {label: names[at] for label, at in zip(labels, matches, strict=True) if label != names[at]}
    if not (disputed := [label for label in moved if label in others]):
        return {}

    def misfit(pairs: Mapping[str, str]) -> Sketches:
        """Each feature's χ², if these classes were the same."""
        sides = ((own[label], others[pairs[label]]) for label in disputed)
        return np.sum([(a.mean(0) - b.mean(0)) ** 2 / (1 / len(a) + 1 / len(b)) for a, b in sides], 0)

    as_matched, as_labelled = misfit(moved), misfit({label: label for label in disputed})
    noise = len(disputed) * np.sum((within / spread) ** 2)
    nearest = {label: np.array(names)[cdist(own[label], centres).argmin(1)] for label in moved}
    is_right = np.concatenate([nearest[label] == moved[label] for label in moved])
    is_plain = (
        is_right.mean() >= _ACCURACY
        and len(is_right) * math.log(len(names)) >= _SURPRISE
        and as_matched.sum() - noise < _NEARNESS**2 * (as_labelled.sum() - noise)
        and (as_matched - as_labelled).max() < _DISSENT + 2 * math.log(len(spread))
    )
    return moved if is_plain else {}


def _standardised(domain: Domain, spread: Sketches, is_centred: bool) -> dict[str, Sketches]:
    centre = np.mean([rows.mean(0) for rows in domain.classes.values()], 0) if is_centred else 0
    return {label: (rows - centre) / spread for label, rows in domain.classes.items()}
