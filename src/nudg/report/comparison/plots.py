"""The plots of a comparison's page. Each is small, so that the page can lay them out at any width."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, StrMethodFormatter

from nudg.analysis.reading import read_lines
from nudg.analysis.rules import Pick
from nudg.analysis.summary import DatasetResults, Row
from nudg.base.escaping import printable
from nudg.runs.file_names import METRICS


def _axes(title: str, height: float = 2.6) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(4.2, height))
    figure.suptitle(printable(title)[:50], fontsize=10, fontweight="bold")
    return figure, figure.subplots()


def _row_axes(title: str, labels: Sequence[str]) -> tuple[Figure, Axes]:
    figure, axes = _axes(title, 1.0 + 0.26 * len(labels))
    axes.set_yticks(range(len(labels)), [printable(label)[:28] for label in labels])
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.grid(axis="x", color="#e5e5e5")
    return figure, axes


def differences(dataset: DatasetResults, metric: str) -> Figure | None:
    found = dataset.differences(metric)
    if not found:
        return None
    figure, axes = _row_axes(f"Against {dataset.rows[0].label}", [row.label for row, _ in found])
    axes.axvline(0, color="black", linewidth=0.8)
    for place, (row, lead) in enumerate(found):
        reach = 0 if lead.high is None else 100 * (lead.high - lead.mean)
        axes.errorbar(100 * lead.mean, place, xerr=reach, fmt="o", color=f"C{dataset.rows.index(row)}")
    axes.set_xlabel("Points, with the 95% interval")
    return figure


def accuracies(dataset: DatasetResults, target: str) -> Figure:
    figure, axes = _row_axes(target, [row.label for row in dataset.rows])
    for place, row in enumerate(dataset.rows):
        if cell := row.cell(target, "accuracy"):
            percents = 100 * np.array(cell.values)
            axes.plot(percents, [place] * len(percents), "o", color=f"C{place}", alpha=0.55)
            axes.plot(100 * cell.mean, place, "|", color="black", markersize=12)
    axes.set_xlabel("Held-out accuracy (%)")
    return figure


def _first_trials(rows: Sequence[Row], target: str) -> Iterator[tuple[Pick, str, str]]:
    """Each with its row's label and colour."""
    for index, row in enumerate(rows):
        if picks := row.picks_for(target):
            yield picks[min(picks)], printable(row.label), f"C{index}"


def curves(rows: Sequence[Row], target: str) -> Figure | None:
    """Our runs give their validation loss, which SWAD reads. DomainBed's files have only accuracy."""
    figure, axes = _axes(f"Without {target}")
    for place, (pick, label, colour) in enumerate(_first_trials(rows, target)):
        run, window = pick.run, pick.run.result.get("averaged_steps")
        points: dict[Any, Any] = {each.step: 100 * each.score for each in run.candidates}
        if run.result:
            points = {each["step"]: each.get("validation_loss") for each in read_lines(run.folder / METRICS)}
        style = ("--" if window else "-") + ("o" if len(points) == 1 else "")  # One point makes no line.
        axes.plot(*np.array([[*points], [*points.values()]], float), style, color=colour, label=label)
        if window:
            bottom = 0.3 + 0.04 * place  # A bar each, since windows overlap.
            axes.axvspan(window[0], window[1], bottom, bottom + 0.03, color=colour, linewidth=0)
    axes.set(xlabel="Step", ylabel="Validation accuracy (%)")
    if rows[0].runs[0].result:
        _logarithmic(axes, "Validation loss")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    return _with_legend(figure, axes)


def spectra(rows: Sequence[Row], target: str) -> Figure | None:
    figure, axes = _axes(target)
    for pick, label, colour in _first_trials(rows, target):
        if pick.details and (values := np.array(pick.details["spectrum"]))[0] > 0:
            shares, rank = np.maximum(values / values[0], 1e-5), pick.details["stable_rank"]
            axes.plot(range(1, len(values) + 1), shares, color=colour, label=f"{label}: {rank:.2f}")
    _logarithmic(axes, "Singular value / largest")
    axes.set_xlabel("Index")
    return _with_legend(figure, axes)


def sweep(dataset: DatasetResults, metric: str) -> Figure | None:
    scale, label = (100, "Held-out accuracy (%)") if metric == "accuracy" else (1, "Stable rank")
    figure, axes = _axes(label)
    for method, rows in dataset.sweeps.items():
        cells = {row.nu: cell for row in rows if (cell := dataset.average(row, metric))}
        errors = [scale * (cell.stderr or 0) for cell in cells.values()]
        if cells:
            axes.errorbar(
                [*cells], [scale * cell.mean for cell in cells.values()], errors, marker="o", label=method
            )
    axes.set_xlabel("NU weight")
    return _with_legend(figure, axes)


def _logarithmic(axes: Axes, label: str) -> None:
    axes.set_yscale("log")
    axes.set_ylabel(label)
    low, high = axes.get_ylim()
    # A tick at each power of ten would leave a short range with one, or none.
    if high < 10 * low:
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], min_n_ticks=3))
    elif high < 1000 * low:
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.yaxis.set_minor_locator(NullLocator())


def _with_legend(figure: Figure, axes: Axes) -> Figure | None:
    """None if nothing was drawn."""
    if not axes.get_legend_handles_labels()[0]:
        return None
    axes.legend(fontsize=8)
    return figure
