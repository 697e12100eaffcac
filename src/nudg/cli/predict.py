"""`nudg predict`."""

import sys
from typing import Annotated

from typer import Option

from nudg.base.escaping import printable
from nudg.base.tables import csv_text
from nudg.cli.console import say_json
from nudg.cli.options import Json, ModelAndInputs, Precision


def predict(
    given: ModelAndInputs,
    top_k: Annotated[int, Option(min=1, help="Also give the next likeliest labels, up to this many.")] = 1,
    novelty: Annotated[
        bool, Option("--novelty", help="Add a column: how unfamiliar each image is, from 0 to 1.")
    ] = False,
    unknown_above: Annotated[
        float | None, Option(help="Leave the label empty past this novelty, such as 0.95.")
    ] = None,
    precision: Precision = "auto",
    json: Json = False,
) -> None:
    """Label images. Prints CSV: path,label,confidence,error."""
    from nudg.models.saving import load_with_cache

    classifier = load_with_cache(given.model, given.device, given.backbone, precision)
    if novelty:
        classifier.required_reference()
    predictions = classifier.predict(
        given.paths,
        top_k,
        unknown_above=unknown_above,
        path_column=given.path_column,
        image_root=given.image_root,
    )
    if not predictions:
        raise given.no_images()

    ranks = range(2, min(top_k, len(classifier.classes)) + 1)
    header = ["path", "label", "confidence", "error"]
    header += [f"{name}_{rank}" for rank in ranks for name in ("label", "confidence")]
    if novelty or json:
        header.append("novelty")
    rows = []
    for found in predictions:
        others = [cell for pair in found.top[1:] or [(None, None)] * len(ranks) for cell in pair]
        rows.append(
            [found.path, found.label, found.confidence, found.error, *others, found.novelty][: len(header)]
        )
    if json:
        say_json({"predictions": [dict(zip(header, row, strict=True)) for row in rows]})
        return
    sys.stdout.write(csv_text([header, *(map(_cell, row) for row in rows)]))


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.6f}"
    # A file must get the true path. Only a terminal would obey the control characters in it.
    text = "" if value is None else str(value)
    return printable(text) if sys.stdout.isatty() else text
