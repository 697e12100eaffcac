"""Scores a network on the parts of one run's data."""

import copy
import itertools
from collections import Counter
from collections.abc import Callable
from functools import partial
from statistics import fmean
from typing import Self

import numpy as np
import pandas as pd
import torch

from nudg.base.progress import log
from nudg.base.seeds import stream
from nudg.data.catalog import Catalog
from nudg.data.listing import Rows
from nudg.data.splits import Splits, union
from nudg.evaluation.outputs import Outputs, compute_outputs, weighted_accuracy
from nudg.evaluation.stress import stress_figures
from nudg.heads.rare_classes import RareClasses
from nudg.inputs.altered_rows import stress_views
from nudg.inputs.inputs import Inputs
from nudg.models.inference import inference_batch
from nudg.models.networks import Network
from nudg.nuclear import singular_values, stable_rank
from nudg.planning.plan import Plan
from nudg.runs.class_figures import class_figures
from nudg.runs.documents import Record

# The features that rank is measured on: few at each evaluation, and more for the result.
_LOGGED_SAMPLE, FINAL_SAMPLE = 256, 2048
_SPECTRUM_LENGTH = 64

# Gives further figures of a target, without reading its labels.
Estimator = Callable[[Outputs], Record] | None


class Evaluator:
    """
    Attributes:
        counts: The sources' examples of each class.
        rare: The classes that this run favours. A network in training is scored with their offsets.
    """

    def __init__(self, plan: Plan, catalog: Catalog, splits: Splits, inputs: Inputs) -> None:
        self._catalog, self._splits, self._inputs, self._settings = catalog, splits, inputs, plan.settings
        self._protocol, self._is_fold = plan.protocol, plan.is_fold
        self.labels = catalog.numbered("label", splits.classes)
        self.groups = catalog.numbered("group", catalog.groups)
        self.counts = np.bincount(self.labels[splits.source_rows], minlength=len(splits.classes))
        self.rare = None if plan.method_type.refits_head else RareClasses.among(self.counts, plan.settings)
        self._offsets = self.rare.offsets if self.rare else None
        for name, rows in splits.target.items():
            if unseen := self._unseen_classes(rows):
                found = ", ".join(f"'{label}' ({count})" for label, count in unseen.items())
                log.warning(
                    "No source has these classes of '%s', so they are counted apart: %s.", name, found
                )

    def for_final_models(self) -> Self:
        """Those have the rare classes' offsets in their heads."""
        final = copy.copy(self)
        final._offsets = None
        return final

    def outputs(
        self, network: Network, rows: Rows, sample: int = 0, augment_at: int | None = None
    ) -> Outputs:
        """`augment_at` is the step whose random stream augments the images, if they are to be."""
        known, streams = rows[self.labels[rows] >= 0], None
        if augment_at is None:
            self._inputs.include(known)
        else:
            streams = itertools.repeat(stream(self._settings.seed, augment_at, "validation"))
        batch = inference_batch(type(network), self._inputs.example_size, network.head.weight.device)
        feed = partial(self._inputs.batches, streams=streams)
        offsets = 0.0 if self._offsets is None else network.head.bias.new_tensor(self._offsets)
        return compute_outputs(
            network.eval(), feed, known, self.labels, self.groups, batch=batch, sample=sample, offsets=offsets
        )

    def stress(self, network: Network) -> Record | None:
        """Of a final model, if the run asks for it."""
        viewed = stress_views(self._settings, self._catalog, self._splits, self._inputs.levels)
        if not viewed or not self._catalog.form.is_images:
            return None
        batch = inference_batch(type(network), self._inputs.example_size, network.head.weight.device)
        stressed = {
            view.among[0]: compute_outputs(
                network.eval(), self._inputs.altered(rows, view), rows, self.labels, self.groups, batch=batch
            )
            for view, rows in viewed
        }
        return stress_figures(self.outputs(network, viewed[0][1]), stressed)

    def review(self, outputs: Outputs) -> Record:
        classes = self._splits.classes
        return {
            "classes": outputs.tally(classes),
            "confusions": outputs.confusions(classes),
            "mistakes": outputs.surest_mistakes(classes),
        }

    def validation_outputs(
        self, network: Network, sample: int, augment_at: int | None = None
    ) -> dict[str, Outputs]:
        """Where nothing validates, some training examples give features, whose scores mean nothing."""
        parts = self._splits.validation or {name: rows[:sample] for name, rows in self._splits.train.items()}
        share = -(-sample // len(parts))
        return {name: self.outputs(network, rows, share, augment_at) for name, rows in parts.items()}

    def validate(self, network: Network, step: int, by_domain: dict[str, Outputs] | None = None) -> Record:
        """Figures of the sources' validation splits. Each domain weighs the same."""
        is_domainbed = self._protocol.logs_like_domainbed
        by_domain = by_domain or self.validation_outputs(
            network, _LOGGED_SAMPLE, step if is_domainbed else None
        )
        pooled = Outputs.joined(list(by_domain.values()))
        features = torch.from_numpy(pooled.features)
        record: Record = {
            "validation_loss": None,
            "validation_accuracy": None,
            "domains": {},
            "feature_norm": features.norm(dim=1).mean().item(),
            "stable_rank": stable_rank(features).item(),
        }
        if not self._splits.validation:
            return record
        record["validation_loss"] = fmean(map(self._loss, by_domain.values()))
        record["validation_accuracy"] = fmean(outputs.accuracy for outputs in by_domain.values())
        record["domains"] = {name: outputs.accuracy for name, outputs in by_domain.items()}
        if self.rare:
            record["validation_balanced_accuracy"] = self.class_figures(by_domain)["balanced_accuracy"]
        if self._catalog.groups:
            record["validation_worst_group"] = self._worst_group(pooled)
        if is_domainbed:  # DomainBed logs the whole training split. A sample costs a fifth as much.
            record["training"] = {}
            for name, rows in self._splits.train.items():
                sample = np.random.default_rng(0).permutation(rows)[: 1 + len(rows) // 4]
                record["training"][name] = self.outputs(network, sample, 0, step).accuracy
        return record

    def class_figures(self, by_domain: dict[str, Outputs]) -> Record:
        return class_figures([outputs.tally(self._splits.classes) for outputs in by_domain.values()])

    def selection_score(self, record: Record) -> float:
        """The accuracy stands in for the worst group where no validation image has a group."""
        worst = record.get("validation_worst_group") if self._settings.select_by == "worst-group" else None
        accuracy = record.get("validation_balanced_accuracy", record["validation_accuracy"]) or 0.0
        return accuracy if worst is None else worst

    def _loss(self, outputs: Outputs) -> float:
        if self.rare:
            return float(np.average(outputs.losses, weights=self.rare.weights[outputs.labels]))
        return float(outputs.losses.mean())

    def held_out(
        self, network: Network, *, in_full: bool = False, estimator: Estimator = None
    ) -> dict[str, Record]:
        """Figures of each target. Nothing that chooses a model may read them, unless it is an oracle."""
        return {name: self._target(network, name, in_full, estimator) for name in self._splits.target}

    @property
    def chance(self) -> float:
        """The validation accuracy of always giving the best single answer."""
        parts = (self._splits.validation or self._splits.train).values()
        shares = [
            np.bincount(self.labels[rows], minlength=len(self._splits.classes)) / len(rows) for rows in parts
        ]
        return float(np.mean(shares, 0).max())

    def _target(self, network: Network, name: str, in_full: bool, estimator: Estimator) -> Record:
        rows, oracle_rows = self._splits.target[name], self._splits.oracle[name]
        outputs = self.outputs(network, rows, FINAL_SAMPLE if in_full else 0)
        for_oracle = outputs.right[np.isin(outputs.rows, oracle_rows)]
        if not len(for_oracle) and (self.labels[oracle_rows] >= 0).any():
            for_oracle = self.outputs(network, oracle_rows).right
        record: Record = {
            "accuracy": outputs.accuracy,
            "oracle": float(for_oracle.mean()) if len(for_oracle) else None,
        }
        if (worst := self._worst_group(outputs)) is not None:
            record["worst_group"] = worst
        if estimator:
            record |= estimator(outputs)
        return record | self._details(outputs, rows) if in_full else record

    def _details(self, outputs: Outputs, rows: Rows) -> Record:
        # Nothing reads a fold's spectrum, which would take a fifth of its time.
        values = singular_values(
            torch.from_numpy(outputs.features[: _LOGGED_SAMPLE if self._is_fold else None])
        )
        tally = outputs.tally(self._splits.classes)
        record = {
            **class_figures([tally]),
            "classes": tally,
            "unseen_classes": self._unseen_classes(rows),
            "stable_rank": (values / values[0]).square().sum().item() if values[0] else 0.0,
            "spectrum": [float(f"{value:.4g}") for value in values[:_SPECTRUM_LENGTH].tolist()],
            "confusions": outputs.confusions(self._splits.classes),
        }
        if self._is_fold:
            record |= self.review(outputs)
        if self._settings.pools:
            record["domains"] = self._by_domain(outputs)
        if names := self._catalog.groups:
            by_group = outputs.accuracy_by(outputs.groups, names)
            trained = Counter(names[group] for group in self.groups[union(self._splits.train)] if group >= 0)
            record |= {"groups": by_group, "weighted_accuracy": weighted_accuracy(by_group, trained)}
        return record

    def _by_domain(self, outputs: Outputs) -> dict[str, Record]:
        """For a target that may be made of many domains."""
        domains = self._catalog.table["domain"].to_numpy()[outputs.rows]
        found = pd.Series(outputs.right).groupby(domains).agg(accuracy="mean", images="size")
        return found.to_dict("index")

    def _worst_group(self, outputs: Outputs) -> float | None:
        return min(outputs.accuracy_by(outputs.groups, self._catalog.groups).values(), default=None)

    def _unseen_classes(self, rows: Rows) -> dict[str, int]:
        return dict(Counter(self._catalog.table["label"].iloc[rows[self.labels[rows] < 0]]))
