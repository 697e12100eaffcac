"""One training of a comparison, as a launcher hands it to another process."""

import logging
import traceback
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from nudg.base.errors import RunError, UsageError, first_line
from nudg.base.progress import announcing, silent
from nudg.data.catalog import Catalog
from nudg.data.loading import inspect_data
from nudg.data.spelling import some_of
from nudg.data.stored_listing import home_of_listing, stored_catalog
from nudg.planning.plan import Plan
from nudg.runs.file_names import DIVERGED, FAILURE
from nudg.runs.run_folder import is_finished
from nudg.training.losses import DivergedError
from nudg.training.run import run_training

# A worker does many jobs on the same data.
_catalogs: dict[str, Catalog] = {}


@dataclass(frozen=True)
class Job:
    """Runs that differ only in their averaging, by folder.

    Attributes:
        fingerprint: Of the data when the comparison began.
    """

    runs: dict[Path, Plan]
    keep_models: bool = False
    fingerprint: str = ""

    @property
    def plan(self) -> Plan:
        return next(iter(self.runs.values()))

    @property
    def is_finished(self) -> bool:
        return all(map(is_finished, self.runs))

    def __str__(self) -> str:
        plan, methods = self.plan, ", ".join(str(each.method) for each in self.runs.values())
        weight = f", nu {plan.settings.nu:g}" if "nu" in plan.given else ""
        draw = f", draw {plan.draw}" if plan.draw else ""
        where = f"on {plan.outline.name}" + (f" without {some_of(plan.targets, 2)}" if plan.targets else "")
        return f"{methods}{weight} {where}, trial {plan.trial}{draw}"

    def __call__(self) -> None:
        """A failure is written into the run folders, not raised, so that other jobs go on."""
        for folder in self.runs:
            (folder / FAILURE).unlink(missing_ok=True)
            (folder / DIVERGED).unlink(missing_ok=True)
        try:
            # Many jobs share one terminal, so each keeps its notes in a file.
            file = next(iter(self.runs)) / "log.txt"
            notes = logging.FileHandler(file, encoding="utf-8", errors="backslashreplace")
            with announcing(notes, silent, propagate=False):
                run_training(self.runs, self._catalog(), keep_model=self.keep_models)
        except (UsageError, RunError) as error:
            self.record_failure(str(error), has_diverged=isinstance(error, DivergedError))
        except Exception as error:
            self.record_failure(f"{type(error).__name__}: {first_line(error)}\n\n{traceback.format_exc()}")

    def record_failure(self, message: str, has_diverged: bool = False) -> None:
        for folder in self.runs:
            if not is_finished(folder):
                (folder / FAILURE).write_text(message + "\n", encoding="utf-8", errors="backslashreplace")
                if has_diverged:
                    (folder / DIVERGED).touch()

    @property
    def has_diverged(self) -> bool:
        return any((folder / DIVERGED).exists() for folder in self.runs)

    def failure(self) -> str | None:
        files = [folder / FAILURE for folder in self.runs if (folder / FAILURE).exists()]
        return files[0].read_text(encoding="utf-8").partition("\n")[0] if files else None

    def _catalog(self) -> Catalog:
        key = f"{self.plan.data} {self.fingerprint}"
        if key not in _catalogs:
            home = home_of_listing(next(iter(self.runs)), self.fingerprint)
            catalog = stored_catalog(self.plan.data, home) or inspect_data(self.plan.data)
            if catalog.fingerprint != self.fingerprint:
                raise RunError(
                    f"The data in {self.plan.data.location} has changed since the comparison began."
                )
            _catalogs.clear()
            _catalogs[key] = catalog
        return _catalogs[key]


def shared_trainings(
    runs: Mapping[Path, Plan], keep_models: bool = False, fingerprint: str = ""
) -> list[Job]:
    trainings: dict[str, dict[Path, Plan]] = defaultdict(dict)
    for folder, plan in runs.items():
        trainings[plan.training_key][folder] = plan
    return [Job(each, keep_models, fingerprint) for each in trainings.values()]
