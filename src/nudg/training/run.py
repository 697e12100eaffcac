"""Carry out one training in its run folder, or in several whose runs share their updates."""

import textwrap
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch

from nudg.base.device import choose_compute
from nudg.base.errors import Interrupted, RunError, UsageError
from nudg.base.files import sole_writer
from nudg.base.progress import log
from nudg.base.signals import deferred_stops
from nudg.data.catalog import Catalog
from nudg.data.splits import Splits
from nudg.evaluation.collapse import collapse_warning
from nudg.planning.plan import Plan
from nudg.runs.callback import Callback, tell
from nudg.runs.checkpoint import Checkpoint
from nudg.runs.documents import Record
from nudg.runs.file_names import METRICS, MODEL, SEEN
from nudg.runs.run_folder import claim, is_finished, reconcile, write_lines
from nudg.runs.seen import write_seen
from nudg.runs.tensorboard_log import tensorboard_log
from nudg.training.finish import finish
from nudg.training.losses import DivergedError
from nudg.training.referencing import add_missing_reference
from nudg.training.setup import Setup
from nudg.training.trainer import Trainer


def run_training(
    runs: Mapping[Path, Plan],
    catalog: Catalog,
    *,
    keep_model: bool = True,
    splits: Splits | None = None,
    callback: Callback | None = None,
) -> int | None:
    """Finish these runs, which may differ only in their averaging.

    Returns:
        The step that training resumed from, or None if every run was finished already.
    """
    with ExitStack() as stack:
        for folder in runs:
            stack.enter_context(sole_writer(folder))
        plans = {folder: reconcile(plan, catalog, folder) for folder, plan in runs.items()}
        pending = {folder: plan for folder, plan in plans.items() if not is_finished(folder)}
        for folder in runs.keys() - pending.keys():
            Checkpoint(folder).remove()
            add_missing_reference(plans[folder], catalog, folder / MODEL)
            if (folder / MODEL).is_dir() and not (folder / SEEN).exists():
                write_seen(folder / MODEL, catalog, splits or plans[folder].split(catalog), plans[folder])
        if not pending:
            return None

        # The checkpoint lives with the run that is finished last, and so outlasts the need for it.
        plan, checkpoint = next(iter(pending.values())), Checkpoint([*pending][-1])
        compute = choose_compute(plan.settings.device, plan.settings.precision)
        log.info("Running on %s.", compute)
        stack.enter_context(compute.session(deterministic=plan.settings.deterministic))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(_explained_errors(plan, checkpoint))
        averagings = [each.averaging for each in pending.values()]
        setup = Setup(plan, catalog, splits or plan.split(catalog), compute)
        stack.callback(setup.inputs.close)
        trainer = setup.trainer(setup.new_network(), averagings)
        if plan.tuning.is_light:  # On one thread, its result is the same on any share of the cores.
            stack.enter_context(compute.session(threads=1))
        resumed_from = resume(trainer, checkpoint)
        for folder, each in pending.items():
            claim(each, catalog, folder, compute)

        logged = list(pending) if plan.settings.tensorboard else []
        listeners = [stack.enter_context(tensorboard_log(folder, resumed_from)) for folder in logged]
        warnings: list[str] = []

        def on_evaluation(record: Record) -> None:
            log.info("%s", _progress(record))
            histories = [trainer.selectors[kind].records for kind in averagings]
            for folder, records in zip(pending, histories, strict=True):
                write_lines(folder / METRICS, records)
                if callback and records[-1]["step"] == record["step"]:
                    tell(callback, records[-1], pending[folder], folder)
            for listener in listeners:
                listener(record)
            longest, chance = max(histories, key=len), setup.evaluator.chance
            if not warnings and (warning := collapse_warning(longest, chance, plan.settings)):
                warnings.append(warning)
                log.warning("%s", warning)

        with deferred_stops() as stops:
            trainer.train(checkpoint, stops, on_evaluation)
            for folder, each in pending.items():
                finish(each, setup, trainer, folder, keep_model, runs[folder].settings.precision)
        for folder in pending:
            Checkpoint(folder).remove()
        if stops:  # It came too late for this run, but whatever would follow must not start.
            raise Interrupted(
                stops[0], "Stopped just as the run finished. Repeat the command to see its result."
            )
        return resumed_from


def _progress(record: Record) -> str:
    validation = "" if record["validation_accuracy"] is None else "validation {validation_accuracy:.1%}, "
    line = "step {step}: loss {loss:.4f}, penalty {penalty:.4f}, " + validation
    return (line + "feature norm {feature_norm:.3g}, stable rank {stable_rank:.2f}").format_map(record)


def resume(trainer: Trainer, checkpoint: Checkpoint) -> int:
    if not checkpoint.exists():
        return 0
    state = checkpoint.load()
    if not trainer.selectors.keys() <= state["selectors"].keys():
        checkpoint.remove()  # A method has joined the comparison, and needs to watch from the start.
        return 0
    try:
        trainer.load_state_dict(state)
    except (KeyError, TypeError, ValueError) as error:
        raise error if isinstance(error, UsageError) else checkpoint.damaged() from None
    log.info("Resuming from step %d.", trainer.step)
    return trainer.step


@contextmanager
def _explained_errors(plan: Plan, checkpoint: Checkpoint) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        message, settings = str(error), plan.settings
        if isinstance(error, DivergedError) and checkpoint.exists():
            raise DivergedError(f"{error} Its last good checkpoint is kept in {checkpoint.folder}.") from None
        if "does not have a deterministic implementation" in message:
            raise RunError(f"{message.partition(',')[0]}. Drop --set deterministic=true.") from error
        if isinstance(error, MemoryError) or "out of memory" in message or "can't allocate memory" in message:
            form = plan.outline.form
            what = f"images of {settings.image_size} px" if form.is_images else str(form)
            also = ", or --image-size" if form.is_images else ""
            raise RunError(
                f"A batch of {plan.facts.domains} × {settings.batch_size} {what} does not fit in memory. "
                f"Lower --batch-size, which counts the {form.noun}s of each domain{also}."
            ) from error
        if settings.compile == "on" and not isinstance(error, RunError):
            reason = textwrap.shorten(message.strip().partition("\n\n")[0], 200)
            raise UsageError(f"The compiled run failed ({reason}). Drop --set compile=on.") from error
        raise
