"""`nudg inspect`."""

import dataclasses
import shlex
import statistics
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from nudg.base.errors import UsageError
from nudg.base.ownership import require_replaceable
from nudg.cli.console import say, say_json, say_table
from nudg.cli.options import Data, DataFlags, Device
from nudg.data.cache.location import keep_page

if TYPE_CHECKING:
    from nudg.data.catalog import Catalog
    from nudg.data.loading import DataSpec

_PROBLEMS_SHOWN, _CLASSES_SHOWN, _DOMAINS_SHOWN, _SUSPECTS_SHOWN = 25, 100, 10, 10
_WIDEST_TABLE = 110

Counts = dict[str, dict[str, int]]


def inspect(
    data: Data,
    data_flags: DataFlags,
    out: Annotated[
        Path | None,
        Option(help="A folder for what it writes, or a PNG file. The sheet then has augmented images too."),
    ] = None,
    image_size: Annotated[int, Option(min=8, max=4096, help="The network's image size.")] = 224,
    labels: Annotated[
        bool, Option("--labels", help="Also find the labels that are likeliest to be wrong.")
    ] = False,
    backbone: Annotated[str | None, Option(help="For --labels, in place of the default backbone.")] = None,
    device: Device = "auto",
) -> None:
    """Count images by class and domain, list every problem with its fix, and draw a contact sheet."""
    from nudg.data.catalog import build_catalog
    from nudg.data.checks.problems import raise_errors
    from nudg.data.loading import DataSpec, list_data, refuse_output_inside
    from nudg.report.sheet import write_contact_sheet

    spec = DataSpec.of(data, **data_flags.arguments())
    if backbone and not labels:
        raise UsageError("--backbone is for the check of the labels. Add --labels.")
    listing, benchmark = list_data(spec)
    if labels:
        from nudg.studies.label_check import require_few_classes

        require_few_classes(listing)
    file = out if out is None or out.suffix.lower() == ".png" else out / "contact-sheet.png"
    if out and file:
        refuse_output_inside(spec, out, listing)
        require_replaceable(file)
    catalog = build_catalog(listing, benchmark)
    write = partial(write_contact_sheet, catalog, image_size, augmented=file is not None)
    has_images = len(catalog) and catalog.form.is_images
    sheet = keep_page(file, f"sheets/{catalog.fingerprint}.png", write) if has_images else None
    say(catalog.listing.describe())
    _say_counts(catalog)
    _say_problems(catalog)
    if sheet:
        say(f"\nContact sheet: {sheet}")
    splits = catalog.counts("split", "label")
    say_json(
        {
            "reading": catalog.listing.describe(),
            "images": len(catalog),
            "classes": catalog.classes,
            "domains": catalog.counts("domain", "label"),
            "splits": {name: sum(counts.values()) for name, counts in splits.items() if name},
            "groups": _groups_by_split(catalog),
            "subjects": len(set(catalog.table["subject"]) - {""}),
            "problems": [dataclasses.asdict(problem) for problem in catalog.problems],
            "contact_sheet": sheet,
            **(_check_labels(spec, catalog, out, backbone, image_size, device) if labels else {}),
        }
    )
    raise_errors(catalog.problems)


def _groups_by_split(catalog: "Catalog") -> Counts:
    counts = {
        split or "all": {group: count for group, count in groups.items() if group}
        for split, groups in catalog.counts("split", "group").items()
    }
    return {split: groups for split, groups in counts.items() if groups}


def _say_counts(catalog: "Catalog") -> None:
    domains = catalog.counts("domain", "label")
    say(
        f"{catalog.name}: {len(catalog):,} usable {catalog.form.noun}s. Classes: {len(catalog.classes):,}. "
        f"Domains: {len(domains):,}."
    )
    width = max(map(len, ["Class", *catalog.classes])) + sum(max(len(name), 5) + 2 for name in domains)
    if len(domains) > 6 and width > _WIDEST_TABLE:
        _say_many_domains(catalog.counts("label", "domain"), domains)
    elif len(catalog):
        _say_crossed("Class", catalog.classes, domains)
    if catalog.groups:
        _say_crossed("Group", catalog.groups, _groups_by_split(catalog))


def _say_crossed(title: str, names: list[str], columns: Counts) -> None:
    rows = [[name, *(counts.get(name, 0) for counts in columns.values())] for name in names]
    totals = ["Total", *(sum(counts.values()) for counts in columns.values())]
    say()
    rows.insert(min(len(rows), _CLASSES_SHOWN), totals)
    say_table([title, *columns], rows, most=_CLASSES_SHOWN + 1)


def _say_many_domains(classes: Counts, domains: Counts) -> None:
    """A row for each class and for each of the largest domains, where a column for each would not fit."""
    sizes = {name: sum(counts.values()) for name, counts in domains.items()}
    largest = {name: domains[name] for name in sorted(sizes, key=lambda name: -sizes[name])}
    for header, table, most in (
        (["Class", "Images", "Domains"], classes, _CLASSES_SHOWN),
        (["Domain", "Images", "Classes"], largest, _DOMAINS_SHOWN),
    ):
        say()
        say_table(header, [[name, sum(row.values()), len(row)] for name, row in table.items()], most=most)
    counts = sorted(sizes.values())
    say(f"Images in a domain: {counts[0]:,} to {counts[-1]:,}, median {statistics.median_low(counts):,}.")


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


def _check_labels(
    spec: "DataSpec", catalog: "Catalog", out: Path | None, backbone: str | None, image_size: int, device: str
) -> dict[str, Any]:
    """Says what it found, and gives its part of the JSON."""
    from nudg.data.checks.problems import raise_errors
    from nudg.data.loading import refuse_output_inside
    from nudg.report import label_page
    from nudg.runs.run_folder import default_folder, slug
    from nudg.studies.embedding import backbone_settings
    from nudg.studies.label_check import find_suspects

    raise_errors(catalog.problems)
    folder = out or default_folder(f"{slug(catalog.name)}-labels", catalog.fingerprint)
    folder = folder.parent if folder.suffix.lower() == ".png" else folder
    refuse_output_inside(spec, folder, catalog.listing)
    settings = backbone_settings({"backbone": backbone, "image_size": image_size, "device": device})
    suspects = find_suspects(catalog, settings)
    table = label_page.write_label_table(catalog, suspects, folder)
    page = label_page.write_label_page(catalog, suspects, table)
    advice = f"All are listed in {table}. The examples are not files, so correct them in the data itself."
    if place := label_page.whereabouts(catalog):
        command = f"nudg fit {shlex.quote(str(table))}"
        if catalog.outline.has_subjects:
            command += " --subject-column subject"
        if place == "archive":
            command += " --image-root FOLDER, where you have unpacked the archive"
        advice = f"Correct the label column of {table}, and train on that: {command}"
    say(f"\n{label_page.summary(catalog, suspects)}")
    if len(suspects):
        rows = suspects[["path", "label", "suggested"]].head(_SUSPECTS_SHOWN).to_numpy().tolist()
        say()
        say_table(["Likeliest to be wrong", "Label", "Looks like"], rows, text_columns=3)
        say(f"\nThe page: {page}\n{advice}")
    return {"suspects": suspects.to_dict("records"), "report": page, "manifest": table}
