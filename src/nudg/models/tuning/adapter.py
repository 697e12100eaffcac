"""`--tune adapter`: the backbone is frozen, and one hidden layer is trained on its cached features."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from nudg.heads.nuisance import nuisance_directions
from nudg.models.backbones.backbone import Backbone
from nudg.models.backbones.repository import SIGLIP
from nudg.models.featurizers import Featurizer, L2Normalise, l2_normalise
from nudg.models.tuning.tuning import Tuning
from nudg.settings import RunSettings

# Adam moves every weight at the same rate. Unscaled, the correction would swamp the features in a few steps.
_CORRECTION_SCALE = 0.03


class Adapter(Featurizer):
    """One hidden layer on standardised features, which gives NU something to act on."""

    mean: Tensor
    std: Tensor

    def __init__(self, inputs: int, width: int, input_dropout: float = 0.0, dropout: float = 0.0) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(inputs))
        self.register_buffer("std", torch.ones(inputs))
        self.input_dropout = input_dropout
        self.hidden = nn.Linear(inputs, width)
        self.dropout = nn.Dropout(dropout)
        self.width = width

    def standardise_like(self, features: Tensor) -> None:
        self.mean.copy_(features.mean(0))
        spread = features.std(0, correction=0)
        # A feature that is nearly constant in the sources may not be so in a new domain.
        self.std.copy_(spread.clamp_min(0.1 * spread.mean() + 1e-8))

    def forward(self, features: Tensor) -> Tensor:
        standardised = (features - self.mean) / self.std
        if self.training and self.input_dropout:
            # Several times as fast on a CPU as nn.Dropout, whose draws would take a third of the step.
            kept = torch.rand_like(standardised) >= self.input_dropout
            standardised = standardised * kept / (1 - self.input_dropout)
        return self.dropout(self.hidden(standardised).relu())


class Shrink(nn.Module):
    """Draws features towards their centre, along the directions in which alterations move them."""

    centre: Tensor
    directions: Tensor

    def __init__(self, centre: Tensor, directions: Tensor) -> None:
        super().__init__()
        self.register_buffer("centre", centre)
        self.register_buffer("directions", directions)

    def forward(self, features: Tensor) -> Tensor:
        return features - (features - self.centre) @ self.directions.T @ self.directions


class ResidualAdapter(Featurizer):
    """The features at equal length, plus a correction from one hidden layer, which starts as none.

    So a head that was fitted to the backbone's own features, or made from class names, holds at the start.
    """

    def __init__(self, branch: Adapter, dropout: float = 0.0) -> None:
        super().__init__()
        self.branch, self.width = branch, branch.hidden.in_features
        self.correction = nn.Linear(branch.width, self.width, bias=False)
        nn.init.zeros_(self.correction.weight)
        self.normalise = L2Normalise()
        self.shrink: nn.Module = nn.Identity()
        self.dropout = nn.Dropout(dropout)

    def learn_nuisance(self, images: Tensor, views: Tensor) -> None:
        images, views = l2_normalise(images.cpu()), l2_normalise(views.cpu())
        self.shrink = Shrink(self.branch.mean.clone(), nuisance_directions(views - images))

    def forward(self, features: Tensor) -> Tensor:
        rows = self.shrink(self.normalise(features))
        return self.dropout(rows + _CORRECTION_SCALE * self.correction(self.branch(rows)))


@contextmanager
def without_corrections(network: nn.Module) -> Iterator[None]:
    """Meanwhile its residual adapters give the features that they began with, which fit no labels."""
    with ExitStack() as hooks:
        for module in network.modules():
            if isinstance(module, ResidualAdapter):
                hooks.enter_context(module.correction.register_forward_hook(lambda _, __, output: 0 * output))
        yield


class AdapterTuning(Tuning):
    name = "adapter"
    description = "an adapter on its frozen features"
    defaults: ClassVar = {
        "backbone": SIGLIP,
        "head_start": "fitted",
        "steps": 401,
        "eval_every": 25,
        "lr": 6e-4,
        "views": 2,
        "augment": "auto",
    }
    trains_backbone = False
    takes_any_features = True
    is_light = True

    def backbone_options(self, settings: RunSettings) -> dict[str, Any]:
        return {"blocks": settings.adapter_blocks}

    def featurizer(
        self, settings: RunSettings, backbone: Callable[[], Backbone], sample: Callable[[], Tensor]
    ) -> Featurizer:
        features, is_plain = sample().cpu(), settings.head_start == "random"
        dropout = settings.dropout if is_plain else 0.0
        adapter = Adapter(features.shape[1], settings.adapter_width, settings.adapter_dropout, dropout)
        adapter.standardise_like(features if is_plain else l2_normalise(features))
        return adapter if is_plain else ResidualAdapter(adapter, settings.dropout)

    def shape(self, featurizer: Featurizer) -> dict[str, Any]:
        if isinstance(featurizer, ResidualAdapter):
            shrunk = len(featurizer.shrink.directions) if isinstance(featurizer.shrink, Shrink) else 0
            return {"adapter_width": featurizer.branch.width, "is_residual": True, "shrunk": shrunk}
        return {"adapter_width": featurizer.width}

    def rebuild(self, backbone: Backbone, shape: Mapping[str, Any]) -> Featurizer:
        adapter = Adapter(backbone.width, shape["adapter_width"])
        if not shape.get("is_residual"):
            return adapter
        residual = ResidualAdapter(adapter)
        if count := shape.get("shrunk"):
            residual.shrink = Shrink(torch.zeros(backbone.width), torch.zeros(count, backbone.width))
        return residual
