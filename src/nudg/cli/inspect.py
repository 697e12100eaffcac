"""`nudg inspect`."""

import dataclasses
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from nudg.cli.console import say, say_json, say_table
from nudg.cli.options import Data, DataFlags, Json
from nudg.data.cache.location import keep_by_product

if TYPE_CHECKING:
    from nudg.data.catalog import Catalog

_PROBLEMS_SHOWN, _CLASSES_SHOWN = 25, 100


def inspect(
    data: Data,
    data_flags: DataFlags,
    out: Annotated[
        Path | None, Option(help="A PNG file or a folder for the contact sheet, with augmented images too.")
    ] = None,
    image_size: Annotated[
        int, Option(min=8, max=4096, help="The network's image size, for the sheet.")
    ] = 224,
    json: Json = False,
) -> None:
    """Count images by class and domain, list every problem with its fix, and draw a contact sheet."""
    from nudg.data.checks.problems import raise_errors
    from nudg.data.loading import DataSpec, inspect_data, refuse_output_inside

    spec = DataSpec.of(data, **data_flags.arguments())
    if out:
        refuse_output_inside(spec, out)
    catalog = inspect_data(spec)
    sheet = _contact_sheet(catalog, image_size, out) if len(catalog) else None
    if json:
        say_json(
            {
                "images": len(catalog),
                "classes": catalog.classes,
                "domains": catalog.counts("domain", "label"),
                "splits": {
                    name: sum(counts.values())
                    for name, counts in catalog.counts("split", "label").items()
                    if name
                },
                "groups": _groups_by_split(catalog),
                "problems": [dataclasses.asdict(problem) for problem in catalog.problems],
                "contact_sheet": sheet,
            }
        )
    else:
        _say_counts(catalog)
        _say_problems(catalog)
        if sheet:
            say(f"\nContact sheet: {sheet}")
    raise_errors(catalog.problems)


def _contact_sheet(catalog: "Catalog", image_size: int, out: Path | None) -> Path | None:
    from nudg.report.sheet import write_contact_sheet

    write = partial(write_contact_sheet, catalog, image_size)
    if out is None:
        return keep_by_product(f"sheets/{catalog.fingerprint}.png", write)
    write(path := out if out.suffix.lower() == ".png" else out / "contact-sheet.png", augmented=True)
    return path


def _groups_by_split(catalog: "Catalog") -> dict[str, dict[str, int]]:
    counts = {
        split or "all": {group: count for group, count in groups.items() if group}
        for split, groups in catalog.counts("split", "group").items()
    }
    return {split: groups for split, groups in counts.items() if groups}


def _say_counts(catalog: "Catalog") -> None:
    domains = catalog.counts("domain", "label")
    say(
        f"{catalog.name}: {len(catalog):,} usable images. Classes: {len(catalog.classes):,}. "
        f"Domains: {len(domains):,}."
    )
    sections = [("Class", catalog.classes, domains)] if len(catalog) else []
    if catalog.groups:
        sections.append(("Group", catalog.groups, _groups_by_split(catalog)))
    for title, names, columns in sections:
        rows = [
            [name, *(counts.get(name, 0) for counts in columns.values())] for name in names[:_CLASSES_SHOWN]
        ]
        totals = ["Total", *(sum(counts.values()) for counts in columns.values())]
        say()
        say_table([title, *columns], [*rows, totals])
        if len(names) > _CLASSES_SHOWN:
            say(f"...and {len(names) - _CLASSES_SHOWN:,} more; --json lists them all.")


def _say_problems(catalog: "Catalog") -> None:
    from nudg.data.checks.problems import by_kind

    if not catalog.problems:
        say("\nNo problems found.")
    for group in by_kind(catalog.problems):
        say(f"\n{group[0].severity.capitalize()}: {group[0].kind} ({len(group):,})")
        for problem in group[:_PROBLEMS_SHOWN]:
            say(f"  {problem}")
        if len(group) > _PROBLEMS_SHOWN:
            say(f"  ...and {len(group) - _PROBLEMS_SHOWN:,} more; --json lists them all.")
