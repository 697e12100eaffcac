"""`nudg demo`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from nudg.base.errors import RunError
from nudg.cli.console import say, say_json
from nudg.cli.options import Device

# In the twenty trials of docs/results/nu-against-l2-digits.csv this weight gains 3.4 points, with a
# deviation of 1.2. Four trials detect such a gain about 19 times in 20, whatever their seeds.
_NU, _TRIALS = 0.1, 4
_INTRODUCTION = f"""\
Real handwritten digits, on backgrounds whose colour gives the digit away 70 to 90% of the time.
In the held-out domain, 'unrelated', the colour says nothing, so a model that leans on it suffers.
The demo trains one model, and then compares training with and without NU (--nu {_NU}) in {_TRIALS} trials.
"""
_VERDICTS = {
    "better": "So NU is better here, by more than chance explains.",
    "worse": "So NU is worse here, by more than chance explains.",
    "cannot tell": "Chance could explain that difference.",
}


def demo(
    out: Annotated[Path, Option(help="Where to write.")] = Path("runs/demo"),
    device: Device = "auto",
) -> None:
    """The whole job on built-in digits, offline: a model, a test of whether NU helps, and its report."""
    from nudg.api.comparing import compare
    from nudg.api.training import train
    from nudg.cli.train import result_json
    from nudg.report.comparison.records import as_json
    from nudg.studies.compare.comparison import require_own_comparison

    require_own_comparison(out / "comparison")
    say(_INTRODUCTION)
    shared: dict[str, Any] = {"target": "unrelated", "nu": _NU, "device": device}
    result = train("digits", out=out / "training", **shared)
    say(repr(result))
    comparison = compare("digits", methods="swad,swad-nu", trials=_TRIALS, out=out / "comparison", **shared)
    trained = {"train": result_json(result), "model": result.model}
    say_json({**as_json(comparison._summary), "report": comparison.report, **trained})
    if comparison.failed:
        raise RunError(f"{len(comparison.failed)} of the demo's jobs failed.")
    (digits,) = comparison._summary.datasets
    plain, with_nu = (cell for row in digits.rows if (cell := digits.average(row)))
    ((_, gain),) = digits.differences()
    wins = sum(ours > theirs for ours, theirs in zip(with_nu.values, plain.values, strict=True))
    say(f"""
On the unseen domain, the models got {plain.mean:.1%} right without NU and {with_nu.mean:.1%} with it.
NU won {wins} of {gain.trials} trials. It gained {100 * gain.mean:.1f} points (95% interval {gain.interval}).
{_VERDICTS[gain.verdict]}

A weak shortcut like this one is where NU helps most, and a plain L2 penalty on the features does as well.
On photos, nudg's default gets its accuracy from a pretrained network, and NU adds next to nothing.

Report: {comparison.report}
Next, on your own images: nudg inspect FOLDER, then nudg fit FOLDER""")
