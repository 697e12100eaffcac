"""A torch Dataset of (input, label) for each domain."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import ConcatDataset, Dataset, IterableDataset, TensorDataset

from nudg.base.errors import UsageError
from nudg.base.progress import task
from nudg.base.seeds import digest
from nudg.data.checks.facts import identify
from nudg.data.checks.problems import Problem
from nudg.data.dataset_reader import DatasetReader, as_tensor, seed_globals, seeded, usual_workers
from nudg.data.form import IMAGES, Form
from nudg.data.listing import SOLE_DOMAIN, Listing, Rows, refuse_too_many, text_column
from nudg.data.sources.dataset_labels import holder, label_text, name_classes

NAME = "datasets"
_CHUNK, _PROBED = 256, 16
# Images are decoded on threads, and a Dataset need not be ready for that.
_one_at_a_time = threading.Lock()

# An item's form, digest and label; or what is wrong with it.
Facts = tuple[Form, int, str] | str


@dataclass(frozen=True, eq=False, repr=False)
class Datasets:
    """What one pass over the user's Datasets found. Workers are handed this, and need no pass.

    Attributes:
        augmented: A digest of some items as other seeds give them, so that another augmentation shows.
    """

    joined: ConcatDataset[Any]
    table: pd.DataFrame
    form: Form
    class_order: list[str]
    problems: list[Problem]
    augmented: str

    def __repr__(self) -> str:
        """Default run folders are named for this."""
        return f"Datasets({self._summary:016x})"

    @cached_property
    def _summary(self) -> int:
        return digest(repr(self.table[["domain", "label", "digest"]].to_dict("list")) + self.augmented)

    def listing(self) -> Listing:
        digests = self.table["digest"].tolist()

        def fetch(row: int) -> Image.Image:
            with _one_at_a_time:
                return self.joined[row][0].copy()

        return Listing(
            NAME,
            self.table.copy(),
            fetch,
            lambda row: f"item {digests[row]}",
            list(self.problems),
            reading=f"as torch Datasets of {self.form}",
            form=self.form,
            examples=self.joined,
            version=self.augmented,
            class_order=self.class_order,
        )


def workers_for(joined: ConcatDataset[Any], asked: int | None) -> int:
    if asked is not None:
        return asked
    is_in_memory = all(isinstance(holder(each, 0), TensorDataset | list | tuple) for each in joined.datasets)
    return 0 if is_in_memory else usual_workers()


def scan(given: Any, workers: int | None = None) -> Datasets:
    """Read every item once, for its label and a digest. `given` is a mapping by domain, or one Dataset."""
    domains = _by_domain(given if isinstance(given, Mapping) else {SOLE_DOMAIN: given})
    joined: ConcatDataset[Any] = ConcatDataset(domains.values())
    refuse_too_many(len(joined))
    owners = [name for name, dataset in domains.items() for _ in range(len(dataset))]
    paths = [f"{name}[{index}]" for name, dataset in domains.items() for index in range(len(dataset))]
    chunks = np.split(np.arange(len(joined)), range(_CHUNK, len(joined), _CHUNK))
    facts: list[tuple[Form, int, str]] = []
    with task("Reading the Datasets", len(joined)) as advance:
        for found in DatasetReader(joined, _examine, workers_for(joined, workers))(
            (each, 0) for each in chunks
        ):
            for item in found:
                if isinstance(item, str):
                    raise UsageError(f"The item {paths[len(facts)]} {item}.")
                if facts and item[0] != facts[0][0]:
                    raise UsageError(
                        f"The item {paths[len(facts)]} is one of {item[0]}, and {paths[0]} one of "
                        f"{facts[0][0]}. Make them all alike, so that they can share a batch."
                    )
                facts.append(item)
            advance(len(found))

    form, digests = facts[0][0], [item[1] for item in facts]
    problems, augmented = _randomness(domains, form)
    if any(problem.kind == "unseeded" for problem in problems):  # Their content would differ at each start.
        digests, augmented = list(map(digest, paths)), ""
    labels, order, doubts = name_classes(joined, [item[2] for item in facts])
    table = pd.DataFrame(
        {"path": text_column(paths), "label": text_column(labels), "domain": text_column(owners)}
    )
    table["place"], table["digest"] = np.arange(len(table)), np.array(digests, np.uint64)
    return Datasets(joined, table, form, order, [*problems, *doubts], augmented)


def _by_domain(given: Mapping[Any, Any]) -> dict[str, Any]:
    domains = {str(name): dataset for name, dataset in given.items()}
    if not domains or len(domains) < len(given) or "" in domains:
        raise UsageError('Give a Dataset for each domain, under a name of its own: {"site_a": dataset, ...}.')
    for name, dataset in domains.items():
        has_items = hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")
        if not has_items or isinstance(dataset, str | IterableDataset):
            raise UsageError(
                f"The domain '{name}' is a {type(dataset).__name__}. It needs a torch Dataset with a length, "
                "whose items are (input, label)."
            )
        if not len(dataset):
            raise UsageError(f"The Dataset of '{name}' is empty. Leave that domain out.")
    return dict(sorted(domains.items()))


def _examine(dataset: Any, places: Rows, seed: int = 0) -> list[Facts]:
    found = []
    for place in places.tolist():
        seed_globals(seed * (place + 1))  # Under seed 0 copies are augmented alike, and are still copies.
        found.append(_facts(dataset[place]))
    return found


def _facts(item: Any) -> Facts:
    if isinstance(item, Dataset):
        return 'is itself a Dataset. Give each under the name of its domain: {"site_a": dataset, ...}'
    if not isinstance(item, tuple | list) or len(item) < 2:
        return f"is a {type(item).__name__}, and should be a pair (input, label)"
    value, label = item[0], label_text(item[1])
    if label is None:
        return f"has the label {item[1]!r}. A label is one whole number or a name"
    if isinstance(value, Image.Image):
        return IMAGES, identify(value)[1], label
    if not isinstance(value, Tensor) and not (isinstance(value, np.ndarray) and value.dtype.kind in "fiubc"):
        return (
            f"has a {type(value).__name__} as its input, which should be a tensor, an array or a Pillow image"
        )
    tensor = as_tensor(value).cpu()
    if not tensor.isfinite().all():
        return "holds NaN or infinity. Fill those values in, or leave the item out"
    content = tensor.contiguous().reshape(-1).view(torch.uint8).numpy().tobytes()
    return (
        Form("tensors", tuple(tensor.shape), str(tensor.dtype).removeprefix("torch.")),
        digest(content),
        label,
    )


def _randomness(domains: Mapping[str, Any], form: Form) -> tuple[list[Problem], str]:
    """Read a few items of each domain again, with the same seed and with others, whose digest is given."""
    problems, augmented = [], []
    for name, dataset in domains.items():
        places = np.unique(np.linspace(0, len(dataset) - 1, _PROBED).astype(np.intp))
        with seeded(0):
            first, again, *others = (_examine(dataset, places, seed) for seed in (0, 0, 1, 2, 3, 4))
        if all(first == other for other in [again, *others]):
            continue
        if form.is_images:
            raise UsageError(
                f"The Dataset of '{name}' changes its Pillow images at random, and nudg augments "
                "those itself. Remove the random transform, or end it with one that makes a tensor."
            )
        augmented.append(others)
        message = "this Dataset augments at random, so it does so too when it validates or is the target."
        problems.append(Problem("augmented", name, message, "note"))
        if first != again:
            message = (
                "this Dataset has a random generator of its own, so runs cannot repeat and trials are not "
                "paired. Draw from the global generator of torch, NumPy or Python."
            )
            problems.append(Problem("unseeded", name, message))
    return problems, f"{digest(repr(augmented)):016x}" if augmented else ""
