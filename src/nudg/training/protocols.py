"""The defaults of the three protocols, for each kind of data."""

from typing import Any

from nudg.data.outline import Outline
from nudg.methods.names import MethodName

PAPER_STEPS = 5001

_NUDG_ADAPTER = {"backbone": "hf:facebook/dinov2-small", "steps": 401, "eval_every": 25, "lr": 6e-4}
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
FROM_SCRATCH = {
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


def protocol_defaults(
    protocol: str, tune: str | None, outline: Outline, method: MethodName
) -> dict[str, Any]:
    """What differs from `RunSettings`' own defaults. `tune` is the user's choice, if any."""
    benchmark = outline.benchmark_name
    defaults: dict[str, Any] = {"protocol": protocol, "track_targets": protocol == "domainbed"}
    defaults["select_after_nu"] = protocol == "nudg"
    if not method.nu:
        defaults["nu"] = 0.0
    if outline.has_groups and benchmark != "digits":  # Its twenty groups are too small to select on.
        defaults["select_by"] = "worst-group"
    if protocol == "nudg" and (tune == "adapter" or (tune is None and benchmark not in FROM_SCRATCH)):
        return {**defaults, **_NUDG_ADAPTER, "tune": "adapter"}
    if benchmark in FROM_SCRATCH:
        return {**defaults, **FROM_SCRATCH[benchmark]}
    if protocol == "nudg":
        return {**defaults, **_NUDG_ALL}
    if protocol == "swad":
        defaults["eval_every"] = 100
    if method.base == "arm":
        defaults["batch_size"] = 8
    return {**defaults, **_PAPER_BENCHMARKS.get((protocol, benchmark), {})}
