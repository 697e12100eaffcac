"""What a fit found, as tables and as a page that shows its mistakes."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from nudg.base.tables import Table
from nudg.data.altered.view import AlteredView
from nudg.data.catalog import Catalog
from nudg.data.images.views import PlainView
from nudg.data.spelling import some_of
from nudg.report.html import write_html
from nudg.report.thumbnails import pictures
from nudg.runs.headlines import accuracy_facts, describe_estimate

_OF_RECIPES = {
    "accuracy": "On held-out sources",
    "balanced_accuracy": "Balanced",
    "worst_group": "Their worst groups",
    "unaltered": "Validation images",
    "stressed": "The same, under stress",
}
_CONFUSIONS_SHOWN = 20


def recipe_tables(details: Mapping[str, Any]) -> Iterator[Table]:
    """`details` is a fit's result."""
    recipes, baselines = details["recipes"] or details["stressed_recipes"], details["baselines"]
    notes = []
    if baselines and "zero-shot" not in baselines:
        notes = ["There is no zero-shot row, since this backbone reads no class names."]
    shown = [key for key in _OF_RECIPES if recipes and key in recipes[0]]
    rows = [
        [each["recipe"] + (" (chosen)" if each["chosen"] else ""), f"{each['nu']:g}"]
        + [f"{each[key]:.1%}" for key in shown]
        for each in recipes
    ]
    header = ["Recipe", "NU weight", *(_OF_RECIPES[key] for key in shown)]
    if details["recipes"]:
        rows += [[name, "", f"{value:.1%}", *[""] * (len(shown) - 1)] for name, value in baselines.items()]
        yield Table("", header, rows, notes)
    else:
        if rows:
            yield Table("", header, rows)
        if rows := [[name, f"{value:.1%}"] for name, value in baselines.items()]:
            yield Table("", ["Baseline", "On validation images"], rows, notes)
    if dropped := details["dropped"]:
        title = f"These gained too little on the default's hardest fold, {some_of(dropped[0]['held_out'])}:"
        gains = ["diverged" if each["gain"] is None else f"{100 * each['gain']:+.1f}" for each in dropped]
        rows = [[each["recipe"], f"{each['nu']:g}", gain] for each, gain in zip(dropped, gains, strict=True)]
        yield Table(title, ["Recipe", "NU weight", "Points gained there"], rows)


def stress_table(stress: Mapping[str, Any]) -> Table:
    rows = [["none", f"{stress['unaltered']:.1%}", ""]] + [
        [name, f"{test['accuracy']:.1%}", "breaks the model" if test["breaks"] else ""]
        for name, test in stress["tests"].items()
    ]
    note = (
        f"These are {stress['images']} validation images, altered. They do not tell a new domain's accuracy."
    )
    return Table("", ["Stress", "Accuracy", ""], rows, [note], ends_in_text=True)


def write_fit_page(details: Mapping[str, Any], catalog: Catalog, view: PlainView | None, path: Path) -> None:
    review, stress, estimate = details["review"], details["stress"], details["estimate"]
    tables, mistakes, examples = [], [], []
    if review:
        recalls = sorted((right / count, name, count) for name, (right, count) in review["classes"].items())
        rows = [[name, f"{recall:.1%}", f"{count:,}"] for recall, name, count in recalls]
        tables.append(Table("", ["Class", "Recall", "Examples"], rows))
        if rows := [[true, said, f"{count:,}"] for true, said, count in review["confusions"] if true != said]:
            tables.append(
                Table("", ["Class", "Mistaken for", "Examples"], rows[:_CONFUSIONS_SHOWN], text_columns=2)
            )
        places = [each["row"] for each in review["mistakes"]]
        found = zip(review["mistakes"], pictures(catalog, places, view), strict=True)
        mistakes = [(each | {"path": catalog.table["path"][each["row"]]}, address) for each, address in found]
    if stress and view:
        views = {"none": view} | {name: AlteredView(view, (name,)) for name in stress["tests"]}
        examples = [(name, *pictures(catalog, [stress["example"]], each)) for name, each in views.items()]
    write_html(
        path,
        "fit.html",
        data=catalog.name,
        expected=describe_estimate(estimate) if estimate else "",
        warnings=details["warnings"],
        notes=details["notes"],
        figures=Table("", [details["method"], ""], [*accuracy_facts(details)]),
        recipes=[*recipe_tables(details)],
        stress=stress_table(stress) if stress else None,
        examples=examples,
        tables=tables,
        mistakes=mistakes,
    )
