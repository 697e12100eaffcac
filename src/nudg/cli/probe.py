"""`nudg probe`."""

import dataclasses
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from nudg.cli.console import say, say_json, say_table
from nudg.cli.options import Device, OwnBackbone


def probe(
    run: Annotated[Path, Argument(help="A finished run that held a domain out.")],
    target: Annotated[str | None, Option(help="Which of the run's targets, if it has several.")] = None,
    data: Annotated[str | None, Option(help="The run's data, if it has moved.")] = None,
    out: Annotated[Path | None, Option(help="For the chart and the new run; by default RUN/probe.")] = None,
    backbone: OwnBackbone = None,
    device: Device = "auto",
) -> None:
    """Ask whether the features or the head fail on the target. Uses target labels, and trains again."""
    from nudg.models.saving import find_model
    from nudg.report.evidence import probe_bars
    from nudg.studies.probing import chart_file, probe

    out = out or find_model(run).parent / "probe"
    found = probe(run, out, target, data, device, backbone)
    chart = probe_bars(found, chart_file(out, found.target))
    say_json({**dataclasses.asdict(found), "meaning": found.meaning, "chart": chart})
    rows = [
        (f"This model ({found.method})", "no", f"{found.erm:.1%}"),
        ("Linear: a new head on its frozen features", "yes", f"{found.linear:.1%}"),
        ("End to end: trained again with the target", "yes", f"{found.end_to_end:.1%}"),
    ]
    say_table([f"On {found.images} images of {found.target}", "Uses target labels", "Accuracy"], rows, 2)
    say(f"{found.meaning}\nChart: {chart}")
