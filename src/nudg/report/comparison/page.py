"""A comparison as one HTML file that needs nothing else."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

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

_PLOTTED_DATASETS, _PLOTTED_TARGETS, _LISTED_RUNS = 8, 12, 200
_SHOWN_SETTINGS = "protocol steps eval_every batch_size lr weight_decay dropout nu select_by"


def write_page(summary: Summary, path: Path) -> Path:
    with styled():
        datasets = [
            {
                "name": dataset.name,
                "answer": dataset_answer(dataset, summary.selection),
                "tables": list(dataset_tables(dataset, summary.selection).values()),
                "draws": [(row.label, draws_table(dataset, row)) for row in dataset.rows if row.is_searched],
                "galleries": _galleries(dataset) if index < _PLOTTED_DATASETS else {},
                "confusions": [
                    (row.label, found) for row in dataset.rows if (found := _confusions(row)).rows
                ],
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
    )
    return path


def _galleries(dataset: DatasetResults) -> dict[str, tuple[str, dict[str, str]]]:
    """By title, a caption and the addresses of the pictures."""
    targets, rows = dataset.targets[:_PLOTTED_TARGETS], dataset.rows[: len(COLOURS)]
    which = f"The first trial{f' of the first {len(rows)} methods' if len(rows) < len(dataset.rows) else ''}."
    galleries = {}

    def add(title: str, caption: str, names: Iterable[str], plot: Callable[[str], Figure | None]) -> None:
        if pictures := {name: data_address(figure) for name in names if (figure := plot(name))}:
            galleries[title] = caption, pictures

    caption = "An interval that crosses zero is not significant."
    add("Paired differences", caption, ["accuracy"], partial(plots.differences, dataset))
    caption = "A dot is a trial, and the bar their mean."
    add("Accuracy by domain", caption, targets, partial(plots.accuracies, dataset))
    caption = "Means over the targets, with their standard errors."
    add("NU weight", caption, ("accuracy", "stable_rank"), partial(plots.sweep, dataset))
    caption = (
        f"{which} Curves are of the live model on the source domains, so a method and its SWAD form can "
        "coincide. A bar is SWAD's window: the steps that it averaged."
    )
    add("Training curves", caption, targets, partial(plots.curves, rows))
    caption = f"{which} Of the held-out features, uncentred. The legend gives the stable rank."
    add("Singular-value spectra", caption, targets, partial(plots.spectra, rows))
    return galleries


def _confusions(row: Row) -> Table:
    """The commonest mistakes, over all targets and trials."""
    counts, totals = Counter[tuple[str, str]](), Counter[str]()
    for pick in row.picks.values():
        for label, predicted, count in pick.details.get("confusions", ()):
            totals[label] += count
            if label != predicted:
                counts[label, predicted] += count
    rows = [[*pair, str(count), f"{count / totals[pair[0]]:.1%}"] for pair, count in counts.most_common(15)]
    return Table("", ["Class", "Mistaken for", "Examples", "Of the class"], rows, text_columns=2)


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
