"""Score a saved model on any labelled data."""

from typing import Any

import numpy as np

from nudg.base.errors import UsageError
from nudg.data.catalog import Catalog
from nudg.data.listing import Rows
from nudg.data.spelling import spelling_key
from nudg.evaluation.model_feed import check_feedable, model_outputs
from nudg.evaluation.outputs import Outputs, weighted_accuracy
from nudg.models.classifier import BATCH_CAVEAT, Classifier
from nudg.runs.class_figures import class_figures, majority_warnings
from nudg.runs.seen import Seen, overlap

_CONFUSIONS_SHOWN, _MISTAKES_SHOWN = 20, 60


def _outputs_by_domain(model: Classifier, catalog: Catalog, rows: Rows) -> dict[str, Outputs]:
    """By domain, for those of these rows whose class the model knows under any spelling."""
    known = {spelling_key(name): index for index, name in enumerate(model.classes)}
    places = np.array([known.get(spelling_key(name), -1) for name in catalog.classes])
    labels = places[catalog.numbered("label", catalog.classes)]
    rows = rows[labels[rows] >= 0]
    if not len(rows):
        raise UsageError(
            f"The data has none of the model's classes ({', '.join(model.classes[:8])}); its own are "
            f"{', '.join(catalog.classes[:8])}. To label images without scoring them, use `nudg predict`."
        )
    domains = catalog.table["domain"].to_numpy()[rows]
    return {
        name: model_outputs(model, catalog, rows[domains == name], labels) for name in sorted(set(domains))
    }


def _worst_mistakes(outputs: Outputs, catalog: Catalog, classes: list[str]) -> list[dict[str, Any]]:
    """The wrong answers that the model was surest of. Many turn out to be wrong labels."""
    wrong = np.flatnonzero(~outputs.right)
    surest = wrong[np.lexsort((-outputs.losses[wrong], -outputs.confidences[wrong]))][:_MISTAKES_SHOWN]
    return [
        {
            **catalog.table.iloc[outputs.rows[place]][["path", "domain"]].to_dict(),
            "row": int(outputs.rows[place]),
            "label": classes[outputs.labels[place]],
            "predicted": classes[outputs.predictions[place]],
            "confidence": float(outputs.confidences[place]),
        }
        for place in surest
    ]


def _unseen(seen: Seen | None, catalog: Catalog, rows: Rows) -> tuple[Rows, int | None, list[str]]:
    """The rows that the model did not learn from, how many it trained or validated on, and what to say."""
    noun = catalog.form.noun
    if seen is None:
        warning = (
            f"A model keeps no record of its {noun}s, so these are taken to be new to it. Give the whole run "
            "folder, and any that it trained on are left out."
        )
        return rows, None, [warning]
    is_trained, is_used = (each[rows] for each in overlap(seen, catalog))
    if is_trained.all():
        raise UsageError(
            f"The model trained on all of these {len(rows):,} {noun}s, or on their copies or subjects, so a "
            f"score would flatter it. Give {noun}s that are new to it. If other subjects only have the same "
            "names, add --subject-column none."
        )
    warnings = []
    if trained := int(is_trained.sum()):
        warnings.append(
            f"{trained:,} of the {len(rows):,} {noun}s are left out, since the model trained on them, or on "
            "their copies or subjects."
        )
    if validated := int(is_used.sum()) - trained:
        warnings.append(f"{validated:,} of those that are scored are the model's own validation {noun}s.")
    return rows[~is_trained], trained + validated, warnings


def evaluate(model: Classifier, catalog: Catalog, asked: Rows, seen: Seen | None) -> dict[str, Any]:
    check_feedable(model, catalog, asked)
    rows, familiar, warnings = _unseen(seen, catalog, asked)
    by_domain = _outputs_by_domain(model, catalog, rows)
    outputs = Outputs.joined(list(by_domain.values()))
    if not np.isfinite(outputs.confidences).all():
        raise UsageError("The model's output is not a finite number for some images, so it cannot be scored.")
    table = catalog.table
    unseen = table["label"].iloc[np.setdiff1d(rows, outputs.rows)].value_counts().to_dict()
    by_class = class_figures([outputs.tally(model.classes)])
    warnings += majority_warnings("this data", by_class)
    if model.network.predicts_from_batch:
        warnings.append(BATCH_CAVEAT)
    if unseen:
        found = ", ".join(f"'{name}' ({count})" for name, count in unseen.items())
        warnings.append(f"The model does not know these classes, so they are counted apart: {found}.")
    mistakes = [entry for entry in outputs.confusions(model.classes) if entry[0] != entry[1]]
    figures = {
        "accuracy": outputs.accuracy,
        **by_class,
        "domains": {name: part.accuracy for name, part in by_domain.items()},
        "classes": outputs.accuracy_by(outputs.labels, model.classes),
        "mean_confidence": float(outputs.confidences.mean()),
        "calibration_error": outputs.calibration_error,
        "confusions": [
            dict(zip(("label", "predicted", "count"), entry, strict=True))
            for entry in mistakes[:_CONFUSIONS_SHOWN]
        ],
        "mistakes": _worst_mistakes(outputs, catalog, model.classes),
        "unseen_classes": unseen,
        "trained_on": familiar,
        "left_out": len(asked) - len(rows),
        "warnings": warnings,
    }
    if by_group := outputs.accuracy_by(outputs.groups, catalog.groups):
        trained = table["group"][table["split"] == "train"].value_counts().to_dict()
        figures |= {
            "groups": by_group,
            "worst_group_accuracy": min(by_group.values()),
            "weighted_accuracy": weighted_accuracy(by_group, trained),
        }
    return figures
