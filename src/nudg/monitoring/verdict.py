"""All that `monitor` says of a batch of inputs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nudg.base.sampling_error import Interval
from nudg.data.spelling import some_of
from nudg.monitoring.accuracy import expected_accuracy
from nudg.monitoring.picking import pick
from nudg.monitoring.reference import Reference
from nudg.monitoring.shift import TOLERATED_SHARE, USUAL
from nudg.monitoring.site import Site
from nudg.monitoring.trust import FEW, reason_for_no_estimate
from nudg.monitoring.validation import share_below

_MOST_NOVEL, _LIKELIEST = 20, 5
# An accuracy says little where one answer is this common.
_MOSTLY = 0.8


class Shown(NamedTuple):
    """An input that the page shows, with its likeliest labels and their confidences."""

    name: str | int
    source: Any
    top: list[tuple[str, float]]
    novelty: float


@dataclass(frozen=True)
class Verdict:
    """What can be told of some inputs.

    Attributes:
        images: How many were judged. Near-copies count as one.
        unusable: How many more could not be read, or gave no finite output.
        shifted: Whether they have clearly moved away from the training data.
        estimate: The accuracy to expect on them: `mean`, `low` and `high`. It is None if it cannot be told.
        reason: Why there is no estimate, or None.
        measured: The accuracy on any labels that were given: `mean`, and a 95% interval from `low` to `high`.
        labelled: How many labels that rests on.
        novel_share: Of those with a novelty above 0.95. Inputs like the training data give about 0.05.
        to_label: A varied random few that have no label yet: paths, or places among inputs given in memory.
        labels: How many got each label.
        notes: What limits this answer.
    """

    images: int
    unusable: int
    shifted: bool
    estimate: dict[str, float] | None
    reason: str | None
    measured: Interval | None
    labelled: int
    novel_share: float
    to_label: list[str | int]
    labels: dict[str, int]
    notes: list[str]
    _site: Site = field(repr=False, compare=False)
    _picked: list[Shown] = field(repr=False, compare=False)
    _most_novel: list[Shown] = field(repr=False, compare=False)


def judge(reference: Reference, classes: Sequence[str], site: Site, to_label: int) -> Verdict:
    inputs, labelled = [site.inputs[place] for place in site.distinct], site.labelled
    features, logits = site.features[site.distinct], site.logits[site.distinct]
    survey = reference.survey(features, logits)
    distances, shift = survey.distances, survey.shift
    novelty = share_below(reference.distances.cpu(), distances)
    novel_share = (novelty > USUAL).float().mean().item()
    answers, known = logits.argmax(1), labelled.by_input if labelled else {}
    unlabelled = np.flatnonzero([str(name) not in known for name, _ in inputs])
    picks = unlabelled[pick(features[unlabelled], logits[unlabelled], to_label)].tolist()
    farthest = [
        place for place in distances.argsort(descending=True)[:_MOST_NOVEL].tolist() if novelty[place] > USUAL
    ]
    reason, estimate, notes = reason_for_no_estimate(reference, survey, answers, classes), None, []
    if not reason:
        estimate = expected_accuracy(reference.validation, logits, survey, reference.checks)
    if labelled:
        if others := labelled.classes[len(classes) :]:
            notes = [
                f"The model does not know {some_of(others)}, so those count as wrong. `nudg adapt` adds them."
            ]
    elif reason:
        notes = [f"{reason} Labels for some of them would tell."]
    else:
        notes = [*_limits(reference, classes, len(inputs), shift.is_found or novel_share > TOLERATED_SHARE)]

    def shown(place: int) -> Shown:
        confidences, likeliest = logits[place].softmax(0).topk(min(_LIKELIEST, len(classes)))
        top = [*zip((classes[each] for each in likeliest), confidences.tolist(), strict=True)]
        name, source = inputs[place]
        return Shown(name, source, top, novelty[place].item())

    return Verdict(
        images=len(inputs),
        unusable=site.unusable,
        shifted=shift.is_found,
        estimate=estimate,
        reason=reason,
        measured=labelled.accuracy(labelled.logits.numpy()) if labelled else None,
        labelled=int(labelled.is_new.sum()) if labelled else 0,
        novel_share=novel_share,
        to_label=[inputs[place][0] for place in picks],
        labels=dict(Counter(classes[answer] for answer in answers.tolist()).most_common()),
        notes=[*notes, *site.notes],
        _site=site,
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
