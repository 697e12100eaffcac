"""`--tune last`: the backbone's last blocks are trained, on the cached activations that enter them."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from torch import Tensor, nn

from nudg.averaging.weights import assign, copy_for_other_weights
from nudg.models.backbones.backbone import Backbone
from nudg.models.backbones.cutting import Front
from nudg.models.backbones.repository import DINOV2
from nudg.models.featurizers import Featurizer, L2Normalise, TunedBackbone, encode, l2_normalise
from nudg.models.networks import Network
from nudg.models.tuning.tuning import Tuning
from nudg.settings import RunSettings


class Back(Featurizer):
    """It holds only the weights that train, so averages and checkpoints leave out the frozen ones."""

    def __init__(self, backbone: Backbone, settings: RunSettings) -> None:
        super().__init__()
        front = Front(backbone, settings.last_blocks, settings.image_size)
        backbone.requires_grad_(False)
        self.names = front.behind
        self.weights = nn.ParameterList(backbone.get_parameter(name).detach().clone() for name in self.names)
        self.dropout = nn.Dropout(settings.dropout)
        self.width = backbone.width
        self.autocasts = settings.precision == "bfloat16"
        self._front = lambda: front  # In a function, so that copies share it and it is no submodule.

    def forward(self, activations: Tensor) -> Tensor:
        weights = dict(zip(self.names, self.weights, strict=True))
        features = encode(lambda rows: self._front().back(rows, weights), activations, self.autocasts)
        return self.dropout(l2_normalise(features))


class Whole(TunedBackbone):
    """The same as it is saved: an ordinary backbone, from the images on."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__(backbone)
        self.normalise = L2Normalise()

    def forward(self, images: Tensor) -> Tensor:
        return self.normalise(super().forward(images))


class LastBlocks(Tuning):
    name = "last"
    description = "its last blocks tuned"
    defaults: ClassVar = {
        "backbone": DINOV2,
        "steps": 101,
        "eval_every": 20,
        "batch_size": 16,
        "lr": 2e-5,
        "nu_delay": 20,
        "head_start": "fitted",
    }
    trains_backbone = False

    def backbone_options(self, settings: RunSettings) -> dict[str, Any]:
        return {"blocks": min(settings.adapter_blocks, settings.last_blocks)}

    def frozen_part(self, settings: RunSettings, backbone: Backbone) -> Backbone:
        return Front(backbone, settings.last_blocks, settings.image_size)

    def cache_key(self, settings: RunSettings) -> object:
        return super().cache_key(settings), settings.last_blocks

    def featurizer(
        self, settings: RunSettings, backbone: Callable[[], Backbone], sample: Callable[[], Tensor]
    ) -> Featurizer:
        return Back(backbone(), settings)

    def for_users(self, network: Network, backbone: Backbone) -> tuple[Network, Backbone | None]:
        backs = {name: part for name, part in network.named_children() if isinstance(part, Back)}
        network = copy.deepcopy(network) if backs else network
        for name, back in backs.items():
            tuned = copy_for_other_weights(backbone)
            assign(map(tuned.get_parameter, back.names), back.weights)
            network.add_module(name, Whole(tuned))
        return network, None

    def for_inputs(self, saved: Network, fresh: Network) -> Network:
        fresh.head = saved.head
        for name, back in fresh.named_children():
            if isinstance(back, Back):
                tuned = (saved.get_parameter(f"{name}.backbone.{key}") for key in back.names)
                assign(back.weights, tuned)
        return fresh

    def rebuild(self, backbone: Backbone, shape: Mapping[str, Any]) -> Featurizer:
        return Whole(backbone)
