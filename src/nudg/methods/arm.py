"""ARM: adapt to a domain from a few of its unlabelled images."""

from typing import ClassVar

from nudg.base.schema import Choice
from nudg.methods.erm import ERM
from nudg.models.networks import ContextNetwork


class ARM(ERM):
    """Give each image a context channel computed from its batch, in training and in prediction.

    The context network learns; in the code behind the published row it was left out of the optimizer.
    """

    name = "arm"
    paper = "Zhang et al., NeurIPS 2021"
    needs = ("images",)
    network_type = ContextNetwork
    published: ClassVar = {"": {"batch_size": (8, Choice(8))}}
