"""`nudg distill`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from nudg.cli.console import say, say_json
from nudg.cli.options import Device, ImageRoot, Model, OwnBackbone, PathColumn, Precision, SubjectColumn


def distill(
    model: Model,
    paths: Annotated[list[Path], Argument(help="Images of every site that it is for. They need no labels.")],
    out: Annotated[Path | None, Option(help="Where to write. Repeat a command to resume it.")] = None,
    backbone: Annotated[str | None, Option(help="The student's; MobileNetV3 by default.")] = None,
    image_size: Annotated[int | None, Option(help="Side of the square that it sees; 128 by default.")] = None,
    time_limit: Annotated[
        float | None, Option(help="15 by default; 0 is no limit.", metavar="MINUTES")
    ] = None,
    path_column: PathColumn = None,
    subject_column: SubjectColumn = None,
    image_root: ImageRoot = None,
    teacher_backbone: OwnBackbone = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Teach a small, fast student to answer as a model does, at the sites of some images."""
    from nudg.api.distilling import distill

    result = distill(
        model,
        paths,
        out=out,
        backbone=backbone,
        image_size=image_size,
        time_limit=time_limit,
        path_column=path_column,
        subject_column=subject_column,
        image_root=image_root,
        teacher_backbone=teacher_backbone,
        device=device,
        precision=precision,
    )
    say_json(vars(result))
    say(repr(result))
