"""The runs of a fit that hold out some of its sources."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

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
from nudg.training.losses import DIVERGED

# The result of a recipe's run, by what that held out.
Results = dict[Fold, dict[str, Any]]


@dataclass
class Rehearsals:
    """
    Attributes:
        divergence: What the last run to diverge said.
    """

    folds: Folds
    home: Path
    launcher: Launcher
    divergence: str = ""

    def results(self, runs: Sequence[tuple[Recipe, Sequence[Fold]]]) -> list[Results | None]:
        """None for a recipe that diverged. Any other failure may pass, so it is raised."""
        catalog, jobs = self.folds.catalog, {}
        for index, (recipe, held_out) in enumerate(runs):
            for held in held_out:
                folder = self.home / _folder_name(recipe, held)
                plan = run_folder.reconcile(self.folds.plan(recipe, held), catalog, folder)
                run_folder.set_aside_damaged_result(folder)
                jobs[index, held] = folder, Job({folder: plan}, fingerprint=catalog.fingerprint)
        pending = [job for _, job in jobs.values() if not job.is_finished]
        pending.sort(key=lambda job: -job.plan.settings.steps)  # So that no long one is left to run alone.
        prepare(catalog, [job.plan for job in pending], is_local=True)
        for folder, job in jobs.values():
            run_folder.claim(job.plan, catalog, folder)

        failures = finish_jobs(pending, self.home, self.launcher) if pending else []
        if others := [failure for failure in failures if DIVERGED not in failure]:
            raise RunError(f"{len(failures)} of the runs on held-out sources failed. One was {others[0]}")
        self.divergence = failures[-1] if failures else self.divergence
        failed = {index for (index, _), (_, job) in jobs.items() if not job.is_finished}
        return [
            None
            if index in failed
            else {held: read_document(jobs[index, held][0] / RESULT, ResultDocument) for held in held_out}
            for index, (_, held_out) in enumerate(runs)
        ]


def _folder_name(recipe: Recipe, held_out: Fold) -> str:
    names = sorted(held_out)
    # The hash keeps "a+b" and "c" apart from "a" and "b+c".
    style = recipe.style.replace(" ", "-")
    return f"{style}.nu{recipe.nu!r}.{run_folder.slug('+'.join(names))}.{seed_hash(*names) % 16**4:04x}"
