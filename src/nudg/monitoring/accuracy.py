"""The accuracy to expect on inputs without labels."""

import math
from collections.abc import Sequence
from statistics import fmean, median

import torch
from torch import Tensor

from nudg.base.sampling_error import accuracy_variance
from nudg.monitoring.reference import Validation, margins
from nudg.monitoring.shift import ONE_SIDED_5_PERCENT, Shift

# The estimate's own error, as a share of the mistakes that it expects. It grows with the shift, and with any
# change in how common the classes are. Under a shift it is not nothing even if no mistake is expected.
_DOUBT, _DOUBT_FOR_A_CHANGE, _LEAST_DOUBT_UNDER_SHIFT = 0.1, 0.4, 0.015
# A few held-out sources move the estimate only part of the way, as if so many more had shown no error.
_IMAGINED_SOURCES = 2


def expected_accuracy(
    validation: Validation, logits: Tensor, shift: Shift, errors: Sequence[float] = ()
) -> dict[str, float]:
    """The `mean`, and a range from `low` to `high`. `errors` are this estimate's on held-out sources."""
    answers = logits.argmax(1)
    as_given = _from_confidence(validation, logits, answers)
    # A new domain can push every input towards one class, and the model then grows surer as it goes wrong.
    # Taking the push away shows which answers rest on it. But the classes may only have become more or
    # less common, so this counts as far as it also makes the margins more like validation's.
    centred = logits - logits.mean(0) + validation.mean_logits
    at_stake = shift.extent * max(0.0, as_given - _from_confidence(validation, centred, answers))
    before, after = (_squared_gap(margins(each), validation.margins) for each in (logits, centred))
    belief = before / (before + after) if before else 0.0

    errors = [shift.degree * error for error in errors]  # They were made on new domains.
    bias = median(errors) * len(errors) / (len(errors) + _IMAGINED_SOURCES) if errors else 0.0
    mean = min(1.0, max(0.0, as_given - belief * at_stake + bias))
    new_mix = (logits.softmax(1).mean(0) - validation.class_shares).abs().sum().item() / 2
    doubt = max(
        (1 - mean) * (_DOUBT + _DOUBT_FOR_A_CHANGE * max(shift.extent, new_mix)),
        _LEAST_DOUBT_UNDER_SHIFT * shift.is_found,
        math.sqrt(fmean((error - bias) ** 2 for error in errors)) if errors else 0.0,
    )
    luck = accuracy_variance(mean, len(logits))
    luck += accuracy_variance(validation.right.mean().item(), len(validation.right))
    reach = ONE_SIDED_5_PERCENT * math.sqrt(doubt**2 + luck)
    low = min(mean - reach, as_given + bias - math.sqrt(belief) * at_stake)
    return {"mean": mean, "low": max(0.0, low), "high": min(1.0, mean + reach)}


def _from_confidence(validation: Validation, logits: Tensor, answers: Tensor) -> float:
    """The mean of two estimates: the mean confidence, and the share of confidences over a threshold.

    As many validation examples are over the threshold as were right (Garg et al., ICLR 2022).
    """
    confidences = logits.softmax(1).gather(1, answers[:, None])
    mistakes = round((1 - validation.right).sum().item())
    # Without a mistake to go by, an answer counts if it is likelier than not.
    threshold = validation.confidences.kthvalue(mistakes).values if mistakes else 0.5
    return (confidences.mean() + (confidences > threshold).float().mean()).item() / 2


def _squared_gap(first: Tensor, second: Tensor) -> float:
    """The square of the earth mover's distance between two samples."""
    levels = torch.linspace(0.01, 0.99, 50)
    return (first.quantile(levels) - second.quantile(levels)).abs().mean().item() ** 2
