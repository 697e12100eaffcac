"""The plots of a comparison's page. Each is small, so that the page can lay them out at any width."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, StrMethodFormatter

from nudg.analysis.reading import Run, read_lines
from nudg.analysis.summary import DatasetResults, Row
from nudg.base.escaping import printable
from nudg.report.canvas import COLOURS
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


def _colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def differences(dataset: DatasetResults) -> Figure | None:
    found = dataset.differences()
    if not found:
        return None
    figure, axes = _row_axes(f"Against {dataset.rows[0].label}", [row.label for row, _ in found])
    axes.axvline(0, color="black", linewidth=0.8)
    for place, (row, lead) in enumerate(found):
        reach = 0 if lead.high is None else 100 * (lead.high - lead.mean)
        axes.errorbar(100 * lead.mean, place, xerr=reach, fmt="o", color=_colour(dataset.rows.index(row)))
    axes.set_xlabel("Points, with the 95% interval")
    return figure


def accuracies(dataset: DatasetResults, target: str) -> Figure:
    figure, axes = _row_axes(target, [row.label for row in dataset.rows])
    for place, row in enumerate(dataset.rows):
        if cell := row.cell(target, "accuracy"):
            percents = 100 * np.array(cell.values)
            axes.plot(percents, [place] * len(percents), "o", color=_colour(place), alpha=0.55)
            axes.plot(100 * cell.mean, place, "|", color="black", markersize=12)
    axes.set_xlabel("Held-out accuracy (%)")
    return figure


def _first_run(row: Row, target: str) -> Run | None:
    picks = row.picks.get(target)
    return picks[min(picks)].run if picks else None


def curves(rows: Sequence[Row], target: str) -> Figure | None:
    """Our runs give their validation loss, which SWAD reads. DomainBed's files have only accuracy."""
    runs = [(index, row, run) for index, row in enumerate(rows) if (run := _first_run(row, target))]
    if not runs:
        return None
    figure, axes = _axes(f"Without {target}")
    for index, row, run in runs:
        if not run.result:
            steps, values = zip(*((entry.step, 100 * entry.score) for entry in run.candidates), strict=True)
            _curve(axes, steps, values, "-", index, row)
            axes.set_ylabel("Validation accuracy (%)")
        elif (run.folder / METRICS).exists():
            records = [each for each in read_lines(run.folder / METRICS, []) if "validation_loss" in each]
            window = run.result["averaged_steps"]
            steps, values = (tuple(record[key] for record in records) for key in ("step", "validation_loss"))
            _curve(axes, steps, values, "--" if window else "-", index, row)
            if window:
                bottom = 0.3 + 0.04 * index  # A bar each, since windows overlap.
                axes.axvspan(window[0], window[1], bottom, bottom + 0.03, color=_colour(index), linewidth=0)
    if any(run.result for _, _, run in runs):
        _logarithmic(axes, "Validation loss")
    axes.set_xlabel("Step")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    return _with_legend(figure, axes)


def _curve(
    axes: Axes, steps: Sequence[int], values: Sequence[float], style: str, index: int, row: Row
) -> None:
    marker = "o" if len(steps) == 1 else ""  # A line through one point would not show.
    axes.plot(steps, values, style + marker, color=_colour(index), label=printable(row.label))


def spectra(rows: Sequence[Row], target: str) -> Figure | None:
    figure, axes = _axes(target)
    for index, row in enumerate(rows):
        picks = row.picks.get(target)
        details: Any = picks[min(picks)].details if picks else {}
        if details and (values := np.array(details["spectrum"]))[0] > 0:
            label = f"{printable(row.label)}: {details['stable_rank']:.2f}"
            shares = np.maximum(values / values[0], 1e-5)
            axes.plot(range(1, len(values) + 1), shares, color=_colour(index), label=label)
    _logarithmic(axes, "Singular value / largest")
    axes.set_xlabel("Index")
    return _with_legend(figure, axes)


def sweep(dataset: DatasetResults, metric: str) -> Figure | None:
    scale, label = (100, "Held-out accuracy (%)") if metric == "accuracy" else (1, "Stable rank")
    figure, axes = _axes(label)
    for method, rows in dataset.sweeps.items():
        points = [
            (row.nu, scale * cell.mean, scale * (cell.stderr or 0))
            for row in rows
            if (cell := dataset.average(row, metric))
        ]
        if points:
            weights, means, errors = zip(*points, strict=True)
            axes.errorbar(weights, means, errors, marker="o", label=method)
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
