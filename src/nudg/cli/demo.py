"""`nudg demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from nudg.base.errors import RunError
from nudg.cli.console import say, say_json
from nudg.cli.options import Device, Json

_INTRODUCTION = """\
Real handwritten digits, on backgrounds whose colour gives the digit away 70 to 90% of the time.
In the held-out domain, 'unrelated', the colour says nothing, so a model that leans on it suffers.
"""


def demo(
    out: Annotated[Path, Option(help="Where to write.")] = Path("runs/demo"),
    device: Device = "auto",
    json: Json = False,
) -> None:
    """The whole job on built-in digits, offline: a model, a comparison of four methods, and its report."""
    from nudg.api.comparing import compare
    from nudg.api.training import train
    from nudg.cli.train import result_json, say_result
    from nudg.report.answer import answer
    from nudg.report.comparison_tables import dataset_tables
    from nudg.report.records import as_json
    from nudg.report.tables import as_text
    from nudg.studies.compare.comparison import require_own_comparison

    require_own_comparison(out / "compare")
    if not json:
        say(_INTRODUCTION)
    result = train("digits", target="unrelated", out=out / "train", device=device)
    if not json:
        say_result(result)
    comparison = compare("digits", target="unrelated", out=out / "compare", device=device)
    if json:
        trained = {"train": result_json(result), "model": result.model}
        say_json({**as_json(comparison._summary), "report": comparison.report, **trained})
    else:
        for dataset in comparison._summary.datasets:
            tables = dataset_tables(dataset, "source")
            for name in filter(tables.__contains__, ("accuracy", "differences")):
                say(f"\n{as_text(tables[name])}")
        say(f"\n{answer(comparison._summary)}")
        say(f"\nReport: {comparison.report}")
        say("Next, on your own images: nudg inspect FOLDER, then nudg fit FOLDER")
    if comparison.failed:
        raise RunError(f"{len(comparison.failed)} of the demo's jobs failed.")
