"""MMD: match the domains' features under a sum of Gaussian kernels."""

import torch
from torch import Tensor

from nudg.methods.coral import CORAL, mean_pair_distance


def gaussian_kernels(rows: Tensor, widest: int = -3) -> Tensor:
    """For each pair of rows, the sum of exp(−g‖u − v‖²) over the powers of ten g from 10^`widest` to 1000."""
    # The narrowest kernel magnifies rounding a thousandfold. Centring keeps it small, and taking the
    # norms from the same product makes a row's distance from itself exactly zero.
    centred = rows - rows.mean(0)
    products = centred @ centred.T
    squared = (products.diagonal()[:, None] + products.diagonal() - 2 * products).clamp_min(1e-30)
    widths = 10 ** torch.arange(widest, 4, dtype=rows.dtype, device=rows.device)
    return (squared[..., None] * -widths).exp().sum(-1)


def discrepancy(first: Tensor, second: Tensor, widest: int = -3) -> Tensor:
    """The squared maximum mean discrepancy between two sets of rows."""
    kernel, cut = gaussian_kernels(torch.cat([first, second]), widest), len(first)
    return kernel[:cut, :cut].mean() + kernel[cut:, cut:].mean() - 2 * kernel[:cut, cut:].mean()


def mmd_distance(features: Tensor) -> Tensor:
    """The same for E×B×d features, averaged over pairs of domains."""
    domains, size, _ = features.shape
    kernel = gaussian_kernels(features.flatten(0, 1))
    return mean_pair_distance(kernel.view(domains, size, domains, size).mean((1, 3)))


class MMD(CORAL):
    """Match the domains' features under a sum of Gaussian kernels.

    As in DomainBed, the paper's adversarial autoencoder is absent.
    """

    name = "mmd"
    paper = "H. Li et al., CVPR 2018"
    needs = ("two domains",)
    distance = staticmethod(mmd_distance)
