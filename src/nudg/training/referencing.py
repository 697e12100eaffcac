"""Make a model's reference, from the data that it was trained on."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from nudg.base.device import without_tf32
from nudg.base.errors import UsageError
from nudg.base.progress import log
from nudg.data.catalog import Catalog
from nudg.data.listing import Rows
from nudg.data.splits import Splits, union
from nudg.evaluation.evaluator import FINAL_SAMPLE
from nudg.evaluation.model_feed import model_feed
from nudg.evaluation.outputs import Outputs, compute_outputs
from nudg.models.saving import REFERENCE, add_reference, load
from nudg.monitoring.reference import Reference, rows_to_keep
from nudg.planning.plan import Plan

_FEWEST_ROWS = 256


def make_reference(
    plan: Plan,
    splits: Splits,
    labels: Rows,
    outputs: Callable[[Rows], Outputs],
    validation: Outputs,
    temperature: float,
) -> Reference:
    """Every class has an equal share of its training features, as far as its examples go."""
    count = rows_to_keep(len(splits.classes), validation.features.shape[1])
    if not plan.tuning.is_light:  # It then costs no more than one more validation.
        count = min(count, max(_FEWEST_ROWS, len(validation.rows)))
    rows = np.random.default_rng(0).permutation(union(splits.train))
    turns = pd.Series(rows).groupby(labels[rows]).cumcount().to_numpy()
    training = outputs(np.sort(rows[np.argsort(turns, kind="stable")[:count]]))
    kept = np.random.default_rng(0).permutation(len(validation.features))[:FINAL_SAMPLE]
    return Reference.of(
        torch.from_numpy(training.features),
        torch.from_numpy(validation.features[kept]),
        torch.from_numpy(validation.logits[kept] / temperature),
        torch.from_numpy(validation.sampled_labels[kept]),
        plan.findings.get("monitor_errors", ()),
    )


def add_missing_reference(plan: Plan, catalog: Catalog, folder: Path) -> None:
    """For a finished model of images or features that has none, as in format 1."""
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
    labels, groups = catalog.numbered("label", model.classes), catalog.numbered("group", catalog.groups)

    def feed(batches: list[Rows]) -> Iterator[Tensor]:
        return map(model.network_inputs, model_feed(model, catalog, batches))

    def outputs(rows: Rows) -> Outputs:
        return compute_outputs(
            model.network, feed, rows, labels, groups, batch=model.batch_size, sample=len(rows)
        )

    with without_tf32():
        validation = outputs(np.random.default_rng(0).permutation(union(splits.validation))[:FINAL_SAMPLE])
        add_reference(make_reference(plan, splits, labels, outputs, validation, model.temperature), folder)
