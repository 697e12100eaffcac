"""The pictures of the simulations and the probe."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from nudg.base.escaping import printable
from nudg.report.canvas import COLOURS, save_png, styled
from nudg.studies.simulations.plane import METHODS, Plane, population_error
from nudg.studies.simulations.theorem import Theorem
from nudg.studies.simulations.world import draw_signals

if TYPE_CHECKING:
    from nudg.studies.probing import Probe

_DRAWN_POINTS = 500


@styled()
def plane_panels(plane: Plane, path: Path) -> Path:
    """The first seed's boundaries, over fresh points."""
    settings = plane.settings
    figure = Figure(figsize=(10, 3))
    panels = iter(figure.subplots(1, 4, sharey=True))
    labels = np.resize([1, -1], _DRAWN_POINTS)
    for method in METHODS:
        normal = plane.paths[method][0, settings.steps]
        for name, gamma in (("ID", settings.gamma), ("OOD", -settings.gamma)):
            axes = next(panels)
            signals = draw_signals(_DRAWN_POINTS, 1, 2, gamma, np.random.default_rng(2))
            points = labels[:, None] * signals.numpy()
            axes.scatter(*points.T, s=5, c=np.where(labels > 0, COLOURS[0], COLOURS[1]))
            axes.axline((0, 0), (-normal[1], normal[0]), color="black")
            title = f"{method}, {name}: {1 - population_error(normal, gamma):.1%}"
            axes.set(title=title, xlabel="Invariant x₁", xlim=(-1, 1), ylim=(-1, 1), aspect="equal")
    figure.axes[0].set_ylabel("Spurious x₂")
    figure.suptitle(
        f"The {settings.model} model after {settings.steps} steps, first seed; colour is the label"
    )
    return save_png(figure, path)


@styled()
def plane_curves(plane: Plane, path: Path) -> Path:
    figure = Figure(figsize=(6, 3.2))
    axes = figure.subplots()
    for method in METHODS:
        errors = 100 * plane.ood_errors(method)[:, 1:]
        steps = np.arange(1, errors.shape[1] + 1)
        axes.plot(steps, errors.mean(0), label=method)
        axes.fill_between(steps, errors.mean(0) - errors.std(0), errors.mean(0) + errors.std(0), alpha=0.2)
    axes.axvline(plane.settings.steps, color="black", linewidth=0.8, label="the budget")
    if plane.stops_helping_at:
        axes.axvline(plane.stops_helping_at, color="black", linestyle=":", label="NU stops helping")
    title = f"The {plane.settings.model} model: mean and deviation over {plane.settings.seeds} seeds"
    axes.set(xscale="log", xlabel="Training steps", ylabel="OOD error (%)", title=title, ylim=(0, None))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.legend()
    return save_png(figure, path)


@styled()
def theorem_weights(theorem: Theorem, path: Path) -> Path:
    figure, invariant = Figure(figsize=(10, 2.8)), theorem.settings.r
    for axes, row in zip(figure.subplots(1, 4), theorem.rows, strict=True):
        weights = theorem.weights[row["method"]]
        axes.axhline(0, color="#bbbbbb", linewidth=0.8)
        axes.plot(range(invariant), weights[:invariant], ".", markersize=3, label="invariant")
        axes.plot(range(invariant, len(weights)), weights[invariant:], ".", markersize=3, label="spurious")
        axes.set(title=f"{row['method']}: {row['ood_accuracy']:.1%} OOD", xlabel="Coordinate")
    figure.axes[0].set_ylabel("Weight")
    figure.axes[0].legend(loc="center right", markerscale=3)
    return save_png(figure, path)


@styled()
def probe_bars(probe: "Probe", path: Path) -> Path:
    figure = Figure(figsize=(5.5, 3))
    axes = figure.subplots()
    names = [f"{probe.method}\n(sources only)"]
    names += [f"{arm}\n(uses target labels)" for arm in ("New head", "End to end")]
    percents = 100 * np.array([probe.erm, probe.linear, probe.end_to_end])
    axes.bar_label(axes.bar(names, percents, color=COLOURS[:3], width=0.6), fmt="%.1f")
    title = f"{probe.images} held-out images of {printable(probe.target)}"
    axes.set(ylabel="Accuracy (%)", ylim=(0, 108), title=title)
    return save_png(figure, path)
