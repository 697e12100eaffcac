"""All that `monitor` says of a batch of inputs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor

from nudg.monitoring.accuracy import expected_accuracy
from nudg.monitoring.copies import distinct_inputs
from nudg.monitoring.reference import Reference
from nudg.monitoring.shift import TOLERATED_SHARE, USUAL
from nudg.monitoring.trust import FEW, reason_for_no_estimate
from nudg.monitoring.validation import share_below

_MOST_NOVEL = 20
# An accuracy says little where one answer is this common.
_MOSTLY = 0.8


class Shown(NamedTuple):
    """An input that the page shows."""

    name: str | int
    source: Any
    label: str
    confidence: float
    novelty: float


@dataclass(frozen=True)
class Verdict:
    """What can be told of some inputs without their labels.

    Attributes:
        images: How many were judged. Near-copies count as one.
        unusable: How many more could not be read, or gave no finite output.
        shifted: Whether they have clearly moved away from the training data.
        estimate: The accuracy to expect on them: `mean`, `low` and `high`. It is None if it cannot be told.
        reason: Why there is no estimate, or None.
        novel_share: Of those with a novelty above 0.95. Inputs like the training data give about 0.05.
        to_label: A varied few that are most worth labelling: paths, or places among inputs given in memory.
        labels: How many got each label.
        notes: What limits this answer.
    """

    images: int
    unusable: int
    shifted: bool
    estimate: dict[str, float] | None
    reason: str | None
    novel_share: float
    to_label: list[str | int]
    labels: dict[str, int]
    notes: list[str]
    _picked: list[Shown] = field(repr=False, compare=False)
    _most_novel: list[Shown] = field(repr=False, compare=False)


def judge(
    reference: Reference,
    classes: Sequence[str],
    inputs: Sequence[tuple[str | int, Any]],
    features: Tensor,
    logits: Tensor,
    to_label: int,
    faults: Sequence[str],
    thumbnails: Tensor | None = None,
) -> Verdict:
    """`inputs` are the name and the file of each row. `faults` say why others have none."""
    from nudg.monitoring.picking import worth_labelling  # scikit-learn takes a second to import.

    given, distinct = len(inputs), distinct_inputs(features, logits.argmax(1), reference.spacing, thumbnails)
    inputs, features, logits = [inputs[place] for place in distinct], features[distinct], logits[distinct]
    survey = reference.survey(features, logits)
    distances, shift = survey.distances, survey.shift
    novelty = share_below(reference.distances.cpu(), distances)
    novel_share = (novelty > USUAL).float().mean().item()
    confidences, answers = logits.softmax(1).max(1)
    picks = worth_labelling(features, confidences, novelty, to_label)
    farthest = [
        place for place in distances.argsort(descending=True)[:_MOST_NOVEL].tolist() if novelty[place] > USUAL
    ]
    labels = dict(Counter(classes[answer] for answer in answers.tolist()).most_common())
    reason, estimate = reason_for_no_estimate(reference, survey, answers, classes), None
    if reason:
        notes = [f"{reason} Labels for some of them would tell."]
    else:
        estimate = expected_accuracy(reference.validation, logits, survey, reference.checks)
        notes = [*_limits(reference, classes, len(inputs), shift.is_found or novel_share > TOLERATED_SHARE)]
    if given > len(inputs):
        notes.append(f"Near-copies count as one, which leaves {len(inputs):,} of the {given:,}.")
    if faults:
        notes.append(f"Left out as unusable: {len(faults):,}, such as {min(faults)}.")

    def shown(place: int) -> Shown:
        (name, source), label = inputs[place], classes[int(answers[place])]
        return Shown(name, source, label, confidences[place].item(), novelty[place].item())

    return Verdict(
        images=len(inputs),
        unusable=len(faults),
        shifted=shift.is_found,
        estimate=estimate,
        reason=reason,
        novel_share=novel_share,
        to_label=[inputs[place][0] for place in picks],
        labels=labels,
        notes=notes,
        _picked=[*map(shown, picks)],
        _most_novel=[*map(shown, farthest)],
    )


def _limits(reference: Reference, classes: Sequence[str], count: int, has_strangers: bool) -> Iterator[str]:
    """Of an estimate that is given."""
    validation = reference.validation
    if count < FEW:
        yield f"{count} is too few to tell much: a shift may go unnoticed. Give {FEW} or more."
    if validation.count < FEW:
        yield f"The model had only {validation.count} validation examples to compare with, so this is rough."
    share, commonest = validation.answer_shares.max(0)
    if share >= _MOSTLY:
        yield (
            f"The model called {share:.0%} of its validation examples '{classes[int(commonest)]}'. Where one "
            "class is so common, an accuracy says little of the others: `nudg evaluate` gives their recall."
        )
    if has_strangers:
        yield (
            "The estimate assumes that these are of the model's classes. Any novel ones that are not will be "
            "wrong as well, so look at them, and label a few."
        )
