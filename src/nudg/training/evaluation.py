"""Score a saved model on any labelled data."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from nudg.base.device import without_tf32
from nudg.base.errors import UsageError
from nudg.base.progress import task
from nudg.data.catalog import Catalog
from nudg.data.listing import Rows
from nudg.data.names import spelling_key
from nudg.data.store import Keys
from nudg.data.views import PlainView, render
from nudg.models.backbone import unit_images
from nudg.models.classifier import BATCH_CAVEAT, Classifier, inference_batch
from nudg.training.scores import Answers, answer, weighted_accuracy

_CONFUSIONS_SHOWN, _MISTAKES_SHOWN = 20, 60


def _answers_by_domain(model: Classifier, catalog: Catalog, rows: Rows) -> dict[str, Answers]:
    """By domain, for those of these rows whose class the model knows under any spelling."""
    known = {spelling_key(name): index for index, name in enumerate(model.classes)}
    places = np.array([known.get(spelling_key(name), -1) for name in catalog.classes])
    labels, groups = (
        places[catalog.numbered("label", catalog.classes)],
        catalog.numbered("group", catalog.groups),
    )
    rows = rows[labels[rows] >= 0]
    if not len(rows):
        raise UsageError(
            f"The data has none of the model's classes ({', '.join(model.classes[:8])}); its own are "
            f"{', '.join(catalog.classes[:8])}. To label images without scoring them, use `nudg predict`."
        )
    view = PlainView(model.image_size, model.center_crop)
    batch = inference_batch(type(model.network), model.image_size, model.device)
    domains = catalog.table["domain"].to_numpy()[rows]
    with without_tf32(), task("Evaluating", len(rows)) as advance:

        def feed(wanted: Rows) -> Tensor:
            pixels = torch.from_numpy(np.stack(list(render(catalog, wanted, view))))
            advance(len(wanted))
            return model.network_inputs(unit_images(pixels.to(model.device)))

        return {
            domain: answer(
                model.network,
                feed,
                rows[domains == domain],
                labels,
                groups,
                batch=batch,
                temperature=model.temperature,
            )
            for domain in sorted(set(domains))
        }


def _worst_mistakes(answers: Answers, catalog: Catalog, classes: list[str]) -> list[dict[str, Any]]:
    """The wrong answers that the model was surest of. Many turn out to be wrong labels."""
    wrong = np.flatnonzero(~answers.right)
    surest = wrong[np.lexsort((-answers.losses[wrong], -answers.confidences[wrong]))][:_MISTAKES_SHOWN]
    return [
        {
            **catalog.table.iloc[answers.rows[place]][["path", "domain"]].to_dict(),
            "row": int(answers.rows[place]),
            "label": classes[answers.labels[place]],
            "predicted": classes[answers.predictions[place]],
            "confidence": float(answers.confidences[place]),
        }
        for place in surest
    ]


def evaluate(model: Classifier, catalog: Catalog, rows: Rows, seen: Keys) -> dict[str, Any]:
    """`seen` are the digests of the images that trained or chose the model."""
    by_domain = _answers_by_domain(model, catalog, rows)
    answers = Answers.joined(list(by_domain.values()))
    table = catalog.table
    unseen = table["label"].iloc[np.setdiff1d(rows, answers.rows)].value_counts().to_dict()
    familiar = int(np.isin(catalog.digests[answers.rows], seen).sum())
    warnings = [BATCH_CAVEAT] if model.network.predicts_from_batch else []
    if familiar:
        warnings.append(
            f"The model was trained or validated on {familiar} of these {len(answers.rows)} images, so these "
            "figures overstate its accuracy on new ones."
        )
    if unseen:
        found = ", ".join(f"'{name}' ({count})" for name, count in unseen.items())
        warnings.append(f"The model does not know these classes, so they are counted apart: {found}.")
    mistakes = [entry for entry in answers.confusions(model.classes) if entry[0] != entry[1]]
    figures = {
        "images": len(answers.rows),
        "accuracy": answers.accuracy,
        "balanced_accuracy": answers.balanced_accuracy,
        "domains": {name: part.accuracy for name, part in by_domain.items()},
        "classes": answers.accuracy_by(answers.labels, model.classes),
        "mean_confidence": float(answers.confidences.mean()),
        "calibration_error": answers.calibration_error,
        "confusions": [
            dict(zip(("label", "predicted", "count"), entry, strict=True))
            for entry in mistakes[:_CONFUSIONS_SHOWN]
        ],
        "mistakes": _worst_mistakes(answers, catalog, model.classes),
        "unseen_classes": unseen,
        "trained_on": familiar,
        "warnings": warnings,
    }
    if by_group := answers.accuracy_by(answers.groups, catalog.groups):
        trained = table["group"][table["split"] == "train"].value_counts().to_dict()
        figures |= {
            "groups": by_group,
            "worst_group_accuracy": min(by_group.values()),
            "weighted_accuracy": weighted_accuracy(by_group, trained),
        }
    return figures
