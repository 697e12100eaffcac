"""The accuracy to expect on inputs without labels."""

import math
from collections.abc import Sequence
from statistics import fmean

from torch import Tensor

from nudg.base.sampling_error import ONE_SIDED_5_PERCENT, accuracy_variance
from nudg.monitoring.reference import Check, Survey
from nudg.monitoring.validation import Validation

# The estimate's own error, as a share of the mistakes that it expects. It grows with the shift, and with any
# change in how common the classes are. Under a shift it is not nothing even if no mistake is expected.
_DOUBT, _DOUBT_FOR_A_CHANGE, _LEAST_DOUBT_UNDER_SHIFT = 0.1, 0.4, 0.015
# A check's error applies in full if it was at most so many times as remote, and then fades to nothing.
_AS_REMOTE, _FAR_MORE_REMOTE = 1.5, 2.25


def expected_accuracy(
    validation: Validation, logits: Tensor, survey: Survey, checks: Sequence[Check] = ()
) -> dict[str, float]:
    """The `mean`, and a range from `low` to `high`. Checks can lower it, and never raise it."""
    shift, confidences = survey.shift, logits.softmax(1).amax(1)
    # Of the mean confidence and the share of confidences over the threshold, the lesser counts.
    as_given, hopeful = sorted(
        [confidences.mean().item(), (confidences > validation.threshold).float().mean().item()]
    )
    # A new domain can push every input towards one class, and the model then grows surer as it goes wrong.
    # The classes may only have become more or less common, so the range keeps the answers at stake.
    at_stake = as_given * survey.swayed if shift.is_found else 0.0
    errors = [_relevance(check, survey) * check.error for check in checks]
    bias = min(0.0, fmean(errors)) if errors else 0.0
    mean = max(0.0, as_given - at_stake + bias)
    new_mix = (logits.softmax(1).mean(0) - validation.class_shares).abs().sum().item() / 2
    doubt = max(
        (1 - mean) * (_DOUBT + _DOUBT_FOR_A_CHANGE * max(shift.extent, new_mix)),
        _LEAST_DOUBT_UNDER_SHIFT * shift.is_found,
        math.sqrt(fmean((error - bias) ** 2 for error in errors)) if errors else 0.0,
    )
    variance = accuracy_variance(mean, len(logits))
    variance += accuracy_variance(validation.accuracy.item(), int(validation.labelled))
    reach = ONE_SIDED_5_PERCENT * math.sqrt(doubt**2 + variance)
    high = max(mean + reach, hopeful + bias + ONE_SIDED_5_PERCENT * math.sqrt(variance))
    return {"mean": mean, "low": max(0.0, mean - reach), "high": min(1.0, high)}


def _relevance(check: Check, survey: Survey) -> float:
    """A new patient can cost accuracy and not look remote, so even familiar inputs may share an error."""
    times = check.remoteness / max(1.0, survey.remoteness)
    return min(1.0, max(0.0, (_FAR_MORE_REMOTE - times) / (_FAR_MORE_REMOTE - _AS_REMOTE)))
