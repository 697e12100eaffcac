"""After training: take a selector's model, score it, and store the result."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch

from nudg.base.files import write_document
from nudg.base.seeds import digest
from nudg.data.spelling import some_of
from nudg.data.splits import count_leaks, union
from nudg.evaluation.collapse import collapse_warning
from nudg.evaluation.evaluator import FINAL_SAMPLE, Evaluator
from nudg.evaluation.outputs import Outputs
from nudg.evaluation.stress import stress_warnings
from nudg.heads.calibration import fit_temperature
from nudg.inputs.feature_inputs import backbone_identity
from nudg.models.array_classifier import ArrayClassifier
from nudg.models.classifier import Classifier
from nudg.models.image_classifier import ImageClassifier
from nudg.models.networks import Network
from nudg.models.saving import save_model
from nudg.nuclear import stable_rank
from nudg.planning.plan import Plan
from nudg.runs.documents import Record
from nudg.runs.domainbed_files import write_domainbed_results
from nudg.runs.file_names import METRICS, MODEL, RESULT
from nudg.runs.model_card import model_card
from nudg.runs.remarks import data_notes, figure_warnings, shrinking_warnings
from nudg.runs.run_folder import write_lines
from nudg.runs.seen import write_seen
from nudg.training.model_selection import BestCheckpoint, Selector, ValleyAverage
from nudg.training.referencing import check_fold, make_reference
from nudg.training.refit import raise_rare_classes, raise_scarce_classes, refit_head
from nudg.training.setup import Setup
from nudg.training.trainer import Trainer


def finish(plan: Plan, setup: Setup, trainer: Trainer, folder: Path, keep_model: bool, asked: str) -> None:
    """The model is chosen before any target is looked at. `result.json` is written last.

    `asked` is the precision as it was given. A resumed plan holds what `auto` came to on its first machine.
    """
    settings, splits, catalog = plan.settings, setup.splits, setup.catalog
    selector, evaluator = trainer.selectors[plan.averaging], setup.evaluator.for_final_models()
    network, last = selector.chosen(), selector.records[-1]
    refitted = refit_head(setup, trainer.method, network) if trainer.method.refits_head else None
    is_altered = refitted or any(
        [raise_rare_classes(setup, network), raise_scarce_classes(setup, trainer.method, network)]
    )
    # An average or an altered model is none of the checkpoints, and has yet to be validated.
    checkpoints = selector if isinstance(selector, BestCheckpoint) and not is_altered else None
    by_domain = refitted or evaluator.validation_outputs(network, FINAL_SAMPLE)
    validation = Outputs.joined([*by_domain.values()])
    if checkpoints:
        chosen = checkpoints.best_record
    else:  # DomainBed's protocol validates on augmented images, and these outputs are of plain ones.
        is_plain = refitted or not plan.protocol.logs_like_domainbed
        chosen = last | evaluator.validate(network, last["step"], by_domain if is_plain else None)

    is_checked, estimator = plan.is_fold and not plan.method.is_baseline, None
    if keep_model or is_checked:
        temperature = (
            fit_temperature(validation.logits, validation.sampled_labels) if splits.validation else 1.0
        )
        reference = make_reference(
            plan,
            catalog,
            splits,
            network,
            lambda rows: evaluator.outputs(network, rows, len(rows)),
            temperature,
            validation,
        )
        estimator = partial(check_fold, splits, reference, temperature) if is_checked else None
    targets = evaluator.held_out(network, in_full=True, estimator=estimator)
    candidates = _candidates(setup, chosen, targets, checkpoints)

    ranks = [scores["stable_rank"] for scores in targets.values()]
    ranks = ranks or [stable_rank(torch.from_numpy(validation.features)).item()]
    collapse = collapse_warning(selector.records, evaluator.chance, settings)
    collapse = collapse or collapse_warning([*selector.records, chosen], evaluator.chance, settings)
    rare = np.flatnonzero(evaluator.rare.weights > 1).tolist() if evaluator.rare else []
    result = {
        "method": str(plan.method),
        "validation_accuracy": chosen["validation_accuracy"],
        "validation_worst_group_accuracy": chosen.get("validation_worst_group"),
        "validation": evaluator.class_figures(by_domain) if splits.validation else None,
        "target_accuracy": {name: scores["accuracy"] for name, scores in targets.items()},
        "stable_rank": fmean(ranks),
        "steps_trained": last["step"] + 1,
        "chosen_step": selector.best_record["step"] if isinstance(selector, BestCheckpoint) else None,
        "averaged_steps": selector.window if isinstance(selector, ValleyAverage) else None,
        "collapsed": collapse is not None,
        **setup.head_choices,
        "rare_classes": [splits.classes[index] for index in rare],
        "input_notes": trainer.inputs.notes,
        "left_out": splits.left_out,
        "leaks": count_leaks(catalog, splits),
        "departures": plan.departures,
        "computed_on": str(trainer.compute),
        "split": f"{digest(catalog.digests[union(splits.validation)].tobytes()):016x}",
        "stress": None if refitted else evaluator.stress(network),  # Such a head learnt from those images.
        **_findings(plan, evaluator, validation if splits.validation else None),
        "targets": targets,
        "candidates": [
            {
                "step": record["step"] if checkpoints else None,
                "score": evaluator.selection_score(record),
                "held_out": record["held_out"],
            }
            for record in candidates
        ],
    }
    result["notes"] = [*result.get("notes", ()), *data_notes(result, splits, catalog)]
    result["warnings"] = [
        *filter(None, [collapse]),
        *figure_warnings(result, catalog.form.noun),
        *shrinking_warnings(result, catalog, splits.source_rows, settings.image_size),
        *stress_warnings(result["stress"]),
        *_selection_warnings(plan, selector, result),
        *_described_only(setup),
        *trainer.inputs.notes,
    ]
    if keep_model:
        model = _classifier(plan, setup, network, temperature, asked)
        model.reference = reference
        save_model(model, folder / MODEL, model_card(model, plan, result, len(splits.source_rows)))
        write_seen(folder / MODEL, catalog, splits, plan)
    write_lines(folder / METRICS, selector.records)
    if plan.protocol.logs_like_domainbed:
        write_domainbed_results(folder, plan, splits, candidates)
    write_document(folder / RESULT, result)


def _findings(plan: Plan, evaluator: Evaluator, validation: Outputs | None) -> Record:
    """A fit reviews its held-out sources, or without any, its validation examples."""
    if not plan.findings or "review" in plan.findings:
        return {**plan.findings}
    return {**plan.findings, "review": evaluator.review(validation) if validation else None}


def _classifier(plan: Plan, setup: Setup, network: Network, temperature: float, asked: str) -> Classifier:
    settings, inputs, classes = plan.settings, setup.inputs, setup.splits.classes
    network, frozen = plan.tuning.for_users(network, setup.backbone())
    rest: dict[str, Any] = {"tuning": plan.tuning, "frozen": frozen, "temperature": temperature}
    if not plan.outline.form.is_images:
        return ArrayClassifier(network, classes, plan.outline.form, scaling=inputs.scaling, **rest)
    rest |= {"center_crop": settings.center_crop, "levels": inputs.levels}
    model = ImageClassifier(network, classes, settings.image_size, **rest)
    model.precision = "float32" if asked == "float32" else "auto"
    if frozen is not None and not plan.own_backbone:
        model.backbone_identity = backbone_identity(settings)
    return model


def _candidates(
    setup: Setup, chosen: Record, targets: dict[str, Record], checkpoints: BestCheckpoint | None
) -> list[Record]:
    """The models among which a report's selection rules may pick, with their scores on the targets."""
    if checkpoints and setup.settings.track_targets and chosen["validation_accuracy"] is not None:
        return checkpoints.candidates
    brief = {
        name: {key: scores[key] for key in ("accuracy", "oracle", "worst_group") if key in scores}
        for name, scores in targets.items()
    }
    candidates = [chosen | {"held_out": brief}]
    if checkpoints and chosen is not checkpoints.records[-1]:  # The oracle rule reads the last checkpoint.
        held_out = setup.evaluator.held_out(checkpoints.latest())
        candidates.append(checkpoints.records[-1] | {"held_out": held_out})
    return candidates


def _selection_warnings(plan: Plan, selector: Selector, result: Record) -> Iterator[str]:
    if isinstance(selector, ValleyAverage) and not selector.swad.started:
        yield "The validation loss was still falling, so SWAD averaged only the last steps. Try more --steps."
    last = (result["averaged_steps"] or [result["chosen_step"]])[-1]
    if last < (first := selector.settings.first_nu_step or 0):
        yield f"NU began at step {first}, and had no effect: the weights that were kept end at step {last}."
    if last < (wait := plan.erm_steps) < selector.settings.steps:
        yield f"The weights that were kept are plain ERM's: they end at step {last}, and the wait at {wait}."


def _described_only(setup: Setup) -> Iterator[str]:
    """A warning, since a misspelt name in `--describe` becomes such a class."""
    counts = zip(setup.splits.classes, setup.evaluator.counts, strict=True)
    if added := [name for name, count in counts if not count]:
        yield f"These classes have a description, but no training image: {some_of(added)}."
