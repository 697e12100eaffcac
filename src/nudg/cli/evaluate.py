"""`nudg evaluate`."""

from typing import Annotated, Any

from typer import Option

from nudg.base.errors import unknown
from nudg.base.progress import log
from nudg.cli.console import say, say_json, say_table
from nudg.cli.options import Data, DataFlags, Device, Json, Model


def evaluate(
    model: Model,
    data: Data,
    data_flags: DataFlags,
    target: Annotated[list[str] | None, Option(help="Score only this domain. Repeatable.")] = None,
    split: Annotated[
        str | None, Option(help="train, validation, test or all; test if the data has one.")
    ] = None,
    device: Device = "auto",
    json: Json = False,
) -> None:
    """Score a model on labelled images: by domain, class and group, with calibration and confusions."""
    import numpy as np

    from nudg.data.loading import DataSpec, open_data
    from nudg.models.saving import load, seen_images
    from nudg.training import evaluation

    classifier = load(model, device)
    catalog = open_data(DataSpec.of(data, **data_flags.arguments()), to_train=False)
    table = catalog.table
    if target == ["test"] and "test" not in catalog.outline.domains:  # As `nudg train` calls it.
        target, split = None, "test"
    for name in target or []:
        if name not in catalog.outline.domains:
            raise unknown("domain", name, catalog.outline.domains)
    chosen = table["domain"].isin(target or catalog.outline.domains)
    splits = ["all", *sorted(set(table["split"][chosen]) - {""})]
    if split is None and "test" in splits:
        split = "test"
        log.info("Scoring the test split. Add --split all for every image.")
    if split not in (None, *splits):
        raise unknown("split", str(split), splits)
    if split not in (None, "all"):
        chosen &= table["split"] == split

    figures = evaluation.evaluate(classifier, catalog, np.flatnonzero(chosen), seen_images(model))
    for warning in figures["warnings"]:
        log.warning("%s", warning)
    if json:
        say_json(figures)
    else:
        _say_figures(figures)


def _say_figures(figures: dict[str, Any]) -> None:
    headline = {
        "accuracy": "Accuracy",
        "balanced_accuracy": "Balanced accuracy",
        "worst_group_accuracy": "Worst-group accuracy",
        "weighted_accuracy": "Groups weighted as in training",
        "mean_confidence": "Mean confidence",
        "calibration_error": "Calibration error",
    }
    rows = [(title, f"{figures[key]:.1%}") for key, title in headline.items() if figures.get(key) is not None]
    say_table([f"{figures['images']} images", ""], rows)
    for key, title in (("domains", "Domain"), ("classes", "Class"), ("groups", "Group")):
        if key in figures:
            say()
            say_table([title, "Accuracy"], [(name, f"{value:.1%}") for name, value in figures[key].items()])
    if figures["confusions"]:
        say()
        say_table(
            ["Class", "Mistaken for", "Images"],
            [list(entry.values()) for entry in figures["confusions"][:10]],
            2,
        )
