"""Whether a batch of inputs has moved away from the training data."""

import math
from dataclasses import dataclass
from typing import Self

from torch import Tensor

from nudg.base.sampling_error import ONE_SIDED_5_PERCENT
from nudg.monitoring.validation import share_below

# A new input is unusual past this share of the validation examples.
USUAL = 0.95
# Inputs like the training data have a mean rank of 0.5, and 5% of them are unusual. One class or one source
# alone can reach these.
_TOLERATED_RANK, TOLERATED_SHARE = 0.65, 0.15


@dataclass(frozen=True)
class Shift:
    """
    Attributes:
        extent: The share of the inputs that are unusual, beyond the usual share. It is 0 without a shift.
        is_likely: Whether they have moved, and probably by more than is tolerated. With few validation
            examples, even a large shift may be no more than likely.
    """

    is_found: bool
    extent: float
    is_likely: bool = False

    @classmethod
    def between(cls, known: Tensor, new: Tensor, count: int) -> Self:
        """By their outlyingness, where `known` are the quantiles of so many validation examples.

        A Mann-Whitney test finds a shift of them all, and a count one of a part.
        """
        ranks = share_below(known, new)
        rank, share = ranks.mean().item(), (ranks > USUAL).float().mean().item()
        margin = ONE_SIDED_5_PERCENT * math.sqrt(1 / max(count, 1) + 1 / len(new))
        has_moved = rank > _TOLERATED_RANK + margin * math.sqrt(1 / 12)
        # Half an input less, since a count is coarse among a few.
        has_strangers = share - 0.5 / len(new) > TOLERATED_SHARE + margin * math.sqrt(
            TOLERATED_SHARE * (1 - TOLERATED_SHARE)
        )
        is_likely = rank > max(_TOLERATED_RANK, 0.5 + margin * math.sqrt(1 / 12))
        if has_moved or has_strangers:
            return cls(True, max(0.0, (share - (1 - USUAL)) / USUAL), is_likely)
        return cls(False, 0.0, is_likely)
