"""Carry out a fit in its folder: cross-validate over the sources, choose, then train the final model."""

import dataclasses
import json
import math
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from nudg.analysis.reading import FIT
from nudg.base.errors import UsageError
from nudg.base.files import read_document, require_unused, sole_writer, write_document
from nudg.base.progress import log
from nudg.data.spelling import some_of
from nudg.data.stored_listing import store_listing
from nudg.launch.launcher import Launcher
from nudg.launch.local import WorkerPool
from nudg.runs import run_folder
from nudg.runs.documents import FitDocument
from nudg.studies.fit.costs import Costs
from nudg.studies.fit.cross_validation import cross_validate
from nudg.studies.fit.fold_runs import FoldRuns
from nudg.studies.fit.folds import Folds
from nudg.studies.fit.schedule import DEFAULT_MINUTES, Schedule, Scheduler
from nudg.training.run import run_training

FOLDS = "rehearsals"


class Fitting:
    """One fit. Each fold of its cross-validation holds out some of the final model's sources.

    Args:
        weights: The user's NU weights, if any.
        minutes: The user's time limit, if any.
        began: When the command did, by `time.monotonic`.
    """

    def __init__(self, folds: Folds, weights: Sequence[str], minutes: float | None, began: float) -> None:
        self._folds, self._catalog = folds, folds.catalog
        self._weights, self._minutes, self._began = [str(weight) for weight in weights], minutes, began

    def run(self, out: Path, launcher: Launcher) -> int | None:
        """`out` ends as an ordinary run folder. Returns as `run_training` does."""
        self._folds.default.split(self._catalog)
        if not (out / FOLDS).is_dir():
            with sole_writer(out):
                require_unused(out)
        with sole_writer(out / FOLDS):
            schedule = self._claim(out, launcher)
            store_listing(out, self._folds.default.data, self._catalog)
            with closing(WorkerPool()) as pool:
                deadline = self._began + 60 * (schedule.time_limit or math.inf)
                fold_runs = FoldRuns(
                    self._folds, out.absolute() / FOLDS, dataclasses.replace(launcher, pool=pool), deadline
                )
                recipe, findings = cross_validate(self._folds, schedule, fold_runs)
            final = dataclasses.replace(self._folds.plan(recipe), findings=findings)
            run_folder.claim(final, self._catalog, out)
            log.info("Training the final model on %s, in %s.", some_of(final.sources, 8), out)
            return run_training({out: final}, self._catalog, callback=launcher.callback)

    def _claim(self, out: Path, launcher: Launcher) -> Schedule:
        """Refuse another fit's folder. This fit's own gives back the defaults and schedule it began with."""
        file, default = out / FOLDS / FIT, self._folds.default
        minutes = DEFAULT_MINUTES if self._minutes is None else self._minutes
        about = {"settings": default.identity, "given": sorted(default.given), "weights": self._weights}
        request = about | {"data": run_folder.describe_data(default, self._catalog), "time_limit": minutes}
        has_progress = file.exists() and any(map(run_folder.has_progress, [out, *file.parent.iterdir()]))
        if not has_progress:
            # One that was stopped in its pass over the images has no run yet, and still keeps its schedule.
            with suppress(UsageError):
                stored = read_document(file, FitDocument) if file.exists() else {}
                if all(stored.get(key) == value for key, value in json.loads(json.dumps(request)).items()):
                    return Schedule.read(stored)
            scheduler = Scheduler(self._folds, self._weights, Costs(self._folds, launcher))
            schedule = scheduler.within(minutes, self._began)
            write_document(file, request | dataclasses.asdict(schedule))
            return schedule
        stored = read_document(file, FitDocument)
        inherited = run_folder.stored_defaults(out, stored, default)
        run_folder.refuse_other_data(out, stored["data"], self._catalog)
        if [*map(float, stored["weights"])] != [*map(float, self._weights)]:
            before, now = (",".join(each) or "left to fit" for each in (stored["weights"], self._weights))
            raise UsageError(
                f"{out} holds other settings: nu was {before}, and is now {now}. Choose another --out."
            )
        if self._minutes is not None and stored["time_limit"] != minutes:
            raise UsageError(
                f"{out} holds a fit that was planned for --time-limit {stored['time_limit']:g}. Choose "
                "another --out; the features that it computed are used again."
            )
        given = {**self._folds.given, **{name: value for name, value in inherited.items() if name != "nu"}}
        self._folds = dataclasses.replace(self._folds, given=given)
        return Schedule.read(stored)
