"""Whether a batch of inputs has moved away from the training data."""

import math
from dataclasses import dataclass
from typing import Self

from torch import Tensor

from nudg.monitoring.neighbours import share_below

# A new input is unusual past this share of the validation examples.
USUAL = 0.95
# The mean rank of inputs like the training data is 0.5, but one class or one source alone can reach this.
_TOLERATED_RANK = 0.65
ONE_SIDED_5_PERCENT = 1.645


@dataclass(frozen=True)
class Shift:
    """
    Attributes:
        extent: The share of the inputs that are unusual, beyond the usual share. It is 0 without a shift.
    """

    is_found: bool
    extent: float

    @classmethod
    def between(cls, known: Tensor, new: Tensor) -> Self:
        """A Mann-Whitney test of their outlyingness."""
        ranks = share_below(known, new)
        noise = math.sqrt((len(known) + len(new) + 1) / (12 * len(known) * len(new)))
        is_found = ranks.mean().item() > _TOLERATED_RANK + ONE_SIDED_5_PERCENT * noise
        beyond = ((ranks > USUAL).float().mean().item() - (1 - USUAL)) / USUAL
        return cls(is_found, is_found * max(0.0, beyond))
