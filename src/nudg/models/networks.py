"""The networks that are trained, averaged and saved. What only helps training belongs to a method."""

import copy
from typing import ClassVar

import torch
from torch import Tensor, nn

from nudg.base.device import memory_format
from nudg.base.errors import UsageError
from nudg.models.backbones.backbone import Backbone
from nudg.models.featurizers import Featurizer, TunedBackbone


class Network(nn.Module):
    """A featurizer and a linear head.

    Args:
        batch_size: The images that each domain gave to a training step.
    """

    kind: ClassVar[str] = "plain"
    predicts_from_batch: ClassVar[bool] = False
    head_inputs: ClassVar[int] = 1

    def __init__(self, featurizer: Featurizer, classes: int, batch_size: int) -> None:
        super().__init__()
        self.featurizer = featurizer
        self.head = nn.Linear(self.head_inputs * featurizer.width, classes)
        self.batch_size = batch_size

    @property
    def backbone(self) -> Backbone:
        """Only a network that tunes all its weights has one."""
        assert isinstance(self.featurizer, TunedBackbone)
        return self.featurizer.backbone

    @property
    def width(self) -> int:
        return self.featurizer.width

    def features(self, inputs: Tensor) -> Tensor:
        return self.featurizer(inputs)

    def classify(self, features: Tensor) -> Tensor:
        return self.head(features)

    def set_head(self, weight: Tensor, bias: Tensor) -> None:
        """For any number of classes. Inputs of the head beyond the weight's columns count for nothing."""
        like, spare = self.head.weight, self.head.in_features - weight.shape[1]
        if spare < 0:
            raise ValueError(f"The head reads {self.head.in_features} features, not {weight.shape[1]}.")
        self.head.weight = nn.Parameter(nn.functional.pad(weight, (0, spare)).to(like, copy=True))
        self.head.bias = nn.Parameter(bias.to(like, copy=True))
        self.head.out_features = len(weight)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.classify(self.features(inputs))


class ContextNetwork(Network):
    """ARM's network: each image gets a fourth channel, computed from the run of images around it."""

    kind = "context"
    predicts_from_batch = True

    def __init__(self, featurizer: Featurizer, classes: int, batch_size: int) -> None:
        super().__init__(featurizer, classes, batch_size)
        self.context = nn.Sequential(
            nn.Conv2d(3, 64, 5, padding=2, bias=False),
            nn.BatchNorm2d(64),
            nn.ReLU(inplace=True),
            nn.Conv2d(64, 64, 5, padding=2, bias=False),
            nn.BatchNorm2d(64),
            nn.ReLU(inplace=True),
            nn.Conv2d(64, 1, 5, padding=2),
        )
        first = next((module for module in featurizer.modules() if isinstance(module, nn.Conv2d)), None)
        if first is None or first.in_channels != 3 or first.groups != 1:
            raise UsageError(
                "arm needs a backbone that begins with a convolution. Choose another --backbone."
            )
        first.weight = nn.Parameter(torch.cat([first.weight, first.weight[:, :1]], 1).detach())
        first.in_channels = 4
        for module in featurizer.modules():
            if getattr(module, "num_channels", None) == 3:  # Transformers' models check their input.
                module.num_channels = 4  # type: ignore[assignment]

    def features(self, inputs: Tensor) -> Tensor:
        # Runs of a training batch's length, or else one run. In tensors, so that it exports for any batch.
        places = torch.arange(inputs.shape[0], device=inputs.device)
        runs = places // self.batch_size * ((places[-1] + 1) % self.batch_size == 0)
        together = (runs[:, None] == runs).to(inputs.dtype)
        maps = self.context(inputs)
        context = (together / together.sum(1, keepdim=True) @ maps.flatten(1)).view_as(maps)
        layout = memory_format(inputs.device)
        return self.featurizer(torch.cat([inputs, context], 1).contiguous(memory_format=layout))


class MarginalNetwork(Network):
    """MTL's network: the head reads an image's features beside the mean features of its batch."""

    kind = "marginal"
    predicts_from_batch = True
    head_inputs = 2

    def classify(self, features: Tensor) -> Tensor:
        return self.head(torch.cat([features, features.mean(0).expand_as(features)], 1))


class TwinNetwork(Network):
    """mDSDI's network: the head reads invariant and specific features, from a featurizer each."""

    kind = "twin"
    head_inputs = 2

    def __init__(self, featurizer: Featurizer, classes: int, batch_size: int) -> None:
        super().__init__(featurizer, classes, batch_size)
        self.specific = copy.deepcopy(featurizer)

    @property
    def width(self) -> int:
        return 2 * self.featurizer.width

    def features(self, inputs: Tensor) -> Tensor:
        return torch.cat([self.featurizer(inputs), self.specific(inputs)], 1)


class TanhNetwork(Network):
    """URM's network, whose features have the bounds of its noise."""

    kind = "tanh"

    def features(self, inputs: Tensor) -> Tensor:
        return self.featurizer(inputs).tanh()


class ReluNetwork(Network):
    """URM's other network."""

    kind = "relu"

    def features(self, inputs: Tensor) -> Tensor:
        return self.featurizer(inputs).relu()


_KINDS = Network, ContextNetwork, MarginalNetwork, TwinNetwork, TanhNetwork, ReluNetwork
NETWORKS: dict[str, type[Network]] = {network.kind: network for network in _KINDS}
