"""An evaluation's figures as tables, and as a page that shows the worst mistakes."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from nudg.base.sampling_error import Interval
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
_MOST_ROWS, _CHANGES_LISTED, _CHANGES_SHOWN = 100, 10, 60
# With more classes, a matrix is too wide to read.
_WIDEST_MATRIX = 20


def evaluation_tables(figures: Mapping[str, Any], noun: str) -> Iterator[Table]:
    rows = [
        ("Accuracy", f"{figures['accuracy']:.1%}"),
        ("  95% interval", _span(figures["interval"])),
        *((f"  {name}", value) for name, value in class_facts(figures)),
    ]
    rows += [(name, f"{figures[key]:.1%}") for key, name in _HEADLINE.items() if figures.get(key) is not None]
    yield Table("", [f"{figures['images']} {noun}s", ""], rows)
    if "difference" in figures:
        yield from _difference_tables(figures["difference"], figures["changed"], noun)
    domains = [(name, each["mean"], _span(each)) for name, each in figures["domain_intervals"].items()]
    yield _worst_if_many(["Domain", "Accuracy", "95% interval"], domains)
    classes = [
        (name, each["recall"], _span(each), _percent(each["precision"]), f"{each['count']:,}")
        for name, each in figures["classes"].items()
    ]
    yield _worst_if_many(["Class", "Recall", "95% interval", "Precision", f"{noun.capitalize()}s"], classes)
    if "groups" in figures:
        yield _worst_if_many(["Group", "Accuracy"], [*figures["groups"].items()])
    matrix = figures["confusion_matrix"]
    if matrix and len(names := matrix["classes"]) <= _WIDEST_MATRIX:
        cells = [[name, *map(str, row)] for name, row in zip(names, matrix["counts"], strict=True)]
        yield Table("", ["Class, by answer", *names], cells)
    elif confusions := figures["confusions"][:_CONFUSIONS_SHOWN]:
        cells = [[*map(str, entry.values())] for entry in confusions]
        yield Table("", ["Class", "Mistaken for", f"{noun.capitalize()}s"], cells, text_columns=2)
    cells = [
        [f"{each['threshold']:.0%}", _percent(each["coverage"]), _percent(each["accuracy"]), _span(each)]
        for each in figures["thresholds"]
    ]
    yield Table("", ["Confidence from", "Coverage", "Accuracy", "95% interval"], cells)


def _difference_tables(difference: Interval, changed: Sequence[Any], noun: str) -> Iterator[Table]:
    mean, low, high = (100 * difference[key] for key in ("mean", "low", "high"))
    verdict = (
        "The model is better" if low > 0 else "The model is worse" if high < 0 else "Either may be better"
    )
    rows = [
        ("Points gained", f"{mean:+.1f}"),
        ("  95% interval", f"{low:+.1f} to {high:+.1f}"),
        ("Now right", f"{difference['gained']:,}"),
        ("Now wrong", f"{difference['lost']:,}"),
    ]
    note = f"{verdict}, as far as these {difference['images']:,} {noun}s can tell."
    yield Table("", ["Against the old model", ""], rows, [note])
    if cells := [[each[key] for key in ("path", "label", "old", "new")] for each in changed]:
        yield Table("", ["Answer changed", "Label", "Old", "New"], cells, text_columns=4).first(
            _CHANGES_LISTED
        )


def _worst_if_many(header: list[str], rows: list[Any]) -> Table:
    """The second of each row is its accuracy, or None."""
    if len(rows) > _MOST_ROWS:
        rows = sorted(rows, key=lambda row: (row[1] is None, row[1]))
    return Table("", header, [(name, _percent(value), *rest) for name, value, *rest in rows]).first(
        _MOST_ROWS
    )


def _percent(value: float | None) -> str:
    return "" if value is None else f"{value:.1%}"


def _span(interval: Mapping[str, Any]) -> str:
    return "" if interval["low"] is None else "{low:.1%} to {high:.1%}".format_map(interval)


def write_evaluation_page(
    figures: Mapping[str, Any], catalog: Catalog, view: PlainView | None, path: Path
) -> None:
    def illustrated(entries: Sequence[Any]) -> list[tuple[Any, str]]:
        return [*zip(entries, pictures(catalog, [each["row"] for each in entries], view), strict=True)]

    changed = figures.get("changed", [])
    write_html(
        path,
        "evaluation.html",
        data=catalog.name,
        warnings=figures["warnings"],
        tables=list(evaluation_tables(figures, catalog.form.noun)),
        mistakes=illustrated(figures["mistakes"]),
        changes=illustrated(changed[:_CHANGES_SHOWN]),
        changed=len(changed),
        wrong=round(figures["images"] * (1 - figures["accuracy"])),
    )
