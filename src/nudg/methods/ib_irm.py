"""IB-IRM: IRM behind an information bottleneck."""

from torch import Tensor

from nudg.methods.ib_erm import IBERM, bottleneck
from nudg.methods.irm import IRM
from nudg.methods.method import Batch


class IBIRM(IRM):
    """Add IB-ERM's penalty on the features' variance to IRM's. Each has its own wait."""

    name = "ib-irm"
    paper = IBERM.paper
    waits = IRM.waits + IBERM.waits

    class Settings(IBERM.Settings, IRM.Settings):
        pass

    def loss(self, features: Tensor, batch: Batch) -> Tensor:
        return super().loss(features, batch) + bottleneck(self, features, batch)
