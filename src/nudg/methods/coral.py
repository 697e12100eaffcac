"""CORAL: match the means and covariances of the domains' features."""

from typing import ClassVar

from torch import Tensor

from nudg.base.schema import Uniform, setting
from nudg.methods.erm import ERM
from nudg.methods.method import Batch, Method, Need


def mean_pair_distance(products: Tensor) -> Tensor:
    """The mean of ‖a_e − a_f‖² over unordered pairs, from the E×E inner products of the a_e."""
    count = len(products)
    return 2 * (count * products.trace() - products.sum()) / max(1, count * (count - 1))


def coral_distance(features: Tensor) -> Tensor:
    """‖μ_e − μ_f‖²/d + ‖C_e − C_f‖²/d² for E×B×d features, averaged over pairs of domains.

    ⟨C_e, C_f⟩ equals ‖X_e X_fᵀ‖²/(B − 1)² for centred X, so no d×d matrix is ever formed.
    """
    domains, size, width = features.shape
    means = features.mean(1)
    centred = (features - means[:, None]).flatten(0, 1)
    products = (centred @ centred.T).square().view(domains, size, domains, size)
    covariances = products.sum((1, 3)) / (size - 1) ** 2
    offsets = means - means.mean(0)
    return mean_pair_distance(offsets @ offsets.T) / width + mean_pair_distance(covariances) / width**2


class CORAL(ERM):
    """Match the means and covariances of the domains' features.

    As in DomainBed, there is a mean term, which the paper lacks.
    """

    name = "coral"
    paper = "Sun and Saenko, ECCV 2016 workshops"
    needs: ClassVar[tuple[Need, ...]] = ("two domains", "two examples")
    distance = staticmethod(coral_distance)

    class Settings(Method.Settings):
        mmd_gamma: float = setting(1.0, "Weight of the distance", Uniform(-1, 1, base=10), ge=0)

    def loss(self, features: Tensor, batch: Batch) -> Tensor:
        distance = self.distance(batch.by_domain(features))
        return super().loss(features, batch) + self.settings.mmd_gamma * distance
