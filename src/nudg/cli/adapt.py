"""`nudg adapt`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from nudg.cli.console import say, say_json
from nudg.cli.options import LabelFlags, ModelAndInputs, Precision


def adapt(
    given: ModelAndInputs,
    label_flags: LabelFlags,
    class_shares: Annotated[
        str | None, Option(help="Without labels, how common the classes are: same, or good=0.98,defect=0.02.")
    ] = None,
    out: Annotated[Path | None, Option(help="The folder for the new model.")] = None,
    precision: Precision = "auto",
) -> None:
    """Make a model for a new site from a few labels, without the training data, and say what it gained."""
    from nudg.api.adapting import adapt

    result = adapt(
        given.model,
        given.paths,
        class_shares=class_shares,
        out=out,
        path_column=given.path_column,
        image_root=given.image_root,
        backbone=given.backbone,
        device=given.device,
        precision=precision,
        **label_flags.arguments(),
    )
    say_json(vars(result))
    say(repr(result))
