"""SAND-mask: AND-mask with a soft mask, which also asks the gradients to agree in size."""

from torch import Tensor

from nudg.base.schema import Uniform, setting
from nudg.methods.and_mask import ANDMask


class SANDMask(ANDMask):
    """Weight each gradient by how well the domains agree on its sign and its size.

    DomainBed's default for `tau` is 1, which no agreement can exceed, so that nothing is learnt.
    """

    name = "sand-mask"
    paper = "Shahtalebi et al. 2021"

    class Settings(ANDMask.Settings):
        tau: float = setting(0.5, "The agreement to exceed", Uniform(0, 1), ge=0, lt=1)
        k: float = setting(10.0, "Steepness of the mask", Uniform(-3, 5, base=10), gt=0)

    def combined(self, by_domain: Tensor) -> Tensor:
        margin = by_domain.sign().mean(0).abs() - self.settings.tau
        # Equal gradients have no variance, so the margin's sign decides. A margin of zero then gives NaN.
        mask = (self.settings.k * margin / by_domain.var(0)).tanh().nan_to_num(0).clamp_min(0)
        return by_domain.mean(0) * mask / (1e-10 + mask.mean())
