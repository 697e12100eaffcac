"""CausIRL, with the maximum mean discrepancy as its distance."""

from torch import Tensor

from nudg.methods.causirl_coral import CausIRLCORAL
from nudg.methods.mmd import discrepancy


class CausIRLMMD(CausIRLCORAL):
    """Match two random mixtures of the domains' features under a sum of Gaussian kernels."""

    name = "causirl-mmd"

    def distance(self, first: Tensor, second: Tensor) -> Tensor:
        return discrepancy(first, second)
