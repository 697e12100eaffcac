"""What the rest of nudg knows about a backbone, whichever library it came from."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from nudg.averaging.weights import Module
from nudg.base.device import memory_format
from nudg.base.errors import UsageError
from nudg.data.form import Form

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class BackboneConfig:
    """Enough to build a backbone again without the network or a hub cache.

    Attributes:
        library: `timm`, `transformers`, `nudg`, or `user` for one that must be given again.
        arguments: What that library needs for the architecture.
    """

    name: str
    library: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    licence: str = ""


class Backbone(nn.Module):
    """Maps a batch of inputs, usually normalised n×3×s×s images, to n×`width` features.

    Attributes:
        stages: The names of the submodules that end its stem and each stage, if it is convolutional.
    """

    takes_channels_last: ClassVar[bool] = True

    def __init__(self, backbone_config: BackboneConfig, body: nn.Module, stages: list[str]) -> None:
        super().__init__()
        self.config = backbone_config
        self.body = body
        self.stages = stages
        self.width = 0
        self.stage_widths: list[int] = []

    def forward(self, images: Tensor) -> Tensor:
        return self.body(images)

    def portable_state(self) -> dict[str, Tensor]:
        """The `state_dict`, under names that any version of its library can load."""
        return self.state_dict()

    @torch.no_grad()
    def measure(self, example: Tensor) -> None:
        """Find the widths by a trial pass, which also shows whether such inputs will do."""
        self.eval()
        self.stage_widths = []
        with self.tapped(lambda stage, maps: self.stage_widths.append(maps.shape[1])):
            self.width = self(example).shape[1]

    @contextmanager
    def tapped(self, tap: Callable[[int, Tensor], Tensor | None]) -> Iterator[None]:
        """Show `tap` the feature maps of each stage, from 0 for the stem. It may return others."""
        with ExitStack() as hooks:
            for stage, layer in enumerate(map(self.body.get_submodule, self.stages)):
                hooks.enter_context(layer.register_forward_hook(lambda _, __, maps, at=stage: tap(at, maps)))
            yield


class Normalise(nn.Module):
    """From [0, 1] to what a backbone was trained on."""

    scale: Tensor
    shift: Tensor

    def __init__(self, backbone_config: BackboneConfig) -> None:
        super().__init__()
        mean, std = (
            torch.tensor(values).view(1, 3, 1, 1) for values in (backbone_config.mean, backbone_config.std)
        )
        self.register_buffer("scale", 1 / std, persistent=False)
        self.register_buffer("shift", -mean / std, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        layout = memory_format(self.scale.device)
        return torch.addcmul(self.shift, images, self.scale).contiguous(memory_format=layout)


def example_inputs(form: Form, image_size: int, count: int = 1) -> Tensor:
    shape = (3, image_size, image_size) if form.is_images else form.shape
    return torch.zeros(count, *shape, dtype=getattr(torch, form.dtype))


def placed(module: Module, device: torch.device) -> Module:
    """On the device, and in its quickest layout if every backbone in it can take that."""
    if all(each.takes_channels_last for each in module.modules() if isinstance(each, Backbone)):
        return module.to(device, memory_format=memory_format(device))  # type: ignore[call-overload]
    return module.to(device)


def first_not_finite(tensors: Mapping[str, Tensor]) -> str | None:
    """A sum is far quicker to test, and is not finite if any number is."""
    suspects = (name for name, tensor in tensors.items() if not tensor.sum().isfinite())
    return next((name for name in suspects if not tensors[name].isfinite().all()), None)


def mismatched_weights(name: str, fault: str, keys: Collection[str]) -> UsageError:
    others = f" and {len(keys) - 1} more" if len(keys) > 1 else ""
    return UsageError(
        f"The weights of {name} do not fit its config.json: they {fault} {min(keys)}{others}. "
        "Save the model again with its own library, or choose another --backbone."
    )


def unit_images(pixels: Tensor) -> Tensor:
    """n×s×s×3 bytes as n×3×s×s numbers in [0, 1]. In memory that is channels-last already."""
    return pixels.to(torch.float32, copy=True).div_(255).permute(0, 3, 1, 2)
