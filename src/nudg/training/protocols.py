"""The defaults and search ranges of the three protocols, for each kind of data."""

import itertools
from collections.abc import Mapping
from typing import Any

from nudg.base.settings import Choice, Search, Uniform
from nudg.data.outline import Outline

PAPER_STEPS = 5001

_NUDG_ADAPTER = {"backbone": "hf:facebook/dinov2-small", "steps": 601, "eval_every": 25, "lr": 3e-4}
_NUDG_ALL = {"backbone": "resnet50.a1_in1k", "steps": 2001, "eval_every": 100}
_DIGITS = {
    "backbone": "small-cnn",
    "image_size": 16,
    "augment": "none",
    "steps": 401,
    "eval_every": 20,
    "lr": 3e-3,
}
_MNIST = {
    "backbone": "mnist-cnn",
    "image_size": 28,
    "augment": "none",
    "eval_every": 100,
    "lr": 1e-3,
    "batch_size": 64,
}
# Sagawa et al.'s reference run: 300 passes over 4,795 images, evaluated after each.
_WATERBIRDS = {
    "optimizer": "sgd",
    "lr": 1e-3,
    "weight_decay": 1e-4,
    "batch_size": 128,
    "steps": 11_249,
    "eval_every": 38,
    "sampling": "passes",
    "freeze_bn": False,
    "augment": "none",
    "center_crop": 0.875,
}
_FROM_SCRATCH = {
    "digits": _DIGITS,
    "skewed-digits": {**_DIGITS, "batch_size": 96},
    "colored-mnist": _MNIST,
    "rotated-mnist": _MNIST,
}
_PAPER_BENCHMARKS: dict[tuple[str, str], dict[str, Any]] = {
    ("domainbed", "vlcs"): {"swad_tolerance_ratio": 0.2},
    ("domainbed", "domainnet"): {"eval_every": 1000},
    ("domainbed", "waterbirds"): _WATERBIRDS,
    ("swad", "vlcs"): {"eval_every": 50, "swad_tolerance_ratio": 0.2},
    ("swad", "domainnet"): {"steps": 15_001, "eval_every": 500},
    ("swad", "waterbirds"): _WATERBIRDS,
}

SWAD_GRID = [
    {"lr": lr, "dropout": dropout, "weight_decay": decay}
    for lr, dropout, decay in itertools.product((1e-5, 3e-5, 5e-5), (0.0, 0.1, 0.5), (1e-4, 1e-6))
]
# DomainBed's names, which seed its draws and appear in its files.
DOMAINBED_NAMES = {"dropout": "resnet_dropout", "nu": "theta"}
_DOMAINBED_ALGORITHMS = {
    "and-mask": "ANDMask",
    "fish": "Fish",
    "fishr": "Fishr",
    "groupdro": "GroupDRO",
    "mdsdi": "mDSDI",
    "mixstyle": "Mixstyle",
    "mixup": "Mixup",
    "sagnet": "SagNet",
    "selfreg": "SelfReg",
    "vrex": "VREx",
}


def algorithm_name(method: str) -> str:
    """A method as DomainBed would call it: `ERM_NU`, `SWAD_GroupDRO`."""
    words = method.replace("and-mask", "and mask").split("-")
    return "_".join(_DOMAINBED_ALGORITHMS.get(word.replace(" ", "-"), word.upper()) for word in words)


def protocol_defaults(protocol: str, tune: str | None, outline: Outline, base: str) -> dict[str, Any]:
    """What differs from `RunSettings`' own defaults. `tune` is the user's choice, if any."""
    benchmark = outline.benchmark.name if outline.benchmark else ""
    defaults: dict[str, Any] = {"track_targets": protocol == "domainbed"}
    if outline.has_groups and benchmark != "digits":  # Its twenty groups are too small to select on.
        defaults["select_by"] = "worst-group"
    if protocol == "nudg" and (tune == "adapter" or (tune is None and benchmark not in _FROM_SCRATCH)):
        return {**defaults, **_NUDG_ADAPTER, "tune": "adapter"}
    if benchmark in _FROM_SCRATCH:
        return {**defaults, **_FROM_SCRATCH[benchmark]}
    if protocol == "nudg":
        return {**defaults, **_NUDG_ALL}
    if protocol == "swad":
        defaults["eval_every"] = 100
    if base == "arm":
        defaults["batch_size"] = 8
    return {**defaults, **_PAPER_BENCHMARKS.get((protocol, benchmark), {})}


def search_ranges(
    protocol: str, outline: Outline, base: str, nu: bool, defaults: Mapping[str, Any]
) -> dict[str, Search]:
    """The ranges of the run's own settings. The swad protocol walks `SWAD_GRID` instead."""
    benchmark = outline.benchmark.name if outline.benchmark else ""
    ranges: dict[str, Search] = {"nu": Uniform(-2.5, -1.5, base=10)} if nu else {}
    if protocol != "nudg" and benchmark in _FROM_SCRATCH:
        batch_size = Uniform(3, 9, base=2, whole=True)
        return {
            **ranges,
            "lr": Uniform(-4.5, -2.5, base=10),
            "batch_size": batch_size,
            "weight_decay": Choice(0.0),
        }
    ranges |= {"weight_decay": Uniform(-6, -2, base=10), "dropout": Choice(0.0, 0.1, 0.5)}
    if protocol == "nudg":
        return {**ranges, "lr": lambda random: defaults["lr"] * 10 ** random.uniform(-0.5, 0.5)}
    ranges["lr"] = Uniform(-5, -3.5, base=10)
    if base == "erm" and nu:
        ranges["batch_size"] = Uniform(5, 6, base=2, whole=True)
    elif base != "arm":
        ranges["batch_size"] = Uniform(3, 5 if benchmark == "domainnet" else 5.5, base=2, whole=True)
    return ranges
