"""A comparison as one HTML file that needs nothing else."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from nudg.report import plots
from nudg.report.canvas import COLOURS, data_address, styled
from nudg.report.html import write_html
from nudg.report.results import board_tables, describe_setting, left_out_table, overall_table
from nudg.report.tables import Table
from nudg.studies.selection import RULES
from nudg.studies.summary import Board, Row, Summary

_PLOTTED_BOARDS, _PLOTTED_TARGETS, _MATRIX_CLASSES, _LISTED_RUNS = 8, 12, 12, 200
_SHOWN_SETTINGS = (
    "protocol",
    "steps",
    "eval_every",
    "batch_size",
    "lr",
    "weight_decay",
    "dropout",
    "nu",
    "select_by",
)


@dataclass(frozen=True)
class Gallery:
    title: str
    caption: str
    pictures: list[tuple[str, str]]


def write_page(summary: Summary, path: Path) -> Path:
    with styled():
        boards = [
            {
                "name": board.dataset,
                "setting": describe_setting(board),
                "tables": list(board_tables(board, summary.selection).values()),
                "galleries": [gallery for gallery in _galleries(board) if gallery.pictures]
                if index < _PLOTTED_BOARDS
                else [],
                "confusions": [found for row in board.rows if (found := _confusions(row))],
                "protocol": _protocol(board, summary.selection),
            }
            for index, board in enumerate(summary.boards)
        ]
    write_html(
        path,
        "comparison.html",
        boards=boards,
        rule=RULES[summary.selection],
        is_oracle=summary.selection == "oracle",
        overall=overall_table(summary),
        left_out=left_out_table(summary, _LISTED_RUNS),
        torn_lines=summary.torn_lines,
    )
    return path


def _galleries(board: Board) -> Iterator[Gallery]:
    targets, rows = board.targets[:_PLOTTED_TARGETS], board.rows[: len(COLOURS)]
    which = f"The first trial{f' of the first {len(rows)} methods' if len(rows) < len(board.rows) else ''}."

    def gallery(title: str, caption: str, figures: Iterable[tuple[str, Figure | None]]) -> Gallery:
        return Gallery(
            title, caption, [(f"{title}: {name}", data_address(figure)) for name, figure in figures if figure]
        )

    yield gallery(
        "Paired differences",
        "An interval that crosses zero settles nothing.",
        [("all", plots.differences(board))],
    )
    yield gallery(
        "Accuracy by domain",
        "A dot is a trial, and the bar their mean.",
        ((name, plots.accuracies(board, name)) for name in targets),
    )
    if board.sweeps:
        caption = "Means over the targets, with their standard errors."
        yield gallery(
            "NU weight",
            caption,
            ((metric, plots.sweep(board, metric)) for metric in ("accuracy", "stable_rank")),
        )
    yield gallery(
        "Training curves",
        f"{which} Curves are of the live model on the source domains, so a method and its "
        "SWAD form can coincide. A bar is SWAD's window: the steps that it averaged.",
        ((name, plots.curves(rows, name)) for name in targets),
    )
    yield gallery(
        "Singular-value spectra",
        f"{which} Of the held-out features, uncentred. The legend gives the stable rank.",
        ((name, plots.spectra(rows, name)) for name in targets),
    )


def _confusions(row: Row) -> dict[str, Any] | None:
    """Over all targets and trials: a matrix if it is small enough to read, and otherwise the top mistakes."""
    counts: Counter[tuple[str, str]] = Counter()
    for pick in (pick for by_trial in row.picks.values() for pick in by_trial.values()):
        for label, predicted, count in pick.details.get("confusions", ()):
            counts[label, predicted] += count
    if not counts:
        return None
    classes = sorted({name for pair in counts for name in pair})
    if len(classes) > _MATRIX_CLASSES:
        mistakes = [[*pair, str(count)] for pair, count in counts.most_common() if pair[0] != pair[1]]
        return {
            "label": row.label,
            "table": Table("", ["Class", "Mistaken for", "Images"], mistakes[:15], text_columns=2),
        }
    totals = {label: sum(counts[label, other] for other in classes) for label in classes}
    shares = {
        label: [counts[label, other] / totals[label] for other in classes]
        for label in classes
        if totals[label]
    }
    return {"label": row.label, "table": None, "classes": classes, "shares": shares}


def _protocol(board: Board, selection: str) -> Table:
    """The settings of the selected runs. Where a search chose differently for each, their range."""

    def values(row: Row, name: str) -> str:
        found = sorted({run.settings[name] for run in row.runs if run.settings.get(name) is not None})
        ends = dict.fromkeys(
            f"{value:.3g}" if isinstance(value, float) else str(value) for value in found[:1] + found[-1:]
        )
        return " to ".join(ends)

    names = [name for name in _SHOWN_SETTINGS if any(values(row, name) for row in board.rows)]
    rows = [[row.label, *(values(row, name) for name in names), str(row.draws)] for row in board.rows]
    scored = (
        "the whole of each target"
        if board.example.settings["protocol"] == "nudg"
        else "each target's in split"
    )
    notes = [
        f"{describe_setting(board)}. Selected by {RULES[selection]}, and scored on {scored}. Data: "
        f"{board.example.fingerprint}.",
        "The standard error is DomainBed's: the population deviation of the trials, over the "
        "root of their number.",
    ]
    return Table("", ["Method", *names, "draws"], rows, notes)
