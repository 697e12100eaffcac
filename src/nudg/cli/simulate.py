"""`nudg simulate plane` and `nudg simulate theorem`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from nudg.base.ownership import require_replaceable
from nudg.base.progress import log
from nudg.cli.console import say, say_json, say_table

Out = Annotated[Path, Option(help="The folder for the pictures.")]
Weight = Annotated[float | None, Option(help="Weight of the nuclear norm over the root of the sample size.")]
Gamma = Annotated[
    float | None, Option(help="How strongly a spurious coordinate follows the label, up to 0.5.")
]
Samples = Annotated[int | None, Option(help="Training points.")]
Decay = Annotated[float | None, Option(help="L2 decay.")]


def plane(
    model: Annotated[
        str, Option(help="full: a 2×2 featurizer and a head. diagonal: the theorem's model.")
    ] = "full",
    gamma: Gamma = None,
    nu: Weight = None,
    samples: Samples = None,
    steps: Annotated[int | None, Option(help="The budget at which accuracies are reported.")] = None,
    horizon: Annotated[int | None, Option(help="How far the curves go on.")] = None,
    lr: Annotated[float | None, Option(help="Learning rate.")] = None,
    weight_decay: Decay = None,
    seeds: Annotated[int | None, Option(help="Independent training sets.")] = None,
    out: Out = Path("runs/simulate"),
) -> None:
    """One invariant and one spurious coordinate: where NU helps, and the budget at which it stops."""
    from nudg.report.evidence import plane_curves, plane_panels
    from nudg.studies.simulations.plane import DIAGONAL_DEFAULTS, PlaneSettings, simulate_plane

    given = _given(PlaneSettings, locals())
    settings = PlaneSettings.checked({**(DIAGONAL_DEFAULTS if model == "diagonal" else {}), **given})
    panels, curves = (require_replaceable(out / f"plane-{model}{end}.png") for end in ("", "-steps"))
    study = simulate_plane(settings)
    gain, stop = study.gain, study.stops_helping_at
    pictures = [plane_panels(study, panels), plane_curves(study, curves)]
    cut = {"mean": gain.mean, "low": gain.low, "high": gain.high}
    findings = {"rows": study.rows, "ood_gain": cut, "stops_helping_at": stop}
    say_json({**findings, "settings": settings.as_dict(), "pictures": pictures})
    say(f"The {model} model, as a mean over {settings.seeds} seeds: {_described(settings.as_dict())}.\n")
    keys = ("id_accuracy", "ood_accuracy", "id_closed_form", "ood_closed_form")
    rows = [[row["method"], *(f"{row[key]:.1%}" for key in keys)] for row in study.rows]
    say_table(["Method", "ID", "OOD", "ID, closed form", "OOD, closed form"], rows)
    interval = "" if gain.interval is None else f" (95% interval {gain.interval})"
    say(f"\nAt {settings.steps} steps, NU changes OOD accuracy by {100 * gain.mean:+.1f} points{interval}.")
    if stop is None:
        say(f"It still helps at {max(settings.steps, settings.horizon)} steps, the longest budget tried.")
    else:
        say(f"It stops helping at {stop} steps." if stop else "It helps at no budget tried.")
    say(f"Pictures: {pictures[0]}, {pictures[1]}")


def theorem(
    r: Annotated[int | None, Option("--r", help="Invariant coordinates.")] = None,
    d: Annotated[int | None, Option("--d", help="All coordinates.")] = None,
    gamma: Gamma = None,
    nu: Weight = None,
    weight_decay: Decay = None,
    rank: Annotated[int | None, Option(help="Non-zero weights that erm-rank may have; r by default.")] = None,
    samples: Samples = None,
    steps: Annotated[int | None, Option(help="Updates.")] = None,
    seed: Annotated[int | None, Option(help="Seeds the points.")] = None,
    out: Out = Path("runs/simulate"),
) -> None:
    """Many weak spurious coordinates: ERM, weight decay, a rank limit and NU, beside the paper's bound."""
    from nudg.report.evidence import theorem_weights
    from nudg.studies.simulations.theorem import TheoremSettings, simulate_theorem

    settings = TheoremSettings.checked(_given(TheoremSettings, locals()))
    picture = require_replaceable(out / "theorem.png")
    study = simulate_theorem(settings)
    unmet = settings.unmet_conditions
    for condition in unmet:
        log.warning("Outside the proposition's conditions, so no bound applies: it needs %s.", condition)
    theorem_weights(study, picture)
    findings = {"rows": study.rows, "unmet_conditions": unmet}
    say_json({**findings, "settings": settings.as_dict(), "pictures": [picture]})

    def line(row: dict[str, Any]) -> list[str]:
        bound = row["ood_bound"]
        promise = "" if bound is None else "100%" if bound == 1 else f"at most {bound:.2%}"
        weights = (f"{row[key]:.3f}" for key in ("invariant_weight", "spurious_weight"))
        return [row["method"], f"{row['id_accuracy']:.2%}", f"{row['ood_accuracy']:.2%}", promise, *weights]

    say(f"{_described(settings.as_dict())}.\n")
    header = ["Method", "ID", "OOD", "OOD by the proposition", "Invariant weight", "Spurious weight"]
    say_table(header, list(map(line, study.rows)))
    say("\nThe proposition is about weight decay and the rank limit; it proves nothing of NU.")
    say(f"Picture: {picture}")


def _given(settings: Any, flags: dict[str, Any]) -> dict[str, Any]:
    return {name: flags[name] for name in settings.fields() if flags[name] is not None}


def _described(settings: dict[str, Any]) -> str:
    shown = (name for name, value in settings.items() if value is not None and name not in ("model", "seeds"))
    return ", ".join(f"{name} {settings[name]}" for name in shown)
