"""Carry out one training, for one run folder or for several that share their updates."""

import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import torch

from nudg.base.device import choose_compute
from nudg.base.errors import RunError
from nudg.base.files import sole_writer
from nudg.base.progress import log
from nudg.data.catalog import Catalog
from nudg.data.splits import Splits
from nudg.training.assembly import Assembly, split_for
from nudg.training.checkpoint import Checkpoint
from nudg.training.collapse import collapse_warning
from nudg.training.documents import ResultDocument, read_checked
from nudg.training.examiner import Record
from nudg.training.exports import tensorboard
from nudg.training.finish import finish
from nudg.training.folder import claim, is_finished, reconcile, record_compute, write_metrics
from nudg.training.layout import MODEL, RESULT
from nudg.training.loop import Loop
from nudg.training.outcomes import BestCheckpoint, BestMovingAverage, Outcome, ValleyAverage
from nudg.training.plan import Plan


@dataclass(frozen=True)
class Result:
    """What a run measured. Accuracies are fractions.

    Attributes:
        target_accuracy: By held-out domain.
        stable_rank: Of the targets' features, or of the validation images' if there is no target.
        model: The folder to give to `nudg.load`.
        resumed_from_step: 0 if the run began afresh.
        details: The whole of the run's `result.json`.
    """

    method: str
    validation_accuracy: float
    target_accuracy: dict[str, float]
    stable_rank: float
    model: Path
    resumed_from_step: int
    details: dict[str, Any] = dataclasses.field(repr=False)

    shape: ClassVar[type[ResultDocument]] = ResultDocument

    @classmethod
    def read(cls, folder: Path, resumed_from_step: int | None = None) -> Self:
        stored = read_checked(folder / RESULT, cls.shape)
        headline = (
            stored[key] for key in ("method", "validation_accuracy", "target_accuracy", "stable_rank")
        )
        resumed = stored["steps_trained"] if resumed_from_step is None else resumed_from_step
        return cls(*headline, folder / MODEL, resumed, stored)  # type: ignore[call-arg]


def run_training(
    runs: Mapping[Path, Plan], catalog: Catalog, *, keep_model: bool = True, splits: Splits | None = None
) -> int | None:
    """Finish these runs, which may differ only in their averaging.

    Returns:
        The step that training resumed from, or None if every run was finished already.
    """
    with ExitStack() as locks:
        for folder in runs:
            locks.enter_context(sole_writer(folder))
        plans = {folder: reconcile(plan, catalog, folder) for folder, plan in runs.items()}
        pending = {folder: plan for folder, plan in plans.items() if not is_finished(folder)}
        resumed_from = None
        if pending:
            plan = next(iter(pending.values()))
            compute = choose_compute(plan.settings.device, plan.settings.precision)
            log.info("Running on %s.", compute)
            session = compute.session(deterministic=plan.settings.deterministic)
            with session, torch.enable_grad(), _explained_errors(plan):
                parts = Assembly(plan, catalog, splits or split_for(plan, catalog), compute)
                # An adapter gains little from threads. On one, its result is the same on any share of cores.
                with compute.session(threads=1 if plan.settings.tune == "adapter" else None):
                    resumed_from = _train(pending, parts, keep_model)
        for folder in runs:
            Checkpoint(folder).remove()
        return resumed_from


def _train(runs: Mapping[Path, Plan], parts: Assembly, keep_model: bool) -> int:
    outcomes = {plan.method.averaging: _outcome(plan.method.averaging, parts) for plan in runs.values()}
    # It lives with the run that is finished last, and so outlasts the need for it.
    home = list(runs)[-1]
    loop = Loop(parts, outcomes, Checkpoint(home))
    if loop.checkpoint.exists():
        state = loop.checkpoint.load()
        if outcomes.keys() <= state["outcomes"].keys():
            loop.restore(state)
            log.info("Resuming from step %d.", loop.step)
        else:  # A method has joined the comparison, and needs to watch from the start.
            loop.checkpoint.remove()
        del state
    resumed_from = loop.step

    with ExitStack() as stack:
        boards = [
            stack.enter_context(tensorboard(folder, loop.step))
            for folder in runs
            if parts.settings.tensorboard
        ]
        for folder, plan in runs.items():
            claim(plan, parts.catalog, folder)
            record_compute(folder, parts.compute)
        has_collapsed = False

        def on_evaluation(record: Record) -> None:
            nonlocal has_collapsed
            log.info("%s", _summary(record))
            for folder, plan in runs.items():
                write_metrics(folder, outcomes[plan.method.averaging].records)
            for board in boards:
                board(record)
            longest = max((outcome.records for outcome in outcomes.values()), key=len)
            if not has_collapsed and (
                warning := collapse_warning(longest, parts.examiner.chance, parts.settings)
            ):
                has_collapsed = True
                log.warning("%s", warning)

        def conclude() -> None:
            for folder, plan in runs.items():
                finish(plan, parts, outcomes[plan.method.averaging], folder, keep_model)

        loop.run(on_evaluation, conclude)
    return resumed_from


def _outcome(averaging: str, parts: Assembly) -> Outcome:
    if averaging == "swad":
        return ValleyAverage(parts.network, parts.settings, parts.training_inputs)
    kind = BestMovingAverage if averaging == "sma" else BestCheckpoint
    return kind(parts.network, parts.examiner, parts.settings)


def _summary(record: Record) -> str:
    return (
        f"step {record['step']}: loss {record['loss']:.4f}, penalty {record['penalty']:.4f}, "
        f"validation {record['validation_accuracy']:.1%}, feature norm {record['feature_norm']:.3g}, "
        f"stable rank {record['stable_rank']:.2f}"
    )


@contextmanager
def _explained_errors(plan: Plan) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if "does not have a deterministic implementation" in str(error):
            raise RunError(f"{str(error).partition(',')[0]}. Drop --set deterministic=true.") from error
        words = ("out of memory", "can't allocate memory")
        if not isinstance(error, MemoryError) and not any(word in str(error) for word in words):
            raise
        settings = plan.settings
        raise RunError(
            f"A batch of {len(plan.sources)} × {settings.batch_size} images of {settings.image_size} px "
            "does not fit in memory. Lower --batch-size, which counts the images of each domain, or "
            "--image-size."
        ) from error
