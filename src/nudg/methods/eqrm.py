"""EQRM, empirical quantile risk minimisation: do well in a given share of all possible domains."""

from statistics import NormalDist

import torch
from torch import Tensor

from nudg.base.schema import Uniform, setting
from nudg.methods.erm import domain_losses
from nudg.methods.method import Batch, Method


def smoothed_quantile(losses: Tensor, share: float) -> Tensor:
    """Of a Gaussian kernel density over the losses. Equal losses give their mean.

    It lies between the quantiles of the lowest and the highest kernel. As in DomainBed, its place between
    them has no gradient, so the other losses act only through the bandwidth.
    """
    bandwidth = 1.06 * len(losses) ** -0.2 * losses.var().clamp_min(1e-30).sqrt()
    low, high = (end + bandwidth * NormalDist().inv_cdf(share) for end in (losses.amin(), losses.amax()))
    with torch.no_grad():
        place = losses.new_full((), 0.5)
        for halving in range(2, 34):
            below = torch.special.ndtr((low.lerp(high, place) - losses) / bandwidth).mean()
            place = torch.where(below > share, place - 0.5**halving, place + 0.5**halving)
    return low.lerp(high, place)


class EQRM(Method):
    """Minimise a high quantile of the smoothed distribution of the domains' losses.

    A search draws a whole number of steps. DomainBed's is not whole, so its reset and new rate never come.
    """

    name = "eqrm"
    paper = "Eastwood et al., NeurIPS 2022"
    needs = ("two domains",)
    waits = ("eqrm_burnin_iters",)
    is_erm_while_waiting = True
    rates = ("eqrm_lr",)

    class Settings(Method.Settings):
        eqrm_quantile: float = setting(0.75, "The quantile", Uniform(0.5, 0.99), gt=0, lt=1)
        eqrm_burnin_iters: int = setting(
            2500, "Steps of ERM first", Uniform(2.5, 3.5, base=10, whole=True), ge=0
        )
        eqrm_lr: float = setting(1e-6, "The learning rate from then on", Uniform(-7, -5, base=10), gt=0)

    def loss(self, features: Tensor, batch: Batch) -> Tensor:
        losses = domain_losses(self.network.classify(features), batch)
        if self.has_reached(batch, self.settings.eqrm_burnin_iters, self.settings.eqrm_lr):
            return smoothed_quantile(losses, self.settings.eqrm_quantile)
        return losses.mean()
