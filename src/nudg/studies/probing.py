"""Is it the features or the head that fails on a new domain? (Rosenfeld, Ravikumar and Risteski, 2022)"""

import dataclasses
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from nudg.base.device import choose_compute
from nudg.base.errors import UsageError, unknown
from nudg.base.files import read_document
from nudg.base.ownership import require_replaceable
from nudg.base.progress import log
from nudg.data.catalog import Catalog
from nudg.data.listing import Rows
from nudg.data.loading import DataSpec, inspect_data, refuse_output_inside, usable
from nudg.data.sources import torch_datasets
from nudg.data.splits import Splits, stratified_holdout
from nudg.data.stored_listing import home_of_listing, stored_catalog
from nudg.evaluation.outputs import Outputs
from nudg.models.backbones.backbone import placed
from nudg.models.backbones.own import is_file_name
from nudg.models.saving import find_model, load
from nudg.planning.plan import Plan
from nudg.planning.planner import plan_run
from nudg.planning.plugins import Plugins
from nudg.runs.documents import SettingsDocument
from nudg.runs.file_names import SETTINGS
from nudg.runs.result import Result
from nudg.runs.run_folder import require_own, slug
from nudg.training.run import run_training
from nudg.training.setup import Setup

_SCORED_SHARE = 0.5
_STRENGTHS = (0.001, 0.01, 0.1, 1.0)


@dataclass(frozen=True)
class Probe:
    """Three accuracies on the same `images`. `erm` is the run's own model, whatever its method."""

    method: str
    target: str
    images: int
    erm: float
    linear: float
    end_to_end: float

    @property
    def meaning(self) -> str:
        best = max(self.linear, self.end_to_end)
        gap, recovered = best - self.erm, self.linear - self.erm
        # Two standard errors of a difference, as if the accuracies were independent.
        noise = 2 * math.sqrt((best * (1 - best) + self.erm * (1 - self.erm)) / self.images)
        if gap <= noise:
            return (
                f"Target labels gain no more than the noise of {self.images} images, so this "
                "probe finds no fault."
            )
        found = (
            f"A new head recovers {100 * max(0, recovered):.1f} of the {100 * gap:.1f} points "
            "that target labels can gain"
        )
        if recovered >= 2 / 3 * gap:
            return f"{found}, so the features mostly suffice and the head is at fault."
        if recovered <= gap / 3:
            return f"{found}, so the features themselves lack what this domain needs."
        return f"{found}, so the head and the features share the fault."


def split_target(catalog: Catalog, splits: Splits, target: str, trial: int) -> tuple[Rows, Rows, Rows]:
    """Rows to train and to validate the arms with target labels, and others, no copies of those, to score."""
    clusters = catalog.table["cluster"].to_numpy()
    rows = np.union1d(splits.target[target], splits.oracle[target])
    rows = rows[
        (catalog.numbered("label", splits.classes)[rows] >= 0)
        & ~np.isin(clusters[rows], clusters[splits.source_rows])
    ]
    scored = np.flatnonzero(stratified_holdout(catalog, rows, trial, _SCORED_SHARE))
    rest = np.setdiff1d(rows, scored)
    validation = np.flatnonzero(stratified_holdout(catalog, rest, trial, 0.2))
    train = np.setdiff1d(rest, validation)
    if not len(validation) or catalog.table["label"].iloc[train].nunique() < 2:
        raise UsageError(
            f"The target '{target}' is too small to probe: it needs two classes of four images or more."
        )
    return train, validation, scored


def chart_file(out: Path, target: str) -> Path:
    return out / f"probe-{slug(target)}.png"


def probe(
    run: Path,
    out: Path,
    target: str | None = None,
    data: str | None = None,
    device: str = "auto",
    backbone: str | None = None,
) -> Probe:
    """The end-to-end arm repeats the run with the target as one more source, in `out`, and can be resumed."""
    network = load(run, device, backbone=backbone).network
    plan, catalog = _reopen(find_model(run).parent, data, device, backbone)
    if target is None and len(plan.targets) != 1:
        names = ", ".join(plan.targets)
        fix = f"Choose one with --target: {names}" if names else "Train one with --target"
        raise UsageError(f"A probe needs one held-out domain, and this run has {len(plan.targets)}. {fix}.")
    target = target or plan.targets[0]
    if target not in plan.targets:
        raise unknown("target", target, plan.targets)
    folder = out / f"end-to-end-{slug(target)}"
    refuse_output_inside(plan.data, out, catalog.listing)
    require_replaceable(chart_file(out, target))
    require_own(folder)
    splits = plan.split(catalog)
    parts = train, validation, scored = split_target(catalog, splits, target, plan.trial)

    compute = choose_compute(device, plan.settings.precision)
    with compute.session():
        setup = Setup(plan, catalog, splits, compute)
        evaluator = setup.evaluator.for_final_models()
        network = plan.tuning.for_inputs(network, setup.new_network())
        placed(network, compute.device)
        outputs = [evaluator.outputs(network, rows, len(rows)) for rows in parts]
    linear = _new_head_accuracy(*outputs)

    log.info("Training on the sources and %d labelled images of %s.", len(train), target)
    learnt = splits.train | {target: train}, splits.validation | {target: validation}
    with_target = Splits(*learnt, {target: scored}, {target: scored[:0]}, splits.classes)
    end_to_end = dataclasses.replace(
        plan.with_values({"track_targets": False, "pools": plan.pools and plan.pools + 1}),
        targets=(target,),
        sources=(*plan.sources, target),
    )
    run_training({folder: end_to_end}, catalog, keep_model=False, splits=with_target)
    again = Result.read(folder).target_accuracy[target]
    return Probe(str(plan.method), target, len(scored), outputs[-1].accuracy, linear, again)


def _reopen(folder: Path, data: str | None, device: str, backbone: str | None) -> tuple[Plan, Catalog]:
    if not (folder / SETTINGS).exists():
        raise UsageError("A probe needs the whole run folder, with its settings.json, not the model alone.")
    stored = read_document(folder / SETTINGS, SettingsDocument)
    about, settings = stored["data"], stored["settings"]
    if about["location"] == torch_datasets.NAME:
        raise UsageError("This run's data was given in Python as Datasets, which a probe cannot open again.")
    if backbone:
        settings["backbone"] = backbone
    elif is_file_name(settings["backbone"]):
        raise UsageError(
            f"This run names the code in {settings['backbone']}. To run it, give it as --backbone."
        )
    try:
        spec = DataSpec.of(data or about["location"], **DataSpec.take_options(dict(about)))
    except UsageError as error:
        raise UsageError(f"{error} If the run's data has moved, give its new place as --data.") from error
    catalog = usable(
        stored_catalog(spec, home_of_listing(folder, about["fingerprint"])) or inspect_data(spec)
    )
    if catalog.fingerprint != about["fingerprint"]:
        raise UsageError(f"{spec.location} is not the data that this run had. Give that data as --data.")
    method, settings["device"] = settings.pop("method"), device
    which = {key: settings.pop(key) for key in ("targets", "sources", "trial", "draw")}
    settings.pop("plugin_code", None)
    plugins = Plugins(tuple(stored["plugins"]))
    return plan_run(spec, catalog.outline, method, settings, plugins=plugins, **which), catalog


def _new_head_accuracy(train: Outputs, validation: Outputs, scored: Outputs) -> float:
    """A logistic regression on the frozen features, its strength chosen on the validation part."""
    pipelines = (
        make_pipeline(StandardScaler(), LogisticRegression(C=each, max_iter=1000)) for each in _STRENGTHS
    )
    heads = [pipeline.fit(train.features, train.labels) for pipeline in pipelines]
    best = max(heads, key=lambda head: head.score(validation.features, validation.labels))
    return float(best.score(scored.features, scored.labels))
