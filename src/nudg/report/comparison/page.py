"""A comparison as one HTML file that needs nothing else."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from nudg.analysis.rules import RULES
from nudg.analysis.summary import DatasetResults, Row, Summary
from nudg.base.tables import Table
from nudg.planning.protocols.protocol import find_protocol
from nudg.report.canvas import COLOURS, data_address, styled
from nudg.report.comparison import plots
from nudg.report.comparison.answer import answer, dataset_answer
from nudg.report.comparison.search import draws_table
from nudg.report.comparison.tables import dataset_tables, left_out_table, overall_table
from nudg.report.comparison.wording import describe_setting, value_range
from nudg.report.html import write_html
from nudg.settings import RunSettings

_PLOTTED_DATASETS, _PLOTTED_TARGETS, _MATRIX_CLASSES, _LISTED_RUNS = 8, 12, 12, 200
_SHOWN_SETTINGS = "protocol steps eval_every batch_size lr weight_decay dropout nu select_by"


@dataclass(frozen=True)
class Gallery:
    title: str
    caption: str
    pictures: list[tuple[str, str]]


def write_page(summary: Summary, path: Path) -> Path:
    with styled():
        datasets = [
            {
                "name": dataset.name,
                "answer": dataset_answer(dataset, summary.selection),
                "tables": list(dataset_tables(dataset, summary.selection).values()),
                "draws": [(row.label, draws_table(dataset, row)) for row in dataset.rows if row.is_searched],
                "galleries": [gallery for gallery in _galleries(dataset) if gallery.pictures]
                if index < _PLOTTED_DATASETS
                else [],
                "confusions": [found for row in dataset.rows if (found := _confusions(row))],
                "protocol": _protocol(dataset, summary.selection),
            }
            for index, dataset in enumerate(summary.datasets)
        ]
    write_html(
        path,
        "comparison.html",
        answer=answer(summary),
        datasets=datasets,
        rule=RULES[summary.selection],
        is_oracle=summary.selection == "oracle",
        overall=overall_table(summary),
        left_out=left_out_table(summary, _LISTED_RUNS),
        torn_lines=summary.torn_lines,
    )
    return path


def _galleries(dataset: DatasetResults) -> Iterator[Gallery]:
    targets, rows = dataset.targets[:_PLOTTED_TARGETS], dataset.rows[: len(COLOURS)]
    which = f"The first trial{f' of the first {len(rows)} methods' if len(rows) < len(dataset.rows) else ''}."

    def gallery(title: str, caption: str, figures: Iterable[tuple[str, Figure | None]]) -> Gallery:
        return Gallery(
            title, caption, [(f"{title}: {name}", data_address(figure)) for name, figure in figures if figure]
        )

    caption = "An interval that crosses zero is not significant."
    yield gallery("Paired differences", caption, [("all", plots.differences(dataset))])
    caption = "A dot is a trial, and the bar their mean."
    yield gallery(
        "Accuracy by domain", caption, ((name, plots.accuracies(dataset, name)) for name in targets)
    )
    if dataset.sweeps:
        sweeps = ((metric, plots.sweep(dataset, metric)) for metric in ("accuracy", "stable_rank"))
        yield gallery("NU weight", "Means over the targets, with their standard errors.", sweeps)
    caption = (
        f"{which} Curves are of the live model on the source domains, so a method and its SWAD form can "
        "coincide. A bar is SWAD's window: the steps that it averaged."
    )
    yield gallery("Training curves", caption, ((name, plots.curves(rows, name)) for name in targets))
    caption = f"{which} Of the held-out features, uncentred. The legend gives the stable rank."
    yield gallery("Singular-value spectra", caption, ((name, plots.spectra(rows, name)) for name in targets))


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
        table = Table("", ["Class", "Mistaken for", "Examples"], mistakes[:15], text_columns=2)
        return {"label": row.label, "table": table}
    totals = {label: sum(counts[label, other] for other in classes) for label in classes}
    shares = {
        label: [counts[label, other] / totals[label] for other in classes]
        for label in classes
        if totals[label]
    }
    return {"label": row.label, "table": None, "classes": classes, "shares": shares}


def _protocol(dataset: DatasetResults, selection: str) -> Table:
    """The settings of the selected runs. Where a search chose differently for each, their range."""

    def values(row: Row, name: str) -> str:
        return value_range(run.settings[name] for run in row.runs if run.settings.get(name) is not None)

    def own_settings(row: Row) -> str:
        """DomainBed's files do not set a method's settings apart, so there a search has to show them."""
        run = row.runs[0]
        own = (run.settings if run.result else row.varied).keys() - {*RunSettings.fields(), "plugin_code"}
        return ", ".join(f"{name} {found}" for name in sorted(own) if (found := values(row, name)))

    names = [name for name in _SHOWN_SETTINGS.split() if any(values(row, name) for row in dataset.rows)]
    rows = [
        [row.label, *(values(row, name) for name in names), value_range(row.draw_counts)]
        for row in dataset.rows
    ]
    is_whole = find_protocol(dataset.example.settings["protocol"]).is_stratified
    scored = "the whole of each target" if is_whole else "each target's in split"
    notes = [
        *(f"{row.label} also had {own}." for row in dataset.rows if (own := own_settings(row))),
        f"{describe_setting(dataset)}. Selected by {RULES[selection]}, and scored on {scored}. Data: "
        f"{dataset.example.fingerprint}.",
        "The standard error is DomainBed's: the population deviation of the trials, over the "
        "root of their number.",
    ]
    return Table("", ["Method", *names, "draws"], rows, notes)
