"""Score a saved model on any labelled data."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from nudg.base.errors import UsageError
from nudg.base.sampling_error import Interval, accuracy_interval, difference_interval
from nudg.data.catalog import Catalog
from nudg.data.listing import Rows
from nudg.data.spelling import spelling_key
from nudg.evaluation.model_feed import check_feedable, model_outputs
from nudg.evaluation.outputs import Outputs, weighted_accuracy
from nudg.models.classifier import BATCH_CAVEAT, Classifier
from nudg.models.seen import overlap, read_seen
from nudg.runs.class_figures import class_figures, majority_warnings

_CONFUSIONS_SHOWN = 20
_MOST_CLASSES_IN_A_MATRIX = 1000
_THRESHOLDS = (0.0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


def _classes(model: Classifier, catalog: Catalog) -> list[str]:
    """As the data calls them. A model may know only the numbers of classes that a list has since named."""
    if not set(map(spelling_key, model.classes)).isdisjoint(map(spelling_key, catalog.classes)):
        return model.classes
    names = {spelling_key(number): name for number, name in catalog.listing.class_names.items()}
    return [names.get(spelling_key(name), name) for name in model.classes]


def _labels(model: Classifier, catalog: Catalog) -> Rows:
    """Each row's place among the model's classes, under any spelling, or -1."""
    known = {spelling_key(name): index for index, name in enumerate(_classes(model, catalog))}
    places = np.array([known.get(spelling_key(name), -1) for name in catalog.classes])
    return places[catalog.numbered("label", catalog.classes)]


def _outputs_by_domain(model: Classifier, catalog: Catalog, rows: Rows, labels: Rows) -> dict[str, Outputs]:
    """For those of these rows that have a label."""
    rows = rows[labels[rows] >= 0]
    if not len(rows):
        raise UsageError(
            f"The data has none of the model's classes ({', '.join(model.classes[:8])}); its own are "
            f"{', '.join(catalog.classes[:8])}. To label images without scoring them, use `nudg predict`."
        )
    domains = catalog.table["domain"].to_numpy()[rows]
    found = {
        name: model_outputs(model, catalog, rows[domains == name], labels) for name in sorted(set(domains))
    }
    if not all(np.isfinite(outputs.confidences).all() for outputs in found.values()):
        raise UsageError("The model's output is not a finite number for some images, so it cannot be scored.")
    return found


def _interval(outputs: Outputs, catalog: Catalog, part: Any = slice(None)) -> Interval:
    return accuracy_interval(outputs.right[part], catalog.table["cluster"].to_numpy()[outputs.rows[part]])


def _by_class(outputs: Outputs, catalog: Catalog, classes: list[str]) -> dict[str, dict[str, Any]]:
    """`low` and `high` are the recall's. A figure of no examples is None."""
    labelled, answered = (
        pd.Series(each).groupby(each).indices for each in (outputs.labels, outputs.predictions)
    )
    figures = {}
    for index in sorted({*labelled, *answered}):
        recall = _interval(outputs, catalog, labelled[index]) if index in labelled else {}
        figures[classes[index]] = {
            "recall": recall.get("mean"),
            "low": recall.get("low"),
            "high": recall.get("high"),
            "precision": float(outputs.right[answered[index]].mean()) if index in answered else None,
            "count": len(labelled.get(index, ())),
        }
    return figures


def _confusion_matrix(outputs: Outputs, classes: list[str]) -> dict[str, Any] | None:
    """A row for each label and a column for each answer, of the classes that are either."""
    present = np.union1d(outputs.labels, outputs.predictions)
    if len(present) > _MOST_CLASSES_IN_A_MATRIX:
        return None
    counts = np.zeros((len(present), len(present)), int)
    np.add.at(counts, (present.searchsorted(outputs.labels), present.searchsorted(outputs.predictions)), 1)
    return {"classes": [classes[index] for index in present], "counts": counts.tolist()}


def _by_threshold(outputs: Outputs, catalog: Catalog) -> Iterator[dict[str, float]]:
    """If the less confident answers went to a person: the share that is left, and its accuracy."""
    for threshold in _THRESHOLDS:
        if (is_kept := outputs.confidences >= threshold).any():
            mean, low, high = _interval(outputs, catalog, is_kept).values()
            kept = {"threshold": threshold, "coverage": float(is_kept.mean())}
            yield kept | {"accuracy": mean, "low": low, "high": high}


def _against(
    model: Classifier, old: Classifier, catalog: Catalog, rows: Rows, known: Outputs
) -> dict[str, Any]:
    """On the rows whose class either model knows. One that lacks the class is wrong."""
    check_feedable(old, catalog, rows)
    _outputs = partial(_outputs_by_domain, catalog=catalog, labels=np.zeros(len(catalog), np.intp))
    rows = rows[np.maximum(_labels(model, catalog), _labels(old, catalog))[rows] >= 0]
    rest = np.setdiff1d(rows, known.rows)
    table = catalog.table.iloc[rows][["path", "domain", "label"]].assign(row=rows)
    for column, each, parts in (
        ("old", old, [*_outputs(old, rows=rows).values()]),
        ("new", model, [known, *(_outputs(model, rows=rest).values() if len(rest) else ())]),
    ):
        outputs = Outputs.joined(parts)
        answers = np.array(_classes(each, catalog), object)[outputs.predictions]
        table[column] = pd.Series(answers, outputs.rows, object)
    label, before, after = (table[column].map(spelling_key).to_numpy() for column in ("label", "old", "new"))
    gains = (after == label).astype(int) - (before == label)
    difference = difference_interval(gains, catalog.table["cluster"].to_numpy()[rows])
    counts = {"images": len(rows), "gained": int((gains > 0).sum()), "lost": int((gains < 0).sum())}
    changed = table.assign(gain=gains)[before != after].sort_values("gain", kind="stable")
    return {"difference": difference | counts, "changed": changed.to_dict("records")}


def _unseen(model: Classifier, name: str, catalog: Catalog, rows: Rows) -> tuple[Rows, int | None, list[str]]:
    """The rows that the model did not learn from, how many it trained or validated on, and what to say."""
    noun, seen = catalog.form.noun, read_seen(model.folder) if model.folder else None
    no_record = (
        f"A model keeps no record of its {noun}s, so these are taken to be new to the {name}. Give the whole "
        "run folder, and any that it trained on are left out."
    )
    if seen is None:
        return rows, None, [no_record]
    is_trained, is_used = (each[rows] for each in overlap(seen, catalog))
    if is_trained.all():
        raise UsageError(
            f"The {name} trained on all of these {len(rows):,} {noun}s, or on their copies or subjects, so a "
            f"score would flatter it. Give {noun}s that are new to it. If other subjects only have the same "
            "names, add --subject-column none."
        )
    warnings = [no_record] if "is_partial" in seen else []
    if trained := int(is_trained.sum()):
        warnings.append(
            f"{trained:,} of the {len(rows):,} {noun}s are left out, since the {name} trained on them, or on "
            "their copies or subjects."
        )
    if validated := int(is_used.sum()) - trained:
        warnings.append(f"{validated:,} of those that are scored are the {name}'s own validation {noun}s.")
    return rows[~is_trained], None if "is_partial" in seen else trained + validated, warnings


def evaluate(
    model: Classifier, catalog: Catalog, asked: Rows, old: Classifier | None = None
) -> dict[str, Any]:
    """With an `old` model to set it against, every figure is of examples that neither trained on."""
    check_feedable(model, catalog, asked)
    rows, familiar, warnings = _unseen(model, "model", catalog, asked)
    if old:
        rows, _, more = _unseen(old, "old model", catalog, rows)
        warnings += more
    by_domain = _outputs_by_domain(model, catalog, rows, _labels(model, catalog))
    outputs = Outputs.joined(list(by_domain.values()))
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
        "interval": _interval(outputs, catalog),
        "domain_intervals": {name: _interval(part, catalog) for name, part in by_domain.items()},
        "classes": _by_class(outputs, catalog, model.classes),
        "confusion_matrix": _confusion_matrix(outputs, model.classes),
        "thresholds": [*_by_threshold(outputs, catalog)],
        "mean_confidence": float(outputs.confidences.mean()),
        "calibration_error": outputs.calibration_error,
        "confusions": [
            dict(zip(("label", "predicted", "count"), entry, strict=True))
            for entry in mistakes[:_CONFUSIONS_SHOWN]
        ],
        "mistakes": [
            table.iloc[each["row"]][["path", "domain"]].to_dict() | each
            for each in outputs.surest_mistakes(model.classes)
        ],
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
    return figures | _against(model, old, catalog, rows, outputs) if old else figures
