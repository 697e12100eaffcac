"""An evaluation's figures as tables, and as a page that shows the worst mistakes."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from nudg.base.tables import Table
from nudg.data.catalog import Catalog
from nudg.data.images.views import PlainView
from nudg.report.html import write_html
from nudg.report.thumbnails import pictures
from nudg.runs.class_figures import class_facts

_HEADLINE = {
    "worst_group_accuracy": "Worst-group accuracy",
    "weighted_accuracy": "Groups weighted as in training",
    "mean_confidence": "Mean confidence",
    "calibration_error": "Calibration error",
}
_CONFUSIONS_SHOWN = 10
_MOST_ROWS = 100


def evaluation_tables(figures: Mapping[str, Any], noun: str) -> Iterator[Table]:
    rows = [
        ("Accuracy", f"{figures['accuracy']:.1%}"),
        *((f"  {name}", value) for name, value in class_facts(figures)),
    ]
    rows += [(name, f"{figures[key]:.1%}") for key, name in _HEADLINE.items() if figures.get(key) is not None]
    yield Table("", [f"{figures['images']} {noun}s", ""], rows)
    for key, title in (("domains", "Domain"), ("classes", "Class"), ("groups", "Group")):
        if scores := figures.get(key):  # If some must be left out, the worst come first.
            names = sorted(scores, key=scores.get) if len(scores) > _MOST_ROWS else scores
            yield Table("", [title, "Accuracy"], [(name, f"{scores[name]:.1%}") for name in names]).first(
                _MOST_ROWS
            )
    if confusions := figures["confusions"][:_CONFUSIONS_SHOWN]:
        cells = [[*map(str, entry.values())] for entry in confusions]
        yield Table("", ["Class", "Mistaken for", f"{noun.capitalize()}s"], cells, text_columns=2)


def write_evaluation_page(
    figures: Mapping[str, Any], catalog: Catalog, view: PlainView | None, path: Path
) -> None:
    shown = pictures(catalog, [mistake["row"] for mistake in figures["mistakes"]], view)
    write_html(
        path,
        "evaluation.html",
        data=catalog.name,
        warnings=figures["warnings"],
        tables=list(evaluation_tables(figures, catalog.form.noun)),
        mistakes=list(zip(figures["mistakes"], shown, strict=True)),
        wrong=round(figures["images"] * (1 - figures["accuracy"])),
    )
