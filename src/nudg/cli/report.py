"""`nudg report`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from nudg.base.ownership import require_replaceable
from nudg.base.progress import log
from nudg.cli.console import say, say_json
from nudg.cli.options import PAGE_SUFFIXES

if TYPE_CHECKING:
    from nudg.analysis.summary import Summary

Format = Annotated[Literal["text", "markdown", "latex", "csv"], Option("--format", help="Of the tables.")]
SELECTION_HELP = "source (the default), leave-one-out, or oracle, which looks at the target."


def report(
    folder: Annotated[Path, Argument(help="A folder of runs: nudg's, or a DomainBed sweep.")],
    selection: Annotated[str, Option(help=SELECTION_HELP, show_default=False)] = "source",
    baseline: Annotated[str | None, Option(help="The method that the others are set against.")] = None,
    out: Annotated[Path | None, Option(help="An HTML file or a folder for the page.")] = None,
    kind: Format = "text",
) -> None:
    """Make the tables and the HTML page from finished runs, and list the others."""
    from nudg.analysis.reading import COMPARISON
    from nudg.analysis.summary import summarise
    from nudg.report.comparison.page import write_page

    name = "report.html" if selection == "source" else f"report-{selection}.html"
    if out is None:  # Another tool's folder is not ours to write in.
        out = folder if (folder / COMPARISON).exists() else Path("runs", f"{folder.resolve().name}-report")
    page = require_replaceable(out if out.suffix.lower() in PAGE_SUFFIXES else out / name)
    summary = summarise(folder, selection, baseline)
    say_summary(summary, write_page(summary, page), kind)


def say_summary(summary: "Summary", page: Path, kind: str, **more: Any) -> None:
    from nudg.report.comparison.records import as_json
    from nudg.report.comparison.tables import formatted

    say_json({**as_json(summary), "report": page, **more})
    say(formatted(summary, kind))
    if kind == "text":
        say(f"\nReport: {page}")
        return
    for path, reason in summary.left_out.items():
        log.warning("%s is in no table: %s", path, reason)
    log.info("Report: %s", page)
