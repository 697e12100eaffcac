"""Make a model's reference, from the data that it was trained on."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from nudg.base.errors import UsageError
from nudg.base.progress import log
from nudg.data.catalog import Catalog
from nudg.data.listing import Rows
from nudg.data.splits import Splits, slight_below, union
from nudg.evaluation.evaluator import FINAL_SAMPLE
from nudg.evaluation.model_feed import model_outputs
from nudg.evaluation.outputs import Outputs
from nudg.heads.checking import check, checks_by_regression
from nudg.models.networks import Network
from nudg.models.saving import REFERENCE, add_reference, load
from nudg.models.tuning.adapter import without_corrections
from nudg.monitoring.reference import Check, Reference, rows_to_summarise
from nudg.monitoring.validation import label_shares
from nudg.planning.plan import Plan
from nudg.runs.documents import Record

_FEWEST_ROWS = 256
# A few labelled images of a new site teach the model, but show nothing of how it does there.
_FEWEST_TO_VOUCH = 100
# The regressions that check an estimate take a few seconds at these sizes.
_ROWS_FOR_CHECKS, _MOST_CLASSES_FOR_CHECKS = 3000, 200


def make_reference(
    plan: Plan,
    catalog: Catalog,
    splits: Splits,
    network: Network,
    outputs: Callable[[Rows], Outputs],
    temperature: float,
    validation: Outputs,
) -> Reference:
    """`outputs` runs the network. `validation` is of training examples if nothing validates."""
    subjects = catalog.table["cluster"].to_numpy()
    labels, vouching = catalog.numbered("label", splits.classes), _vouching_rows(plan, catalog, splits)
    count = rows_to_summarise(len(splits.classes), validation.features.shape[1])
    if not plan.tuning.is_light:  # It then costs no more than one more validation.
        count = min(count, max(_FEWEST_ROWS, len(validation.rows)))
    # Every class has an equal share, as far as its examples go, and each subject comes before any repeats.
    rows = np.intersect1d(union(splits.train), vouching)
    rows = np.random.default_rng(0).permutation(rows if len(rows) else union(splits.train))
    for column in (subjects, labels):
        rows = rows[np.argsort(pd.Series(rows).groupby(column[rows]).cumcount().to_numpy(), kind="stable")]
    training = outputs(np.sort(rows[:count]))
    sampled = validation.sampled_rows
    is_kept = np.isin(sampled, vouching)
    kept = np.random.default_rng(0).permutation(np.flatnonzero(is_kept) if is_kept.any() else len(sampled))
    kept = kept[:FINAL_SAMPLE]
    reference = Reference.of(
        torch.from_numpy(training.features),
        torch.from_numpy(subjects[training.rows]),
        torch.from_numpy(validation.features[kept]),
        torch.from_numpy(validation.logits[kept] / temperature),
        torch.from_numpy(labels[sampled[kept]]),
    )
    shares = label_shares(torch.from_numpy(labels[splits.source_rows]), len(splits.classes))
    reference.validation = dataclasses.replace(reference.validation, label_shares=shares)
    if not splits.validation:
        reference.validation = dataclasses.replace(reference.validation, count=torch.tensor(0))
    if found := plan.findings.get("monitor_checks"):
        reference.checks = [Check(**each) for each in found]
    elif plan.tuning.is_light and plan.settings.head_start != "random" and not plan.is_fold:
        domains = catalog.numbered("domain", list(catalog.outline.domains))
        if len(np.unique(domains[vouching])) > 1 and len(splits.classes) <= _MOST_CLASSES_FOR_CHECKS:
            with without_corrections(network):  # They have learnt the labels of the source to be held out.
                sample = outputs(np.random.default_rng(0).permutation(vouching)[:_ROWS_FOR_CHECKS])
            arrays = torch.from_numpy(sample.features), torch.from_numpy(sample.labels)
            reference.checks = [*checks_by_regression(*arrays, domains[sample.rows], subjects[sample.rows])]
    return reference


def check_fold(splits: Splits, reference: Reference, temperature: float, held_out: Outputs) -> Record:
    """How far off `monitor` would be on the source that a fold of `fit` holds out."""
    sizes = len(held_out.rows), max(map(len, splits.train.values()))
    arrays = held_out.features, held_out.logits / temperature, held_out.sampled_labels
    is_slight = min(sizes) < slight_below(_FEWEST_TO_VOUCH, max(sizes))
    found = None if is_slight else check(reference, *map(torch.from_numpy, arrays))
    return {"monitor_check": found._asdict()} if found else {}


def _vouching_rows(plan: Plan, catalog: Catalog, splits: Splits) -> Rows:
    """The sources' rows, without those of slight domains. Pooled domains are all small, and all count."""
    rows, domains = splits.source_rows, catalog.table["domain"].iloc[splits.source_rows]
    sizes = domains.map(domains.value_counts()).to_numpy()
    return rows if plan.pools else rows[sizes >= slight_below(_FEWEST_TO_VOUCH, sizes.max())]


def add_missing_reference(plan: Plan, catalog: Catalog, folder: Path) -> None:
    """For a finished model of images or features that never had one, or whose own was deleted."""
    if not folder.is_dir() or (folder / REFERENCE).exists() or catalog.form.kind == "tensors":
        return
    log.info("Adding %s to the model, for novelty and monitoring.", REFERENCE)
    try:
        model = load(
            folder, plan.settings.device, backbone=own.source if (own := plan.own_backbone) else None
        )
    except UsageError as error:  # The run's result still stands.
        log.warning("%s", error)
        return
    splits = plan.split(catalog)
    labels = catalog.numbered("label", model.classes)

    def outputs(rows: Rows) -> Outputs:
        return model_outputs(model, catalog, rows, labels, len(rows))

    rows = np.random.default_rng(0).permutation(union(splits.validation or splits.train))[:FINAL_SAMPLE]
    add_reference(make_reference(plan, catalog, splits, model.network, outputs, 1.0, outputs(rows)), folder)
