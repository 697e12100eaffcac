"""`nudg monitor`."""

from functools import partial
from typing import Annotated

from typer import Option

from nudg.base.errors import RunError, as_fraction
from nudg.cli.console import say, say_json
from nudg.cli.options import LabelFlags, ModelAndInputs, Page, Precision, page_file
from nudg.data.cache.location import keep_page


def monitor(
    given: ModelAndInputs,
    label_flags: LabelFlags,
    fail_below: Annotated[
        str | None,
        Option(help="Exit with 1 if the accuracy may be lower: 0.9 or 90%.", metavar="ACCURACY"),
    ] = None,
    to_label: Annotated[int, Option(min=0, help="How many images to pick for labelling.")] = 20,
    out: Page = None,
    precision: Precision = "auto",
) -> None:
    """For new images: have they shifted, what is the accuracy, and a page in which to label a few."""
    from nudg.models.saving import load_with_cache
    from nudg.monitoring.gate import Gate, gate
    from nudg.report.monitoring_page import findings, write_monitoring_page

    least = None if fail_below is None else as_fraction(fail_below, "--fail-below")
    out = page_file(out, "monitoring.html", [*given.places, *filter(None, [label_flags.labels])])
    classifier = load_with_cache(given.model, given.device, given.backbone, precision)
    verdict = classifier.monitor(
        given.paths,
        to_label=to_label,
        path_column=given.path_column,
        image_root=given.image_root,
        **label_flags.arguments(),
    )
    decision = Gate(None) if least is None else gate(verdict, least)
    first, *others = given.paths
    title = first.resolve().name + (f" and {len(others):,} more" if others else "")
    write = partial(write_monitoring_page, verdict, title, classifier)
    page = keep_page(out, f"monitoring/{given.page_name}", write)
    public = {name: value for name, value in vars(verdict).items() if name[0] != "_"}
    say_json(public | {"more_labels": decision.more_labels, "report": page})
    say("\n".join([*findings(verdict, classifier.form.noun), *verdict.notes]))
    if verdict.to_label:
        say("\nLabel these, in the page or in a table of your own:")
    for name in verdict.to_label:
        say(f"  {name}")
    if page:
        say(f"\nThe page: {page}")
    if decision.failure:
        raise RunError(decision.failure)
