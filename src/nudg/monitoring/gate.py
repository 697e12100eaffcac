"""Whether a site's accuracy reaches a bar. A gate must not pass for want of evidence."""

import math
from typing import NamedTuple

from nudg.base.sampling_error import describe_interval, effective_count, examples_to_settle
from nudg.monitoring.verdict import Verdict

_MOST_WORTH_ASKING = 10_000


class Gate(NamedTuple):
    """
    Attributes:
        failure: Why it fails, or None.
        more_labels: About how many would settle it: 0 if it is settled, and None if that cannot be told.
    """

    failure: str | None
    more_labels: int | None = None


def gate(verdict: Verdict, least: float) -> Gate:
    """Labels decide if there are any, and otherwise the estimate. The whole range must reach the bar."""
    usable = verdict.images / (verdict.images + verdict.unusable)
    how = ", with the unusable counted as wrong" if usable < 1 else ""
    labelled = verdict._site.labelled
    if not (labelled and verdict.measured):
        if verdict.estimate is None:
            return Gate(f"There is no estimate, so the gate fails. {verdict.notes[0]}")
        # At a site that looks familiar, the mean can still be over ten points too high.
        if (lowest := usable * verdict.estimate["low"]) >= least:
            return Gate(None)
        failure = f"The accuracy may be as low as {lowest:.2%}{how}. That is below {least:.2%}."
        is_open = usable * verdict.estimate["high"] >= least
        return Gate(f"{failure} It may also be above, which --labels could show." if is_open else failure)
    if not verdict._site.is_sampled_fairly:
        return Gate("The labels are no random sample of these, so the gate fails. Label the picks instead.")
    measured = {name: usable * value for name, value in verdict.measured.items()}
    found = f"The measured accuracy is {describe_interval(measured)}{how}."
    if measured["low"] >= least:
        return Gate(None, 0)
    if measured["high"] < least:
        return Gate(f"{found} That is below {least:.2%}.", 0)
    right = labelled.logits.argmax(1).numpy() == labelled.labels
    count = effective_count(right[labelled.is_new], labelled.subjects[labelled.is_new])
    more = examples_to_settle(verdict.measured["mean"], least / usable) - count
    unsettled = f"{found} That does not show {least:.2%}, so the gate fails."
    if more > _MOST_WORTH_ASKING:
        return Gate(f"{unsettled} It is so near that more labels may never settle it.")
    more = max(1, math.ceil(more))
    return Gate(f"{unsettled} If the accuracy holds, {more:,} more labels would settle it.", more)
