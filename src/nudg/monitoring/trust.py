"""Whether an estimate without labels can be trusted. Far from its data, a model is often sure and wrong."""

from collections.abc import Sequence

from scipy.special import bdtr
from torch import Tensor

from nudg.monitoring.reference import Check, Reference, Survey
from nudg.monitoring.validation import Validation

# Fewer inputs give a wide range, and fewer still show nothing of their margins or their place.
FEW, _FEWEST_TO_DOUBT = 30, 10
# A check has failed if its estimate was this much too high.
_FAILED = -0.15
# One that held vouches for inputs up to so many times as remote or unsure, and for any mild shift.
_SLACK, _MILD_EXTENT, _MILD_REMOTENESS = 1.2, 0.35, 1.75
# Margins may fall to this share without a check.
_MILD_SURENESS = 0.45
# The share of the answers that may be swayed, under the least shift and under one of every input. On photos
# of a new style it is under 0.03.
_MOST_SWAYED, _MOST_SWAYED_IF_ALL_NOVEL = 0.25, 0.08
# Inputs that seem familiar must lie among `FEW` validation examples, or among this share of them.
_LEAST_SUPPORT = 0.2
# Answers have collapsed if one class has this share, and the others this share of what validation gave them.
_NEARLY_ALL, _LEFT_TO_OTHERS, _BY_CHANCE = 0.9, 0.25, 1e-3


def reason_for_no_estimate(
    reference: Reference, survey: Survey, answers: Tensor, classes: Sequence[str]
) -> str | None:
    validation, held = reference.validation, [check for check in reference.checks if check.error > _FAILED]
    if not validation.count:
        return "The model had no validation examples, so nothing tells what its confidence is worth."
    if not validation.labelled:
        return (
            f"The model is a student, or was adapted with under {FEW} random labels, so nothing shows what "
            "its confidence is worth."
        )
    if reason := _collapse(validation, answers, classes):
        return reason
    # A few inputs, or many frames of one scene, can be far away and still too few to show a shift.
    is_few = len(answers) < _FEWEST_TO_DOUBT
    has_moved = survey.shift.is_found or survey.remoteness > (_SLACK if is_few else _MILD_REMOTENESS)
    # An estimate that was never checked does not get the benefit of the doubt.
    has_moved |= survey.shift.is_likely and not reference.checks and not is_few
    if has_moved and (reason := _beyond_checks(survey, reference.checks, held)):
        return reason
    if is_few:
        return None
    if survey.sureness < min([_MILD_SURENESS, *(check.sureness / _SLACK for check in held)]):
        return "The model tells its classes apart far less clearly here than wherever the estimate held."
    if not survey.shift.is_found and survey.support < min(FEW, _LEAST_SUPPORT * validation.count.item()):
        return f"Only {survey.support} of the model's validation examples are like these, too few to go by."
    return None


def _collapse(validation: Validation, answers: Tensor, classes: Sequence[str]) -> str | None:
    most, commonest = (int(each) for each in answers.bincount().max(0))
    count, usual = len(answers), validation.answer_shares[commonest].item()
    others, expected = count - most, 1 - usual
    if most < _NEARLY_ALL * count or others >= _LEFT_TO_OTHERS * expected * count:
        return None
    if bdtr(others, count, expected) >= _BY_CHANCE:
        return None
    return (
        f"The model calls {most / count:.0%} of these '{classes[commonest]}', against {usual:.0%} in "
        "validation. They may all be of that class, or it may have stopped telling them apart."
    )


def _beyond_checks(survey: Survey, checks: Sequence[Check], held: Sequence[Check]) -> str | None:
    if not checks:
        return (
            "These lie away from the training data, and the estimate was never checked on a new domain. "
            f"`nudg fit` does that, given two sources of {FEW} examples or more."
        )
    is_mild = survey.shift.extent <= _MILD_EXTENT and survey.remoteness <= _MILD_REMOTENESS
    if not any(is_mild or survey.remoteness <= _SLACK * check.remoteness for check in held):
        return "These lie further from the training data than any held-out source on which the estimate held."
    if survey.swayed > _MOST_SWAYED or survey.shift.extent * survey.swayed > _MOST_SWAYED_IF_ALL_NOVEL:
        return (
            f"These have shifted, and {survey.swayed:.0%} of the answers rest on a lean that they all share. "
            "That may come from the new domain, or from classes that are now more common."
        )
    return None
