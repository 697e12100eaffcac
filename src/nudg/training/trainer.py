"""The one trainer. It never asks which method it runs, nor what its inputs are."""

import dataclasses
import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nudg.base.device import Compute
from nudg.base.errors import Interrupted, UsageError
from nudg.base.progress import log, task
from nudg.base.seeds import seed_hash, stream
from nudg.data.catalog import Catalog
from nudg.data.splits import Splits, union
from nudg.evaluation.evaluator import Evaluator
from nudg.inputs.opening import open_inputs
from nudg.inputs.sampling import Sampler
from nudg.methods.method import Batch, Context, Method
from nudg.methods.optimizers import make_optimizer
from nudg.methods.warm_start import WarmStart
from nudg.models.backbones.backbone import placed
from nudg.nuclear import NuclearNormPenalty
from nudg.planning.compiling import should_compile
from nudg.planning.plan import Plan
from nudg.runs.checkpoint import Checkpoint
from nudg.runs.documents import Record
from nudg.training.head_start import HeadStart
from nudg.training.losses import LossLog
from nudg.training.model_selection import make_selector

_SAMPLE = 8192
# A method may spend some steps in a row on a helper network alone.
_PATIENCE = 20


class Trainer:
    """Trains one network. A selector watches for each kind of averaging, and gives a model of it.

    Attributes:
        step: The next step, which is also the number of updates made.
        clusters: For each row, a number that it shares with the copies and the subject that it is split with.
    """

    def __init__(
        self, plan: Plan, catalog: Catalog, splits: Splits, compute: Compute, averagings: Iterable[str] = ()
    ) -> None:
        settings = self.settings = plan.settings.model_copy(update={"precision": compute.precision})
        self.catalog, self.splits, self.compute = catalog, splits, compute
        self.clusters = (
            (catalog if settings.safeguards else catalog.as_released()).table["cluster"].to_numpy()
        )
        if plan.pools:
            log.info("The %d sources train in %d pools, or validate whole.", len(plan.sources), plan.pools)
        self.backbone = cache(plan.load_backbone)
        self.inputs = open_inputs(plan, catalog, splits, compute, self.backbone)
        self.evaluator = Evaluator(plan, catalog, splits, self.inputs)
        weights = rare.weights**rare.drawn if (rare := self.evaluator.rare) and rare.drawn else None
        self._sampler = Sampler(list(splits.train.values()), self.evaluator.labels, settings, weights)

        # Helper networks are drawn last, so that the methods of a trial start from the same weights.
        compute.seed(settings.weight_seed("featurizer"))
        featurizer = plan.tuning.featurizer(settings, self.backbone, self._sample)
        featurizer.compiles = should_compile(settings, plan.method_type, len(splits.train), compute.device)
        compute.seed(settings.weight_seed("head"))
        self.network = plan.method_type.network_type(featurizer, len(splits.classes), settings.batch_size)
        self.head_start = HeadStart(settings, catalog, splits, self.evaluator)
        if settings.head_start != "random":
            # On one thread, the head is the same on any share of the cores.
            with compute.session(threads=1 if plan.tuning.is_light else None):
                self.head_start.start(placed(self.network, compute.device), self.clusters)
        penalty = NuclearNormPenalty(settings.nu, settings.nu_delay)
        optimizer, rates = partial(make_optimizer, settings), (settings.lr, settings.weight_decay)
        context = Context(plan.facts, len(catalog.groups), *rates, penalty, optimizer)
        self.method = plan.method_type(self.network, plan.method_type.Settings.checked(plan.own), context)
        placed(self.method, compute.device).train()
        probing = dataclasses.replace(context, make_optimizer=partial(optimizer, lr=settings.warm_start_lr))
        self.warm_start = WarmStart(self.network, None, probing)

        self.selectors = {
            kind: make_selector(kind, self.network, self.evaluator, settings, self.batches)
            for kind in averagings
        }
        self.step, self._losses, self._unpenalised_steps = 0, LossLog(), 0

    def train(
        self, checkpoint: Checkpoint, stops: Sequence[int], on_evaluation: Callable[[Record], None]
    ) -> None:
        """Go on to the end, unless a signal appears in `stops`, which saves first."""
        settings, selectors = self.settings, self.selectors.values()
        saved_at = evaluated_at = time.monotonic()
        with task("Training", settings.steps, self.step) as advance:
            for batch in self.batches(range(self.step, settings.steps)):
                if all(selector.finished for selector in selectors):
                    break
                self._update(batch)
                for selector in selectors:
                    selector.update(self.step)
                if self.step % settings.eval_every == 0 or self.step == settings.steps - 1:
                    record = self._evaluate(evaluated_at)
                    for selector in selectors:
                        selector.observe(record)
                    on_evaluation(record)
                    evaluated_at = time.monotonic()
                self.step += 1
                advance(1)
                if stops or time.monotonic() - saved_at >= settings.checkpoint_every:
                    checkpoint.save(self.state_dict())
                    saved_at = time.monotonic()
                if stops:
                    message = f"Stopped and saved at step {self.step}. Repeat the command to resume."
                    raise Interrupted(stops[0], message)

    def batches(self, steps: range) -> Iterator[Batch]:
        """A step's batch follows from the seed and the step alone."""
        seed, send, domains = self.settings.seed, self.compute.send, len(self.splits.train)
        drawn, ahead = itertools.tee(map(self._sampler, steps))
        fed = self.inputs.batches(ahead, (stream(seed, step, "augmentation") for step in steps))
        for step, rows, inputs in zip(steps, drawn, fed, strict=True):
            labels, groups = send(self.evaluator.labels[rows]), send(self.evaluator.groups[rows])
            yield Batch(inputs, labels, groups, domains, step, stream(seed, step, "method"))

    def _update(self, batch: Batch) -> None:
        method = self.warm_start if self.step < self.settings.warm_start_steps else self.method
        self.compute.seed(seed_hash(self.settings.seed, self.step, "dropout"))
        if not self.network.training:  # Evaluation leaves it so.
            self.method.train()
        loss = method.step(batch).detach()
        penalty = torch.stack(method.penalties).mean() if method.penalties else torch.zeros_like(loss)
        if method.plugin_code and self.settings.nu:
            self._require_penalty(method)
        method.penalties.clear()
        self._losses.add(self.step, loss, penalty)

    def _require_penalty(self, method: Method) -> None:
        """A plugin that steps in its own way can forget NU, and `-nu` would then mean nothing."""
        self._unpenalised_steps = 0 if method.penalties else self._unpenalised_steps + 1
        if self._unpenalised_steps >= min(_PATIENCE, self.settings.steps - self.settings.warm_start_steps):
            raise UsageError(
                f"{method.name} never uses NU. Add self.penalty(features, batch) to the loss in its step, or "
                "drop -nu from the name."
            )

    def _evaluate(self, since: float) -> Record:
        loss, penalty, count = self._losses.take_means()
        record = {"step": self.step, "loss": loss, "penalty": penalty}
        record["step_time"] = (time.monotonic() - since) / count
        record |= self.evaluator.validate(self.network, self.step)
        if not math.isfinite(record["validation_loss"] or 0):
            raise self._losses.diverged("validation loss is", self.step)
        return record

    def _sample(self) -> Tensor:
        rows = np.random.default_rng(0).permutation(union(self.splits.train))[:_SAMPLE]
        self.inputs.include(rows)
        return next(self.inputs.batches([rows]))

    def state_dict(self) -> dict[str, Any]:
        self._losses.read()
        if not all(parameter.isfinite().all() for parameter in self.method.parameters()):
            raise self._losses.diverged("weights are", self.step - 1)
        return {
            "step": self.step,
            "losses": self._losses.values,
            "method": self.method.state_dict(),
            "warm_start": self.warm_start.get_extra_state(),
            "outcomes": {kind: selector.state_dict() for kind, selector in self.selectors.items()},
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.step, self._losses.values = state["step"], state["losses"]
        self.method.load_state_dict(state["method"])
        self.warm_start.set_extra_state(state["warm_start"])
        for kind, selector in self.selectors.items():
            selector.load_state_dict(state["outcomes"][kind])
