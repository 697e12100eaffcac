"""The one trainer. It never asks which method it runs, nor where its network and inputs came from."""

import dataclasses
import itertools
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

import torch
from numpy.typing import NDArray

from nudg.base.device import Compute
from nudg.base.errors import Interrupted, UsageError
from nudg.base.progress import task
from nudg.base.seeds import seed_hash, stream
from nudg.inputs.inputs import Inputs
from nudg.inputs.sampling import Sampler
from nudg.methods.method import Batch, Method
from nudg.methods.warm_start import WarmStart
from nudg.models.backbones.backbone import placed
from nudg.models.networks import Network
from nudg.runs.checkpoint import Checkpoint
from nudg.runs.documents import Record
from nudg.settings import RunSettings
from nudg.training.losses import LossLog
from nudg.training.model_selection import Selector

# A method may spend some steps in a row on a helper network alone.
_PATIENCE = 20


class Scorer(Protocol):
    """
    Attributes:
        labels: For each row, its class, or the probability of every class.
    """

    labels: NDArray[Any]
    groups: NDArray[Any]

    def validate(self, network: Network, step: int) -> Record:
        """It holds `validation_loss`, which may be None."""


class Trainer:
    """Trains a method's network.

    Attributes:
        selectors: Each watches the training, and gives one model of it. Add them before it begins.
        step: The next step, which is also the number of updates made.
    """

    def __init__(
        self,
        method: Method,
        inputs: Inputs,
        sampler: Sampler,
        scorer: Scorer,
        settings: RunSettings,
        compute: Compute,
    ) -> None:
        self.method, self.network = placed(method, compute.device).train(), method.network
        self.inputs, self._sampler, self._scorer = inputs, sampler, scorer
        self.settings, self.compute = settings, compute
        optimizer = partial(method.context.make_optimizer, lr=settings.warm_start_lr)
        probing = dataclasses.replace(method.context, make_optimizer=optimizer)
        self.warm_start = WarmStart(self.network, None, probing)
        self.selectors: dict[str, Selector] = {}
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
        seed, send, domains = self.settings.seed, self.compute.send, len(self._sampler.domains)
        drawn, ahead = itertools.tee(map(self._sampler, steps))
        fed = self.inputs.batches(ahead, (stream(seed, step, "augmentation") for step in steps))
        for step, rows, inputs in zip(steps, drawn, fed, strict=True):
            labels, groups = send(self._scorer.labels[rows]), send(self._scorer.groups[rows])
            yield Batch(inputs, labels, groups, domains, step, stream(seed, step, "method"))

    def _update(self, batch: Batch) -> None:
        method = self.warm_start if self.step < self.settings.warm_start_steps else self.method
        self.compute.seed(seed_hash(self.settings.seed, self.step, "dropout"))
        if not self.network.training:  # Evaluation leaves it so.
            self.method.train()
        method.lr_factor = self.settings.lr_factor(self.step)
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
        record |= self._scorer.validate(self.network, self.step)
        if not math.isfinite(record["validation_loss"] or 0):
            raise self._losses.diverged("validation loss is", self.step)
        return record

    def state_dict(self) -> dict[str, Any]:
        self._losses.read()
        if not all(parameter.isfinite().all() for parameter in self.method.parameters()):
            raise self._losses.diverged("weights are", self.step - 1)
        return {
            "step": self.step,
            "losses": self._losses.values,
            "method": self.method.state_dict(),
            "warm_start": self.warm_start.get_extra_state(),
            "selectors": {kind: selector.state_dict() for kind, selector in self.selectors.items()},
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.step, self._losses.values = state["step"], state["losses"]
        self.method.load_state_dict(state["method"])
        self.warm_start.set_extra_state(state["warm_start"])
        for kind, selector in self.selectors.items():
            selector.load_state_dict(state["selectors"][kind])
