"""DomainBed's protocol: Gulrajani and Lopez-Paz, "In Search of Lost Domain Generalization", ICLR 2021."""

from collections.abc import Sequence
from typing import ClassVar

from nudg.base.schema import Choice, Search, Uniform
from nudg.base.seeds import seed_hash
from nudg.data.outline import Outline
from nudg.methods.names import MethodName
from nudg.planning.protocols.protocol import FROM_SCRATCH, Protocol, Values

# DomainBed's names, which seed its draws and appear in its files.
DOMAINBED_NAMES = {"dropout": "resnet_dropout", "nu": "theta", "warm_start_lr": "linear_lr"}
_MIXED_CASE = (
    "ANDMask CausIRL ERMPlusPlus Fish Fishr GroupDRO mDSDI Mixstyle Mixup SagNet SANDMask SelfReg VREx"
)

NU_RANGE: dict[str, Search] = {"nu": Uniform(-2.5, -1.5, base=10)}
REGULARISING_RANGES: dict[str, Search] = {
    "weight_decay": Uniform(-6, -2, base=10),
    "dropout": Choice(0.0, 0.1, 0.5),
}
# Sagawa et al.'s reference run: 300 passes over 4,795 images, evaluated after each.
WATERBIRDS: Values = {"optimizer": "sgd", "lr": 1e-3, "weight_decay": 1e-4, "freeze_bn": False}
WATERBIRDS |= {"batch_size": 128, "sampling": "passes", "steps": 11_249, "eval_every": 38}
WATERBIRDS |= {"augment": "none", "center_crop": 0.875}


def algorithm_name(method: MethodName) -> str:
    """A method as DomainBed would call it: `ERM_NU`, `SWAD_GroupDRO`."""
    spellings = {name.lower(): name for name in _MIXED_CASE.split()}
    words = str(method).replace("and-mask", "andmask").replace("erm++", "ermplusplus").split("-")
    return "_".join(spellings.get(word, word.upper()) for word in words)


def method_name(algorithm: str) -> MethodName:
    return MethodName.parse(algorithm.lower().replace("andmask", "and-mask").replace("ermplusplus", "erm++"))


class DomainBed(Protocol):
    name = "domainbed"
    is_paired = False
    logs_like_domainbed = True
    usual: ClassVar = {"track_targets": True}
    by_benchmark: ClassVar = {
        "vlcs": {"swad_tolerance_ratio": 0.2},
        "domainnet": {"eval_every": 1000},
        "waterbirds": WATERBIRDS,
    }

    def seed(
        self, outline: Outline, method: MethodName, targets: Sequence[str], draw: int, trial: int
    ) -> int:
        test_envs = [outline.possible_targets.index(target) for target in targets]
        return seed_hash(outline.domainbed_name, algorithm_name(method), test_envs, draw, trial)

    def ranges(self, benchmark: str, method: MethodName, defaults: Values) -> dict[str, Search]:
        ranges = dict(NU_RANGE) if method.nu else {}
        if benchmark in FROM_SCRATCH:
            ranges |= {"lr": Uniform(-4.5, -2.5, base=10), "weight_decay": Choice(0.0)}
            return ranges | {"batch_size": Uniform(3, 9, base=2, whole=True)}
        if method.base == "erm" and method.nu:
            ranges["batch_size"] = Uniform(5, 6, base=2, whole=True)
        else:
            ranges["batch_size"] = Uniform(3, 5 if benchmark == "domainnet" else 5.5, base=2, whole=True)
        return ranges | REGULARISING_RANGES | {"lr": Uniform(-5, -3.5, base=10)}
