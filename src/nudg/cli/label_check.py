"""The part of `nudg inspect` that `--labels` adds."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nudg.cli.console import say, say_table

if TYPE_CHECKING:
    from nudg.data.catalog import Catalog
    from nudg.data.loading import DataSpec

_SHOWN = 10


def check_labels(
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
    given = {"image_size": image_size, "device": device} | ({"backbone": backbone} if backbone else {})
    suspects = find_suspects(catalog, backbone_settings(given))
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
        rows = suspects[["path", "label", "suggested"]].head(_SHOWN).to_numpy().tolist()
        say()
        say_table(["Likeliest to be wrong", "Label", "Looks like"], rows, text_columns=3)
        say(f"\nThe page: {page}\n{advice}")
    return {"suspects": suspects.to_dict("records"), "report": page, "manifest": table}
