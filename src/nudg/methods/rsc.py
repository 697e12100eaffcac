"""RSC: mute the features that the classifier leans on most."""

import math

import torch
from torch import Tensor

from nudg.base.schema import Uniform, setting
from nudg.methods.method import Batch, Method


def in_top_share(values: Tensor, share: float) -> Tensor:
    """Whether each value is at or above the (1 − share) quantile of its row."""
    # Not torch.quantile, whose versions round differently where the quantile falls on a value.
    return values >= values.sort(-1).values[..., math.ceil((1 - share) * (values.shape[-1] - 1)), None]


class RSC(Method):
    """Mute the features that the head leans on most, for the examples that this hurts most.

    As in DomainBed it mutes pooled features, where the paper masks feature maps.
    """

    name = "rsc"
    paper = "Huang et al., ECCV 2020"

    class Settings(Method.Settings):
        rsc_f_drop_factor: float = setting(1 / 3, "Share of features muted", Uniform(0, 0.5), ge=0, le=1)
        rsc_b_drop_factor: float = setting(1 / 3, "Share of examples affected", Uniform(0, 0.5), ge=0, le=1)

    def loss(self, features: Tensor, batch: Batch) -> Tensor:
        head = self.network.head
        with torch.no_grad():
            # For a linear head, the gradient of an example's true logit is that class's row.
            muted = in_top_share(head.weight[batch.labels], self.settings.rsc_f_drop_factor)
            falls = head(features).softmax(1) - head(features * ~muted).softmax(1)
            hurt = in_top_share(falls.gather(1, batch.labels[:, None])[:, 0], self.settings.rsc_b_drop_factor)
        return self.risk(features * ~(muted & hurt[:, None]), batch.labels)
