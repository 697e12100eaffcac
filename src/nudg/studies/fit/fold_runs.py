"""The runs of a fit that hold out some of its sources."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nudg.base.deadline import OutOfTime, until
from nudg.base.errors import RunError
from nudg.base.files import read_document
from nudg.base.seeds import seed_hash
from nudg.launch.jobs import Job
from nudg.launch.launcher import Launcher, finish_jobs, prepare
from nudg.runs import run_folder
from nudg.runs.documents import ResultDocument
from nudg.runs.file_names import RESULT
from nudg.studies.fit.choice import Fold
from nudg.studies.fit.folds import Folds
from nudg.studies.fit.recipes import Recipe

# The result of a recipe's run, by what that held out.
Results = dict[Fold, dict[str, Any]]
# Marks a fit that ran out of time, so that repeating it chooses among the same recipes.
_OUT_OF_TIME = "out-of-time"


@dataclass
class FoldRuns:
    """
    Attributes:
        deadline: By `time.monotonic`. No run goes on past it, unless it is essential.
        divergence: What the last run to diverge said.
        late: The recipes that the deadline cut short.
    """

    folds: Folds
    home: Path
    launcher: Launcher
    deadline: float = math.inf
    divergence: str = ""
    late: list[Recipe] = field(default_factory=list)

    def results(
        self, runs: Sequence[tuple[Recipe, Sequence[Fold]]], *, are_essential: bool = False
    ) -> list[Results | None]:
        """None for a recipe that diverged or is `late`. Any other failure may pass, so it is raised."""
        jobs = [{held: self._job(recipe, held) for held in held_out} for recipe, held_out in runs]
        pending = [job for own in jobs for job in own.values() if not job.is_finished]
        if are_essential:
            self._finish(pending)
        elif pending and not self._finish_in_time(pending):
            self.late += [
                recipe
                for (recipe, _), own in zip(runs, jobs, strict=True)
                if recipe not in self.late and not all(job.is_finished for job in own.values())
            ]
        return [
            {held: read_document(next(iter(job.runs)) / RESULT, ResultDocument) for held, job in own.items()}
            if all(job.is_finished for job in own.values())
            else None
            for own in jobs
        ]

    def notes_on(self, tried: Sequence[tuple[Recipe, Results | None]]) -> list[str]:
        """Why some of these recipes have no results."""
        diverged = [recipe for recipe, own in tried if not own and recipe not in self.late]
        notes = [f"A recipe diverged, and was left out: {recipe}." for recipe in diverged]
        if self.late:
            notes.append(f"--time-limit ran out before: {'; '.join(map(str, self.late))}.")
        return notes

    def _job(self, recipe: Recipe, held_out: Fold) -> Job:
        folder, catalog = self.home / _folder_name(recipe, held_out), self.folds.catalog
        plan = run_folder.reconcile(self.folds.plan(recipe, held_out), catalog, folder)
        run_folder.set_aside_damaged_result(folder)
        return Job({folder: plan}, fingerprint=catalog.fingerprint)

    def _finish_in_time(self, jobs: Sequence[Job]) -> bool:
        if (mark := self.home / _OUT_OF_TIME).exists():
            return False
        try:
            with until(self.deadline):
                self._finish(jobs)
        except OutOfTime:
            mark.touch()
            return False
        return True

    def _finish(self, jobs: Sequence[Job]) -> None:
        """In order, so that a deadline leaves whole recipes."""
        catalog = self.folds.catalog
        prepare(catalog, [job.plan for job in jobs], self.launcher)
        for job in jobs:
            run_folder.claim(job.plan, catalog, next(iter(job.runs)))
        failures = finish_jobs(jobs, self.home, self.launcher) if jobs else []
        if others := [f"{job}: {job.failure()}" for job in jobs if not (job.is_finished or job.has_diverged)]:
            raise RunError(f"{len(failures)} of the runs on held-out sources failed. One was {others[0]}")
        self.divergence = failures[-1] if failures else self.divergence


def _folder_name(recipe: Recipe, held_out: Fold) -> str:
    names = sorted(held_out)
    # The hash keeps "a+b" and "c" apart from "a" and "b+c".
    style = recipe.style.replace(" ", "-")
    return f"{style}.nu{recipe.nu!r}.{run_folder.slug('+'.join(names))}.{seed_hash(*names) % 16**4:04x}"
