"""Shallow copies of a user's Dataset that act otherwise. The Dataset itself is never changed."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from torch import Tensor, nn

# Given a part and the name of its attribute, if it is one, it gives what takes the part's place.
Swap = Callable[[str, Any], Any]

_LOOKED_AT = 100  # A list of a million samples is not searched.
_SWITCHES = ("training", "augment")
_POLICIES = ("AutoAugment", "RandAugment", "TrivialAugmentWide", "AugMix", "GaussianNoise")
# The value that changes nothing. A range without it, as of rotations from 30° to 60°, makes a domain.
_NEUTRAL = {
    "ColorJitter": {"brightness": 1, "contrast": 1, "saturation": 1, "hue": 0},
    "RandomRotation": {"degrees": 0},
    "RandomAffine": {"degrees": 0, "scale": 1},
}


def is_dataset(part: Any) -> bool:
    return hasattr(type(part), "__getitem__") and hasattr(type(part), "__len__")


def swapped(whole: Any, swap: Swap) -> Any:
    """Through its wrappers and transforms. Only what holds a part that changes is copied."""
    done: dict[int, Any] = {}

    def visit(name: str, part: Any) -> Any:
        if (other := swap(name, part)) is not part:
            return other
        if id(part) not in done:
            done[id(part)] = part  # For a part that leads back to itself.
            done[id(part)] = rebuilt(part)
        return done[id(part)]

    def rebuilt(part: Any) -> Any:
        if type(part) in (list, tuple) and any(map(_may_hold_parts, part[:_LOOKED_AT])):
            items = [visit("", each) for each in part]
            return type(part)(items) if _differ(items, part) else part
        if isinstance(part, dict) and any(map(_may_hold_parts, part.values())):
            values = [visit(str(key), each) for key, each in part.items()]
            return dict(zip(part, values, strict=True)) if _differ(values, part.values()) else part
        if _may_hold_parts(part):
            attributes = {key: visit(key, each) for key, each in vars(part).items()}
            if _differ(attributes.values(), vars(part).values()):
                # `copy.copy` recurses for ever in a wrapper that passes on unknown attributes.
                part = object.__new__(type(part))
                vars(part).update(attributes)
        return part

    return visit("", whole)


def without_augmentation(dataset: Any) -> tuple[Any, frozenset[str]]:
    """As far as it is known for one, with a description of each step that is left out."""
    removed = set()

    def swap(name: str, part: Any) -> Any:
        if name in _SWITCHES and part is True:
            return False
        if (plain := _plain_step(part)) is not part:
            removed.add(repr(part))
        return plain

    return swapped(dataset, swap), frozenset(removed)


def without_transforms(dataset: Any) -> Any:
    return swapped(
        dataset, lambda name, part: nn.Identity() if name == "transform" and callable(part) else part
    )


def _plain_step(step: Any) -> Any:
    """Only torchvision's are known: a random function of the user's may also scale or resize."""
    kind = type(step).__name__
    if not type(step).__module__.startswith("torchvision.transforms"):
        return step
    from torchvision.transforms import v2

    if kind == "RandomResizedCrop":
        return v2.Resize(step.size, step.interpolation, antialias=step.antialias)
    if kind == "RandomCrop":
        return v2.CenterCrop(step.size)
    if kind in _NEUTRAL:
        ranges = ((getattr(step, name), neutral) for name, neutral in _NEUTRAL[kind].items())
        is_optional = all(not span or span[0] <= neutral <= span[1] for span, neutral in ranges)
    else:
        chance = getattr(step, "p", None)
        is_optional = kind in _POLICIES or (isinstance(chance, float) and chance < 1)
    return nn.Identity() if is_optional else step


def _may_hold_parts(part: Any) -> bool:
    """A copy of one with a finaliser would close the files that they share."""
    is_opaque = isinstance(part, type | ModuleType | Tensor) or hasattr(type(part), "__del__")
    return not is_opaque and (callable(part) or is_dataset(part)) and hasattr(part, "__dict__")


def _differ(parts: Any, others: Any) -> bool:
    return any(part is not other for part, other in zip(parts, others, strict=True))
