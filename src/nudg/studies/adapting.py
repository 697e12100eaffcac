"""Give a saved model a new head and a new reference, for one site."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nudg.base.errors import UsageError, as_fraction, unknown
from nudg.base.sampling_error import Interval
from nudg.data.spelling import spelling_key
from nudg.heads.adaptation import (
    Array,
    Correction,
    SiteRegression,
    biases_for_shares,
    step_worth_taking,
    with_more_classes,
)
from nudg.heads.calibration import fit_temperature
from nudg.models.classifier import Classifier
from nudg.monitoring.centroids import FEWEST_EXAMPLES
from nudg.monitoring.reference import Reference, rows_to_summarise
from nudg.monitoring.site import Labelled, Site
from nudg.monitoring.trust import FEW
from nudg.monitoring.validation import Validation, confidence_threshold

# Shares that are typed to two places may miss their sum by this.
_ROUNDING = 0.021
_MOST_HELD_OUT = 2048
# A new class's row of the head is nearly the mean of its examples, which must tell of no single one.
_FEWEST_OF_NEW_CLASS = 3
# The heads that score the labels share nearly all the others, so their errors are not independent.
_WORTH_OF_CROSS_VALIDATION = 2 / 3


class Outcome(NamedTuple):
    """
    Attributes:
        correction: None if the old head stays.
        held_out: For each labelled example, the chosen head's logits, had it not learnt from that one.
    """

    correction: Correction | None
    temperature: float = 1.0
    before: Interval | None = None
    after: Interval | None = None
    held_out: Array | None = None


def from_labels(site: Site, labelled: Labelled) -> Outcome:
    """A head for a new class is always taken, since the old one could never name it."""
    if len(set(labelled.subjects)) < 2:
        raise UsageError(
            "The labels are all of one image or subject, so nothing could test a head. Add others."
        )
    if len(set(labelled.labels)) == 1 and not site.is_sampled_fairly:
        raise UsageError(
            f"Every label is '{labelled.classes[labelled.labels[0]]}', and the site's other inputs differ. "
            "The model would learn to call them all that. Label those that `nudg monitor` picks as well."
        )
    classes, labels, is_new = len(labelled.classes), labelled.labels, labelled.is_new
    for place in range(site.logits.shape[1], classes):
        if (count := len(set(labelled.subjects[labels == place]))) < _FEWEST_OF_NEW_CLASS:
            raise UsageError(
                f"The new class '{labelled.classes[place]}' needs labels of {_FEWEST_OF_NEW_CLASS} different "
                f"examples or subjects, so that the model stores no single one, and has {count}. Label more "
                "of it, or correct its name if that is misspelt."
            )
    everywhere, old = (with_more_classes(each.logits.numpy().T, classes).T for each in (site, labelled))
    regression = SiteRegression.at(site.features[site.distinct].numpy(), everywhere[site.distinct])
    examples = labelled.features.numpy(), old, labels
    before = labelled.accuracy(labelled.logits.numpy())
    new, has_new_class = regression.held_out(*examples, labelled.subjects), classes > site.logits.shape[1]
    if not (step := 1.0 if has_new_class else step_worth_taking(new[is_new], old[is_new], labels[is_new])):
        return Outcome(None, 1.0, before, before, old)
    new = old + step * (new - old)
    temperature = fit_temperature(new[is_new], labels[is_new])
    after = labelled.accuracy(new, _WORTH_OF_CROSS_VALIDATION)
    return Outcome(regression.fit(*examples).partly(step), temperature, before, after, new / temperature)


def from_shares(site: Site, shares: Array) -> Outcome:
    weight = np.zeros((len(shares), site.features.shape[1]))
    return Outcome(Correction(1.0, weight, biases_for_shares(site.logits.numpy(), shares)))


def class_shares(given: str | Mapping[str, float], model: Classifier) -> Array:
    """`same`, or some classes' shares. The others divide what is left as they did in training."""
    usual = model.required_reference().validation.label_shares.double().numpy()
    if isinstance(given, str) and given.strip().casefold() == "same":
        return usual
    places = {spelling_key(name): place for place, name in enumerate(model.classes)}
    shares = np.full(len(usual), np.nan)
    for name, value in _pairs(given) if isinstance(given, str) else given.items():
        if (place := places.get(spelling_key(str(name)))) is None:
            raise UsageError(f"--class-shares: {unknown('class', str(name), model.classes)}")
        if not np.isnan(shares[place]):
            raise UsageError(f"--class-shares names '{name}' twice. Give it once.")
        shares[place] = as_fraction(str(value), "--class-shares")
    is_left, rest = np.isnan(shares), 1 - np.nansum(shares)
    if rest < -_ROUNDING or (rest > _ROUNDING and not is_left.any()):
        raise UsageError(f"The --class-shares add up to {1 - rest:g}. Make them add up to 1.")
    if is_left.any():
        shares[is_left] = max(rest, 0) * usual[is_left] / usual[is_left].sum()
    return shares / shares.sum()


def _pairs(text: str) -> list[tuple[str, str]]:
    """A name may hold commas, so only one that follows a share ends a pair."""
    *parts, rest = (part.strip() for part in re.split("=([^=,]*)(?:,|$)", text))
    if rest or not parts:
        raise UsageError(
            f"--class-shares takes `same`, or shares such as good=0.98,defect=0.02, not '{text}'."
        )
    return [*zip(parts[::2], parts[1::2], strict=True)]


def require_enough(site: Site, noun: str) -> None:
    if len(site.distinct) < FEWEST_EXAMPLES:
        raise UsageError(
            f"Adapting needs {FEWEST_EXAMPLES} different {noun}s of the site, with labels or without, and "
            f"these are {len(site.distinct)}. The model keeps their mean, which must tell of no single one."
        )


def apply(model: Classifier, site: Site, outcome: Outcome) -> None:
    """Afterwards the site, and no longer the training data, is what is familiar to the model."""
    features, logits = site.features[site.distinct], site.logits[site.distinct]
    if correction := outcome.correction:
        classes, head = len(correction.bias), model.network.head
        weight, bias = (
            correction.scale / model.temperature * with_more_classes(each.detach().cpu().numpy(), classes)
            for each in (head.weight, head.bias)
        )
        weight[:, : features.shape[1]] += correction.weight
        model.network.set_head(torch.from_numpy(weight), torch.from_numpy(bias + correction.bias))
        model.temperature = outcome.temperature
        model.classes = site.labelled.classes if site.labelled else model.classes
        corrected = correction(features.numpy(), with_more_classes(logits.numpy().T, classes).T)
        logits = torch.from_numpy(corrected / outcome.temperature).float()

    # A third of the site shows how far its inputs lie from the rest, if it has enough to spare.
    count = min(
        max(FEWEST_EXAMPLES, 2 * len(features) // 3), rows_to_summarise(*model.network.head.weight.shape)
    )
    held = slice(count if len(features) >= FEW else 0, count + _MOST_HELD_OUT)
    reference = Reference.of(
        features[:count], torch.arange(count), features[held], logits[held], logits[held].argmax(1)
    )
    # `same` still means as in training. An added class has the share that it has here.
    shares, trained = logits.softmax(1).mean(0), model.required_reference().validation.label_shares
    shares[: len(trained)] = trained * shares[: len(trained)].sum()
    known = replace(reference.validation, labelled=torch.tensor(0), label_shares=shares)
    labelled = site.labelled
    if labelled and site.is_sampled_fairly:
        known = _validated(known, labelled, torch.tensor(outcome.held_out).float())
    reference.validation = known
    model.reference = reference


def _validated(known: Validation, labelled: Labelled, held_out: Tensor) -> Validation:
    """A few labels mend a model, but an estimate without labels must not rest on them."""
    new = np.flatnonzero(labelled.is_new)
    if (scored := len(set(labelled.subjects[new]))) < FEW:
        return known
    confidences, answers = held_out[new].softmax(1).max(1)
    right = (answers == torch.from_numpy(labelled.labels[new])).float()
    threshold = confidence_threshold(confidences, right)
    return replace(known, labelled=torch.tensor(scored), accuracy=right.mean(), threshold=threshold)
