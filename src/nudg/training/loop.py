"""The one training loop. It never asks which method it is running."""

import math
import time
from collections.abc import Callable, Mapping
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from nudg.base.errors import Interrupted, RunError, UsageError
from nudg.base.progress import task
from nudg.base.seeds import seed_hash
from nudg.training.assembly import Assembly
from nudg.training.checkpoint import Checkpoint
from nudg.training.examiner import Record
from nudg.training.outcomes import Outcome
from nudg.training.signals import deferred_stops

DIVERGED = "not finite at step"
# A method may spend some steps in a row on a helper network alone.
_PATIENCE = 20


class Loop:
    """Trains one assembly for the outcomes that watch it, by the kind of their averaging.

    Attributes:
        step: The next step, which is also the number of updates made.
    """

    def __init__(self, parts: Assembly, outcomes: Mapping[str, Outcome], checkpoint: Checkpoint) -> None:
        self.parts, self.outcomes, self.checkpoint = parts, outcomes, checkpoint
        self.step = 0
        self._unpenalised_steps = 0
        self._is_mostly_penalty = False
        # Each step's loss and penalty since the last evaluation. Reading one waits for the device, so
        # they stay there as tensors until something has to wait anyway.
        self._unread: list[Tensor] = []
        self._read: list[list[float]] = []

    def run(self, on_evaluation: Callable[[Record], None], conclude: Callable[[], None]) -> None:
        """Train to the end, then call `conclude`. A stop signal at any point saves first."""
        settings = self.parts.settings
        saved_at = evaluated_at = time.monotonic()
        with deferred_stops() as stops, task("Training", settings.steps, self.step) as advance:
            while self.step < settings.steps and not all(
                outcome.finished for outcome in self.outcomes.values()
            ):
                self._update()
                if self.step % settings.eval_every == 0 or self.step == settings.steps - 1:
                    on_evaluation(self._evaluate(evaluated_at))
                    evaluated_at = time.monotonic()
                self.step += 1
                advance(1)
                if stops or time.monotonic() - saved_at >= settings.checkpoint_every:
                    self.save()
                    saved_at = time.monotonic()
                if stops:
                    raise Interrupted(
                        stops[0], f"Stopped and saved at step {self.step}. Repeat the command to resume."
                    )
            conclude()
            if stops:  # It came too late for this run, but whatever would follow must not start.
                raise Interrupted(
                    stops[0], "Stopped just as the run finished. Repeat the command to see its result."
                )

    def save(self) -> None:
        self._read_losses(self.step - 1)
        if not all(parameter.isfinite().all() for parameter in self.parts.method.parameters()):
            raise self._diverged("weights are", self.step - 1)
        self.checkpoint.save(
            {
                "step": self.step,
                "losses": self._read,
                "method": self.parts.method.state_dict(),
                "warm_start": self.parts.warm_start.get_extra_state(),
                "outcomes": {kind: outcome.state_dict() for kind, outcome in self.outcomes.items()},
            }
        )

    def restore(self, state: Mapping[str, Any]) -> None:
        try:
            self.step, self._read = state["step"], state["losses"]
            self.parts.method.load_state_dict(state["method"])
            self.parts.warm_start.set_extra_state(state["warm_start"])
            for kind, outcome in self.outcomes.items():
                outcome.load_state_dict(state["outcomes"][kind])
        except (KeyError, TypeError, ValueError) as error:
            raise self.checkpoint.damaged() from error

    def _update(self) -> None:
        parts, settings = self.parts, self.parts.settings
        method = parts.warm_start if self.step < settings.warm_start_steps else parts.method
        batch = parts.batch(self.step)
        parts.compute.seed(seed_hash(settings.seed, self.step, "dropout"))
        if not parts.network.training:  # Evaluation leaves it so.
            parts.method.train()
        loss = method.step(batch).detach()
        penalty = torch.stack(method.penalties).mean() if method.penalties else torch.zeros_like(loss)
        if method.plugin_code and settings.nu:
            self._require_penalty(has_acted=bool(method.penalties))
        method.penalties.clear()
        self._unread.append(torch.stack([loss, penalty]))
        if loss.device.type == "cpu":
            self._read_losses(self.step)
        for outcome in self.outcomes.values():
            outcome.update(self.step)

    def _require_penalty(self, has_acted: bool) -> None:
        """A plugin that steps in its own way can forget NU, and `-nu` would then mean nothing."""
        self._unpenalised_steps = 0 if has_acted else self._unpenalised_steps + 1
        settings = self.parts.settings
        if self._unpenalised_steps >= min(_PATIENCE, settings.steps - settings.warm_start_steps):
            raise UsageError(
                f"{self.parts.method.name} never uses NU. Add self.penalty(features, batch) to the loss in "
                "its step, or drop -nu from the name."
            )

    def _evaluate(self, since: float) -> Record:
        self._read_losses(self.step)
        losses, penalties = zip(*self._read, strict=True)
        self._read = []
        record = {"step": self.step, "loss": fmean(losses), "penalty": fmean(penalties)}
        record["step_time"] = (time.monotonic() - since) / len(losses)
        record |= self.parts.examiner.validate(self.parts.network, self.step)
        if not math.isfinite(record["validation_loss"]):
            raise self._diverged("validation loss is", self.step)
        for outcome in self.outcomes.values():
            outcome.observe(record)
        return record

    def _read_losses(self, latest_step: int) -> None:
        values = torch.stack(self._unread).tolist() if self._unread else []
        for step, (loss, penalty) in enumerate(values, start=latest_step - len(values) + 1):
            if not math.isnan(penalty):
                self._is_mostly_penalty = penalty > 0 and (math.isinf(penalty) or penalty > loss / 2)
            if not math.isfinite(loss):
                raise self._diverged("loss is", step)
        self._read += values
        self._unread = []

    def _diverged(self, subject: str, step: int) -> RunError:
        kept = (
            f" Its last good checkpoint is kept in {self.checkpoint.folder}."
            if self.checkpoint.exists()
            else ""
        )
        advice = (
            "NU's penalty was most of the loss: lower --nu" if self._is_mostly_penalty else "Try a lower --lr"
        )
        return RunError(f"The {subject} {DIVERGED} {step}, so the run stopped.{kept} {advice}.")
