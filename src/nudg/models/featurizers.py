"""Φ, the trainable part below the head."""

import copy
import textwrap
from collections.abc import Callable
from functools import cache
from typing import Literal, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from nudg.averaging.weights import batch_norms
from nudg.base.errors import UsageError
from nudg.base.progress import log
from nudg.heads.zero_shot import FEATURE_NORM
from nudg.models.backbones.backbone import Backbone

Compiling = bool | Literal["or fail"]


def l2_normalise(features: Tensor) -> Tensor:
    """A new domain often changes the length of a backbone's features more than their direction."""
    return FEATURE_NORM * normalize(features, dim=1)


class L2Normalise(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        return l2_normalise(features)


def encode(backbone: Callable[[Tensor], Tensor], images: Tensor, autocasts: bool) -> Tensor:
    if not autocasts:
        return backbone(images)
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
            If compiling fails, True gives way to the plain pass, and "or fail" is an error.
    """

    width: int
    compiles: Compiling = False


class TunedBackbone(Featurizer):
    """Only the backbone runs in bfloat16, so every loss and penalty is computed in float32."""

    _compiled_inputs: frozenset[tuple[object, ...]] = frozenset()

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
        is_compiled = self.compiles and self.training and torch.is_grad_enabled() and self._compile(images)
        run = _compiled_encode() if is_compiled else encode
        return self.dropout(run(self.backbone, images, self.autocasts))

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.freeze_bn:  # Its statistics stay fixed; its scale and shift still learn.
            for layer in batch_norms(self):
                layer.eval()
        return self

    def _compile(self, images: Tensor) -> bool:
        """Try both passes on each new kind of input, since torch compiles the backward one only when it is
        first run, which is too late to change course. The trial leaves no trace in the run."""
        kind = images.shape, images.stride(), images.requires_grad
        if kind in self._compiled_inputs:
            return True
        device, sample = images.device, images.detach().requires_grad_(images.requires_grad)
        try:
            with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
                features = _compiled_encode()(copy.deepcopy(self.backbone), sample, self.autocasts)
                if features.requires_grad:
                    features.backward(torch.ones_like(features))
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            reason = textwrap.shorten(str(error).strip().partition("\n\n")[0], 200)
            cause = f"torch.compile failed ({reason or type(error).__name__})"
            if self.compiles == "or fail":
                raise UsageError(f"{cause}. Drop --set compile=on.") from error
            log.warning("%s, so the run goes on without it.", cause)
            self.compiles = False
            return False
        self._compiled_inputs |= {kind}
        return True
