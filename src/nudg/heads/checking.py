"""Try the estimate without labels on sources that a model did not see. It holds only as far as they lie."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from nudg.data.listing import Rows
from nudg.heads.calibration import fit_temperature
from nudg.heads.logistic import PENALTIES, Regression
from nudg.monitoring.accuracy import expected_accuracy
from nudg.monitoring.reference import Check, Reference
from nudg.monitoring.trust import FEW

_MOST_FOLDS, _VALIDATING_ONE_IN = 8, 5


def check(reference: Reference, features: Tensor, logits: Tensor, labels: Tensor) -> Check | None:
    """Of one held-out source, unless it or the model's validation is too small to show anything."""
    if len(labels) < FEW or reference.validation.count < FEW / 3:
        return None
    survey = reference.survey(features, logits)
    expected = expected_accuracy(reference.validation, logits, survey)["mean"]
    accuracy = (logits.argmax(1) == labels).float().mean().item()
    return Check(survey.remoteness, survey.sureness, accuracy - expected)


def checks_by_regression(features: Tensor, labels: Tensor, domains: Rows, subjects: Rows) -> Iterator[Check]:
    """For a head on frozen features. A regression on the other domains stands in for a run without one.

    The rows must be in a random order, and the features must not have been fitted to these labels.
    """
    folds, classes = pd.factorize(domains, sort=True)[0] % _MOST_FOLDS, int(labels.max()) + 1
    validates = pd.factorize(subjects)[0] % _VALIDATING_ONE_IN == 0
    regression = Regression(features, labels, torch.zeros(classes, features.shape[1]))
    for fold in np.unique(folds):
        is_other = folds != fold
        train, validation = np.flatnonzero(is_other & ~validates), np.flatnonzero(is_other & validates)
        is_known = np.isin(labels, labels[train])
        held_out = np.flatnonzero(~np.isin(subjects, subjects[is_other]) & is_known)
        if len(held_out) < FEW or not len(validation) or len(labels[train].unique()) < 2:
            continue
        weight, bias = regression.only(train).fit(PENALTIES[0], 0)
        logits = features @ weight.T + bias
        logits /= fit_temperature(logits[validation].numpy(), labels[validation].numpy())
        known = features[train], torch.from_numpy(subjects[train])
        reference = Reference.of(*known, features[validation], logits[validation], labels[validation])
        if found := check(reference, features[held_out], logits[held_out], labels[held_out]):
            yield found
