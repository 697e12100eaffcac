"""MMD: match the domains' features under a sum of Gaussian kernels."""

import torch
from torch import Tensor

from nudg.methods.coral import CORAL, mean_pair_distance


def mmd_distance(features: Tensor) -> Tensor:
    """The squared maximum mean discrepancy of E×B×d features, averaged over pairs of domains."""
    domains, size, _ = features.shape
    # The narrowest kernel magnifies rounding a thousandfold. Centring keeps it small, and taking the
    # norms from the same product makes a row's distance from itself exactly zero.
    centred = features.flatten(0, 1) - features.mean((0, 1))
    products = centred @ centred.T
    squared = (products.diagonal()[:, None] + products.diagonal() - 2 * products).clamp_min(1e-30)
    widths = 10 ** torch.arange(-3, 4, dtype=features.dtype, device=features.device)
    kernel = (squared[..., None] * -widths).exp().sum(-1)
    return mean_pair_distance(kernel.view(domains, size, domains, size).mean((1, 3)))


class MMD(CORAL):
    """Match the domains' features under a sum of Gaussian kernels.

    As in DomainBed, the paper's adversarial autoencoder is absent.
    """

    name = "mmd"
    paper = "H. Li et al., CVPR 2018"
    needs = ("two domains",)
    distance = staticmethod(mmd_distance)
