"""ERM++: ERM with a warm start and a moving average, both of which the trainer has."""

from typing import ClassVar

from nudg.base.schema import Uniform
from nudg.methods.erm import ERM


class ERMPlusPlus(ERM):
    """Train the head alone at first, then everything, and keep a moving average of the weights.

    BatchNorm's statistics are averaged with the weights. DomainBed also runs each batch through the average.
    """

    name = "erm++"
    paper = "Teterwak et al. 2023"
    averaging = "sma"
    # Steps 0 to 500 move the head, and the average begins with the weights after step 598.
    defaults: ClassVar = {"warm_start_steps": 501, "sma_start": 99}
    waits = ("warm_start_steps",)
    published: ClassVar = {"": {"warm_start_lr": (5e-5, Uniform(-5, -3.5, base=10))}}
