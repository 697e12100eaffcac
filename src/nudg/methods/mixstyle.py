"""MixStyle: give each image's early feature maps a blend of its own and another's statistics."""

import torch
from torch import Tensor

from nudg.methods.erm import ERM
from nudg.methods.method import Batch
from nudg.methods.mixup import blend

_STAGES, _CHANCE, _ALPHA = (1, 2, 3), 0.5, 0.1


def mix_styles(maps: Tensor, partners: Tensor, shares: Tensor) -> Tensor:
    """Renormalise each channel of n×c×h×w maps to a blend of its own and its partner's mean and spread."""
    with torch.no_grad():
        mean = maps.mean((2, 3), keepdim=True, dtype=torch.float32)
        # torch.var is several times slower on channels-last maps.
        squares = (maps - mean).square_().sum((2, 3), keepdim=True)
        spread = (squares / max(1, maps[0, 0].numel() - 1) + 1e-6).sqrt()
        scale = blend(spread, spread[partners], shares) / spread
        shift = blend(mean, mean[partners], shares) - scale * mean
    return (maps * scale.to(maps.dtype)).add_(shift.to(maps.dtype))


class Mixstyle(ERM):
    """Blend the channel statistics of random pairs of images, after the first three stages."""

    name = "mixstyle"
    paper = "Zhou et al., ICLR 2021"
    needs = ("stages",)

    def objective(self, batch: Batch) -> Tensor:
        def restyle(stage: int, maps: Tensor) -> Tensor | None:
            if stage not in _STAGES or batch.random.random() >= _CHANCE:
                return None
            partners = batch.random.permutation(len(maps))
            shares = batch.random.beta(_ALPHA, _ALPHA, len(maps))
            return mix_styles(maps, batch.tensor(partners), batch.tensor(shares))

        with self.network.backbone.tapped(restyle):
            return super().objective(batch)
