"""All that `monitor` says of a batch of inputs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor

from nudg.monitoring.accuracy import expected_accuracy
from nudg.monitoring.neighbours import share_below
from nudg.monitoring.reference import Reference
from nudg.monitoring.shift import TOLERATED_SHARE, USUAL

FEW = 30
_NEARLY_ALL, _MOST_NOVEL = 0.95, 20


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
        images: How many were judged.
        unusable: How many more could not be read, or gave no finite output.
        shifted: Whether they have clearly moved away from the training data.
        estimate: The accuracy to expect on them: `mean`, `low` and `high`.
        novel_share: Of those with a novelty above 0.95. Inputs like the training data give about 0.05.
        to_label: A varied few that are most worth labelling: paths, or places among inputs given in memory.
        labels: How many got each label.
        notes: What limits this answer.
    """

    images: int
    unusable: int
    shifted: bool
    estimate: dict[str, float]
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
) -> Verdict:
    """`inputs` are the name and the file of each row. `faults` say why others have none."""
    from nudg.monitoring.picking import worth_labelling  # scikit-learn takes a second to import.

    distances, shift = reference.measure(features)
    novelty = share_below(reference.distances.cpu(), distances)
    novel_share = (novelty > USUAL).float().mean().item()
    confidences, answers = logits.softmax(1).max(1)
    picks = worth_labelling(features, confidences, novelty, to_label)
    farthest = [
        place for place in distances.argsort(descending=True)[:_MOST_NOVEL].tolist() if novelty[place] > USUAL
    ]
    labels = dict(Counter(classes[answer] for answer in answers.tolist()).most_common())

    def shown(place: int) -> Shown:
        return Shown(
            *inputs[place], classes[int(answers[place])], confidences[place].item(), novelty[place].item()
        )

    return Verdict(
        images=len(inputs),
        unusable=len(faults),
        shifted=shift.is_found,
        estimate=expected_accuracy(reference.validation, logits, shift, reference.errors),
        novel_share=novel_share,
        to_label=[inputs[place][0] for place in picks],
        labels=labels,
        notes=list(_limits(reference, shift.is_found or novel_share > TOLERATED_SHARE, labels, faults)),
        _picked=[*map(shown, picks)],
        _most_novel=[*map(shown, farthest)],
    )


def _limits(
    reference: Reference, has_strangers: bool, labels: dict[str, int], faults: Sequence[str]
) -> Iterator[str]:
    count, commonest = sum(labels.values()), next(iter(labels))
    if count < FEW:
        yield f"{count} is too few to tell much: a shift may go unnoticed. Give {FEW} or more."
    if (known := len(reference.distances)) < FEW:
        yield f"The model had only {known} validation examples to compare with, so this is rough."
    if count > 1 and labels[commonest] >= _NEARLY_ALL * count:
        yield (
            f"The model calls {labels[commonest] / count:.0%} of these '{commonest}'. Only labels can tell "
            "whether they are all of one class, or the model has stopped telling them apart."
        )
    if has_strangers:
        yield (
            "The estimate assumes that these are of the model's classes. Any novel ones that are not will be "
            "wrong as well, so look at them, and label a few."
        )
    if not reference.errors:
        yield "The estimate was not checked on held-out domains, as a new `nudg fit` on two or more would do."
    if faults:
        yield f"Left out as unusable: {len(faults):,}, such as {min(faults)}."
