"""Φ, the trainable part below the head."""

from collections.abc import Callable
from functools import cache
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from nudg.averaging.weights import batch_norms
from nudg.heads.zero_shot import FEATURE_NORM
from nudg.models.backbones.backbone import Backbone


def l2_normalise(features: Tensor) -> Tensor:
    """A new domain often changes the length of a backbone's features more than their direction."""
    return FEATURE_NORM * normalize(features, dim=1)


class L2Normalise(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        return l2_normalise(features)


def encode(backbone: Callable[[Tensor], Tensor], images: Tensor, autocasts: bool) -> Tensor:
    if not autocasts:
        return backbone(images).contiguous()  # A class token is a view, which keeps all the tokens alive.
    with torch.autocast(images.device.type, torch.bfloat16):
        return backbone(images).float()


@cache
def _compiled_encode() -> Callable[[Backbone, Tensor, bool], Tensor]:
    """The backbone is an argument, so networks can be copied, and a worker's next run compiles nothing."""
    return torch.compile(encode)


class Featurizer(nn.Module):
    """Maps a batch of inputs to n×`width` features.

    Attributes:
        compiles: Whether training passes go through torch.compile. Evaluation's batches vary in size.
    """

    width: int
    compiles: bool = False

    def learn_nuisance(self, images: Tensor, views: Tensor) -> None:
        """Before training, take what it can from some inputs and an altered view of each."""


class TunedBackbone(Featurizer):
    """Only the backbone runs in bfloat16, so every loss and penalty is computed in float32."""

    def __init__(
        self, backbone: Backbone, dropout: float = 0.0, freeze_bn: bool = True, bfloat16: bool = False
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.dropout = nn.Dropout(dropout)
        self.width = backbone.width
        self.freeze_bn = freeze_bn
        self.autocasts = bfloat16

    def forward(self, images: Tensor) -> Tensor:
        run = _compiled_encode() if self.compiles and self.training and torch.is_grad_enabled() else encode
        return self.dropout(run(self.backbone, images, self.autocasts))

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.freeze_bn:  # Its statistics stay fixed; its scale and shift still learn.
            for layer in batch_norms(self):
                layer.eval()
        return self
