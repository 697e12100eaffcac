"""After training: take an outcome's model, score it, and store the result."""

from functools import cache
from pathlib import Path
from statistics import fmean

import numpy as np
import torch

from nudg.base.errors import UsageError
from nudg.base.files import write_document
from nudg.base.seeds import digest, stream
from nudg.data.listing import Rows
from nudg.data.splits import union
from nudg.methods.method import Labelled
from nudg.models.classifier import Classifier
from nudg.models.networks import Network
from nudg.models.saving import save_model
from nudg.nuclear import stable_rank
from nudg.training.assembly import Assembly
from nudg.training.calibration import fit_temperature
from nudg.training.card import model_card
from nudg.training.collapse import collapse_warning
from nudg.training.examiner import FINAL_SAMPLE, Record
from nudg.training.exports import write_domainbed_results
from nudg.training.features import frozen_backbone
from nudg.training.folder import write_metrics
from nudg.training.inputs import ImageInputs
from nudg.training.layout import MODEL, RESULT
from nudg.training.outcomes import BestCheckpoint, Outcome, ValleyAverage
from nudg.training.plan import Plan
from nudg.training.scores import Answers

_REFIT_TRAINING_SAMPLE, _REFIT_FOLDS = 20_000, 5
_HELD_OUT_KEYS = ("accuracy", "oracle", "worst_group")


def finish(plan: Plan, parts: Assembly, outcome: Outcome, folder: Path, keep_model: bool) -> None:
    """The model is chosen before any target is looked at. `result.json` is written last."""
    examiner, settings = parts.examiner, plan.settings
    network, last = outcome.chosen(), outcome.records[-1]
    refitted = _refit(parts, network) if parts.method.refits_head else None
    # An average or a refitted model is none of the checkpoints, and has yet to be validated.
    checkpoints = outcome if isinstance(outcome, BestCheckpoint) and not parts.method.refits_head else None
    chosen = (
        checkpoints.best_record if checkpoints else last | examiner.validate(network, last["step"], refitted)
    )
    targets = examiner.held_out(network, in_full=True)
    candidates = _candidates(chosen, targets, checkpoints)

    validation = cache(
        lambda: Answers.joined([*(refitted or examiner.validation_answers(network, FINAL_SAMPLE)).values()])
    )
    ranks = [scores["stable_rank"] for scores in targets.values()]
    ranks = ranks or [stable_rank(torch.from_numpy(validation().features)).item()]
    collapse = collapse_warning(outcome.records, examiner.chance, settings)
    collapse = collapse or collapse_warning([*outcome.records, chosen], examiner.chance, settings)
    result = {
        "method": str(plan.method),
        "validation_accuracy": chosen["validation_accuracy"],
        "validation_worst_group_accuracy": chosen.get("validation_worst_group"),
        "target_accuracy": {name: scores["accuracy"] for name, scores in targets.items()},
        "stable_rank": fmean(ranks),
        "steps_trained": last["step"] + 1,
        "chosen_step": outcome.best_record["step"] if isinstance(outcome, BestCheckpoint) else None,
        "averaged_steps": outcome.window if isinstance(outcome, ValleyAverage) else None,
        "collapsed": collapse is not None,
        "warnings": [
            warning for warning in (collapse, _valley_warning(outcome), _nu_warning(outcome)) if warning
        ],
        "departures": plan.departures,
        "computed_on": str(parts.compute),
        "split": f"{digest(parts.catalog.digests[union(parts.splits.validation)].tobytes()):016x}",
        **plan.findings,
        "targets": targets,
        "candidates": [
            {
                "step": record["step"] if checkpoints else None,
                "score": examiner.selection_score(record),
                "held_out": record["held_out"],
            }
            for record in candidates
        ],
    }
    if keep_model:
        _save(plan, parts, network, validation(), result, folder)
    write_metrics(folder, outcome.records)
    if settings.protocol == "domainbed":
        write_domainbed_results(folder, plan, parts.splits, candidates)
    write_document(folder / RESULT, result)


def _candidates(
    chosen: Record, targets: dict[str, Record], checkpoints: BestCheckpoint | None
) -> list[Record]:
    """The models among which a report's selection rules may pick, with their scores on the targets."""
    if checkpoints and checkpoints.settings.track_targets:
        return checkpoints.candidates
    brief = {
        name: {key: scores[key] for key in _HELD_OUT_KEYS if key in scores}
        for name, scores in targets.items()
    }
    candidates = [chosen | {"held_out": brief}]
    if checkpoints and chosen is not checkpoints.records[-1]:  # The oracle rule reads the last checkpoint.
        held_out = checkpoints.examiner.held_out(checkpoints.latest())
        candidates.append(checkpoints.records[-1] | {"held_out": held_out})
    return candidates


def _valley_warning(outcome: Outcome) -> str | None:
    if isinstance(outcome, ValleyAverage) and not outcome.found_valley:
        return (
            "The validation loss was still falling, so SWAD averaged only the last steps. "
            "More --steps may help."
        )
    return None


def _nu_warning(outcome: Outcome) -> str | None:
    last = outcome.window[1] if isinstance(outcome, ValleyAverage) else outcome.best_record["step"]
    if last < (first := outcome.settings.first_nu_step or 0):
        return f"NU began at step {first}, and had no effect: the weights that were kept end at step {last}."
    return None


def _refit(parts: Assembly, network: Network) -> dict[str, Answers]:
    """Refit the head on the validation set, and give that set's answers by heads that never saw them."""

    def answers(rows: Rows) -> Answers:
        return parts.examiner.answer(network, rows, sample=len(rows))

    def labelled(found: Answers, places: Rows | slice = slice(None)) -> Labelled:
        return Labelled(found.features[places], found.labels[places], found.groups[places])

    random = stream(parts.settings.seed, 0, "refit")
    train = random.permutation(union(parts.splits.train))[:_REFIT_TRAINING_SAMPLE]
    if isinstance(parts.inputs, ImageInputs):
        parts.inputs.add_plain(train)
    training, validation = labelled(answers(train)), answers(union(parts.splits.validation))
    clusters = parts.catalog.table["cluster"].to_numpy()[validation.rows]
    _, firsts, copies = np.unique(clusters, return_index=True, return_inverse=True)
    if len(firsts) < _REFIT_FOLDS:
        raise UsageError(f"{parts.method.name} needs {_REFIT_FOLDS} validation images or more. Add images.")
    # Each group is dealt evenly among the folds, and an image's copies go with it.
    folds = np.argsort(np.argsort(validation.groups[firsts], kind="stable"))[copies] % _REFIT_FOLDS
    logits = torch.empty(validation.logits.shape)
    for fold in range(_REFIT_FOLDS):
        others, own = labelled(validation, np.flatnonzero(folds != fold)), folds == fold
        parts.method.refit(network, training, others, stream(parts.settings.seed, 1 + fold, "refit"))
        with torch.no_grad():
            logits[own] = network.classify(parts.compute.send(validation.features[own])).cpu()
    parts.method.refit(network, training, labelled(validation), random)
    validation = validation.rescored(logits)
    return {name: validation.only(rows) for name, rows in parts.splits.validation.items()}


def _save(
    plan: Plan, parts: Assembly, network: Network, validation: Answers, result: Record, folder: Path
) -> None:
    settings, splits = plan.settings, parts.splits
    model = Classifier(
        network,
        splits.classes,
        settings.image_size,
        frozen=frozen_backbone(settings) if settings.tune == "adapter" else None,
        center_crop=settings.center_crop,
        temperature=fit_temperature(validation.logits, validation.sampled_labels),
    )
    seen = splits.source_rows
    save_model(model, folder / MODEL, model_card(model, plan, result, len(seen)), parts.catalog.digests[seen])
