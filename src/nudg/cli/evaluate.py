"""`nudg evaluate`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from nudg.base.errors import UsageError, unknown
from nudg.base.progress import log
from nudg.base.seeds import seed_hash
from nudg.cli.console import say, say_json
from nudg.cli.options import Data, DataFlags, Device, Model, OwnBackbone, Page, Precision, page_file
from nudg.data.cache.location import keep_page


def evaluate(
    model: Model,
    data: Data,
    data_flags: DataFlags,
    target: Annotated[list[str] | None, Option(help="Score only this domain. Repeatable.")] = None,
    split: Annotated[
        str | None, Option(help="train, validation, test or all; test if the data has one.")
    ] = None,
    against: Annotated[
        Path | None, Option(help="An older model, to compare with image by image.", metavar="MODEL")
    ] = None,
    out: Page = None,
    backbone: OwnBackbone = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Score a model by domain, class and confidence, with intervals and a page of its worst mistakes."""
    import numpy as np

    from nudg.base.tables import as_text
    from nudg.data.catalog import build_catalog
    from nudg.data.loading import DataSpec, checked_listing, refuse_output_inside, usable
    from nudg.evaluation import saved_model
    from nudg.models.saving import load_with_cache, needs_own_network
    from nudg.report.evaluation_page import evaluation_tables, write_evaluation_page

    if against:  # Only one of the two may be of the user's own network.
        classifier, old = (
            load_with_cache(each, device, backbone if needs_own_network(each) else None, precision)
            for each in (model, against)
        )
    else:
        classifier, old = load_with_cache(model, device, backbone, precision), None
    spec = DataSpec.of(data, **data_flags.arguments())
    out, (listing, benchmark) = page_file(out, "evaluation.html"), checked_listing(spec)
    if out:
        refuse_output_inside(spec, out, listing)
    catalog = usable(build_catalog(listing, benchmark), to_train=False)
    table = catalog.table
    if target == ["test"] and "test" not in catalog.outline.domains:  # As `nudg train` calls it.
        if split not in (None, "test"):
            raise UsageError(f"--target test is the test split here, but --split is '{split}'. Give one.")
        target, split = None, "test"
    outline = catalog.outline
    for name in set(target or []) - {*outline.domains, *outline.folds}:
        raise unknown("domain", name, [*outline.domains, *outline.folds])
    chosen = table["domain"].isin(outline.members(target or outline.domains))
    splits = ["all", *sorted(set(table["split"][chosen]) - {""})]
    if split is None and "test" in splits:
        split = "test"
        log.info("Scoring the test split. Add --split all for every image.")
    if split not in (None, *splits):
        raise unknown("split", str(split), splits)
    if split not in (None, "all"):
        chosen &= table["split"] == split

    figures = saved_model.evaluate(classifier, catalog, np.flatnonzero(chosen), old)
    for warning in figures["warnings"]:
        log.warning("%s", warning)
    scored = seed_hash(model.resolve(), catalog.fingerprint, target, split, against and against.resolve())
    write = partial(write_evaluation_page, figures, catalog, classifier.view)
    page = keep_page(out, f"evaluations/{scored:08x}.html", write)
    say_json({**figures, "report": page})
    for table in evaluation_tables(figures, catalog.form.noun):
        say(f"{as_text(table)}\n")
    if page:
        say(f"The worst mistakes: {page}")
