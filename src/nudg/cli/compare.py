"""`nudg compare`."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from nudg.base.errors import RunError
from nudg.cli.console import say, say_json, say_table
from nudg.cli.options import DataFlags, TrainingFlags, Workers, call_arguments, pairs
from nudg.cli.report import SELECTION_HELP, Format, say_summary

if TYPE_CHECKING:
    from nudg.launch.jobs import Job


def compare(
    flags: TrainingFlags,
    data_flags: DataFlags,
    data: Annotated[list[str] | None, Argument(help="One data set or several.", show_default=False)] = None,
    methods: Annotated[
        str | None,
        Option(help="Joined by commas; erm,erm-nu,swad,swad-nu by default. The first is the baseline."),
    ] = None,
    trials: Annotated[int | None, Option(help="Repeats with other splits and seeds; 3 by default.")] = None,
    search: Annotated[
        int | None, Option(help="Draws of the settings for each method, the defaults first.")
    ] = None,
    selection: Annotated[str | None, Option(help=SELECTION_HELP)] = None,
    launcher: Annotated[str | None, Option(help="local (the default) or slurm.")] = None,
    workers: Workers = None,
    slurm: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUE", help="An sbatch option, such as gres=gpu:1. Repeatable."),
    ] = None,
    keep_models: Annotated[bool, Option("--keep-models", help="Save each run's model too.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the jobs, and write nothing.")] = False,
    kind: Format = "text",
) -> None:
    """Hold out each domain in turn, for several methods and trials, and say which differences are real."""
    from nudg.api.comparing import Request

    what = {"data": data or None, "methods": methods, "trials": trials, "search": search}
    where = {"launcher": launcher, "workers": workers, "slurm": pairs("--slurm", slurm) or None}
    arguments = call_arguments(
        flags, data_flags, **what, **where, selection=selection, keep_models=keep_models or None
    )
    request = Request(arguments.pop("config", None), arguments)
    if dry_run:
        _say_jobs(request.jobs())
        return
    comparison = request.run()
    say_summary(comparison._summary, comparison.report, kind, failed=comparison.failed)
    if comparison.failed:
        raise RunError(f"{len(comparison.failed)} of the jobs failed. Repeat the command to try them again.")


def _say_jobs(jobs: "list[Job]") -> None:
    from nudg.report.comparison.wording import value_text

    records = [
        {
            "dataset": job.plan.outline.name,
            "methods": [str(plan.method) for plan in job.runs.values()],
            "finished": job.is_finished,
            **{name: value for name, value in job.plan.identity.items() if name != "method"},
        }
        for job in jobs
    ]
    say_json({"jobs": records})

    def text(value: object) -> str:
        return ", ".join(value) if isinstance(value, list) else value_text(value)

    names = ["dataset", "methods", "targets", "protocol", "trial", "draw"]
    names += ["steps", "batch_size", "lr", "nu", "finished"]
    say_table(names, [[text(record[name]) for name in names] for record in records], text_columns=4)
    runs, left = sum(len(job.runs) for job in jobs), sum(not record["finished"] for record in records)
    say(f"\n{len(jobs):,} trainings give {runs:,} runs; {left:,} are still to do.")
