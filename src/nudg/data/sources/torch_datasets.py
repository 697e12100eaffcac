"""A torch Dataset of (input, label) for each domain."""

import itertools
import multiprocessing
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.utils.data import ConcatDataset, Dataset, IterableDataset, TensorDataset

from nudg.base.errors import UsageError
from nudg.base.machine import core_count
from nudg.base.progress import task
from nudg.base.seeds import digest
from nudg.data.checks.facts import identify
from nudg.data.checks.problems import Problem
from nudg.data.checks.renumbering import Domain, renumbering, sketches
from nudg.data.dataset_reader import DatasetReader, Order, as_tensor, seed_globals, seeded
from nudg.data.form import IMAGES, Form
from nudg.data.listing import SOLE_DOMAIN, Listing, Rows, refuse_too_many
from nudg.data.sources.dataset_copies import without_augmentation, without_transforms
from nudg.data.sources.dataset_labels import (
    hidden_disagreement,
    holder,
    label_text,
    name_classes,
    other_scheme,
)

NAME = "datasets"
_CHUNK, _PROBED, _MOST_WORKERS = 256, 16, 8
_SKETCHED, _SKETCHED_CLASSES = 2000, 100
_UNSEEDED = (
    "this Dataset has a random generator of its own, so runs cannot repeat and trials are not paired. "
    "Draw from the global generator of torch, NumPy or Python."
)
# Images are decoded on threads, and a Dataset need not be ready for that.
_one_at_a_time = threading.Lock()

# An item's form, digest and label; or what is wrong with it.
Facts = tuple[Form, int, str] | str


@dataclass(frozen=True)
class Plain:
    """A random Dataset with its augmentation off, and the `steps` of torchvision that it then lacks."""

    dataset: Any
    steps: frozenset[str]


@dataclass(frozen=True, eq=False, repr=False)
class Datasets:
    """What one pass over the user's Datasets found. Workers are handed this, and need no pass.

    Attributes:
        augmented: A digest of some items as other seeds give them, so that another augmentation shows.
        random: The domains whose Datasets are, each with its plain form if that can be had.
        has_names: Whether the classes go by `class_to_idx`, and not by the labels as they come.
    """

    domains: dict[str, Any]
    joined: ConcatDataset[Any]
    table: pd.DataFrame
    form: Form
    class_order: list[str]
    problems: list[Problem]
    augmented: str
    random: dict[str, Plain | None]
    has_names: bool

    def __repr__(self) -> str:
        """Default run folders are named for this."""
        return f"Datasets({self._summary:016x})"

    @cached_property
    def _summary(self) -> int:
        return digest(repr(self.table[["domain", "label", "digest"]].to_dict("list")) + self.augmented)

    def plain_for(self, sources: Iterable[str]) -> dict[str, Any]:
        """A random transform that no source has may be the very shift of a target, so it stays."""
        plain = {name: each for name, each in self.random.items() if each}
        trained = [plain[name].steps for name in sources if name in plain]
        return {name: each.dataset for name, each in plain.items() if each.steps in trained}

    def require_one_numbering(self, workers: int | None) -> None:
        if self.has_names:
            return
        cause = hidden_disagreement(self.joined, self.table) or other_scheme(self.table)
        if not cause and self.class_order and len(self.domains) > 1:
            cause = renumbering(self._sketched(workers))
        if cause:
            raise UsageError(
                f"The Datasets number their classes differently. {cause} Number them alike, or say what each "
                "label means: return the class's name as the label, or give every Dataset a `class_to_idx`."
            )

    def _sketched(self, workers: int | None) -> Iterator[Domain]:
        dataset: ConcatDataset[Any] = ConcatDataset((self.domains | self.plain_for(self.domains)).values())
        read = DatasetReader(dataset, sketches, workers_for(self.joined, workers))
        classes = self.class_order[:_SKETCHED_CLASSES]
        table = self.table[self.table["label"].isin(classes)].sample(frac=1, random_state=0)
        for name, own in table.groupby(["domain", "label"]).head(_SKETCHED // len(classes)).groupby("domain"):
            rows = np.concatenate([*read(_orders(own["place"].to_numpy()))])
            yield Domain.of(str(name), rows, own["label"].to_numpy())

    def listing(self) -> Listing:
        digests = self.table["digest"].tolist()
        return Listing(
            NAME,
            self.table.copy(),
            partial(_image_at, self.joined),
            lambda row: f"item {digests[row]}",
            list(self.problems),
            reading=f"as torch Datasets of {self.form}",
            form=self.form,
            examples=self.joined,
            version=self.augmented,
            class_order=self.class_order,
        )


def workers_for(joined: ConcatDataset[Any], asked: int | None) -> int:
    """Workers that are not forked run the user's script again, and cannot find a notebook's classes."""
    if asked is not None:
        return asked
    is_in_memory = all(isinstance(holder(each, 0), TensorDataset | list | tuple) for each in joined.datasets)
    method = multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
    return min(_MOST_WORKERS, core_count()) if method == "fork" and not is_in_memory else 0


def scan(given: Any, workers: int | None = None) -> Datasets:
    """Read every item once, for its label and a digest. `given` is a mapping by domain, or one Dataset."""
    domains = _by_domain(given if isinstance(given, Mapping) else {SOLE_DOMAIN: given})
    joined: ConcatDataset[Any] = ConcatDataset(domains.values())
    refuse_too_many(len(joined))
    owners = [name for name, dataset in domains.items() for _ in range(len(dataset))]
    paths = [f"{name}[{index}]" for name, dataset in domains.items() for index in range(len(dataset))]
    facts: list[tuple[Form, int, str]] = []
    with task("Reading the Datasets", len(joined)) as advance:
        for path, item in zip(paths, _pass_over(joined, workers), strict=True):
            if isinstance(item, str):
                raise UsageError(f"The item {path} {item}.")
            if facts and item[0] != facts[0][0]:
                raise UsageError(
                    f"The item {path} is one of {item[0]}, and {paths[0]} one of {facts[0][0]}. "
                    "Make them all alike, so that they can share a batch."
                )
            facts.append(item)
            advance(1)

    form, digests = facts[0][0], [item[1] for item in facts]
    is_seeded, augmented = _randomness(domains, form)
    problems = [Problem("unseeded", name, _UNSEEDED) for name in is_seeded if not is_seeded[name]]
    labels, order, has_names = name_classes(joined, [item[2] for item in facts])
    table = pd.DataFrame({"path": paths, "label": labels, "domain": owners}, dtype=object)
    random = {name: _plain(domains[name]) for name in is_seeded}
    if random:  # Copies look different under different augmentations.
        table["original"] = _originals(domains, random, digests, workers)
    if problems:  # Their content would differ at each start.
        digests, augmented = list(map(digest, paths)), ""
    table["place"], table["digest"] = np.arange(len(table)), np.array(digests, np.uint64)
    return Datasets(domains, joined, table, form, order, problems, augmented, random, has_names)


def _pass_over(joined: ConcatDataset[Any], workers: int | None) -> Iterator[Facts]:
    read = DatasetReader(joined, _examine, workers_for(joined, workers))
    return itertools.chain.from_iterable(read(_orders(np.arange(len(joined)))))


def _orders(places: Rows) -> list[Order]:
    return [(each, 0) for each in np.split(places, range(_CHUNK, len(places), _CHUNK))]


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
        return f"has a {type(value).__name__} as its input, and needs a tensor, an array or a Pillow image"
    tensor = as_tensor(value).cpu()
    if not tensor.isfinite().all():
        return "holds NaN or infinity. Fill those values in, or leave the item out"
    form = Form("tensors", tuple(tensor.shape), str(tensor.dtype).removeprefix("torch."))
    return form, digest(tensor.contiguous().reshape(-1).view(torch.uint8).numpy().tobytes()), label


def _probe(dataset: Any) -> list[list[Facts]]:
    """A few items, twice with one seed and then with others."""
    places = np.unique(np.linspace(0, len(dataset) - 1, _PROBED).astype(np.intp))
    with seeded(0):
        return [_examine(dataset, places, seed) for seed in (0, 0, 1, 2, 3, 4)]


def _randomness(domains: Mapping[str, Any], form: Form) -> tuple[dict[str, bool], str]:
    """For each random domain, whether it follows the seed; and a digest of what other seeds give."""
    is_seeded, augmented = {}, []
    for name, dataset in domains.items():
        first, again, *others = _probe(dataset)
        if all(first == other for other in [again, *others]):
            continue
        if form.is_images:
            raise UsageError(
                f"The Dataset of '{name}' changes its Pillow images at random, and nudg augments "
                "those itself. Remove the random transform, or end it with one that makes a tensor."
            )
        is_seeded[name] = first == again
        augmented.append(others)
    return is_seeded, f"{digest(repr(augmented)):016x}" if augmented else ""


def _steady_items(changed: Any) -> list[Facts]:
    """Some of its items if they never vary, and otherwise none."""
    first, *others = _probe(changed)
    is_steady = all(first == other for other in others) and not any(isinstance(item, str) for item in first)
    return first if is_steady else []


def _plain(dataset: Any) -> Plain | None:
    """Only if it gives the same items in the same form, since `training` may also choose a split."""
    with suppress(Exception):  # The user's code was not written for this, and may fail in any way.
        plain = Plain(*without_augmentation(dataset))
        found, usual = (
            [(item[0], item[2]) for item in items]
            for items in (_steady_items(plain.dataset), _probe(dataset)[0])
        )
        if len(plain.dataset) == len(dataset) and found == usual:
            return plain
    return None


def _originals(
    domains: Mapping[str, Any], random: Mapping[str, Plain | None], digests: list[int], workers: int | None
) -> NDArray[np.uint64]:
    """A digest of each item as it is before any transform, as far as that can be had."""
    originals, start = np.array(digests, np.uint64), 0
    with task("Looking for copies", len(digests)) as advance:
        for name, dataset in domains.items():
            plain = random.get(name)
            with suppress(Exception):  # As in `_plain`.
                bare = without_transforms(plain.dataset if plain else dataset)
                if bare is not dataset and _steady_items(bare):
                    found = _pass_over(ConcatDataset([bare]), workers)
                    originals[start : start + len(dataset)] = [item[1] for item in found]
            start += len(dataset)
            advance(len(dataset))
    return originals


def _image_at(dataset: Dataset[Any], row: int) -> Image.Image:
    """It is no closure, since a listing is sent to other processes, and a lock cannot be."""
    with _one_at_a_time:
        return dataset[row][0].copy()
