"""`nudg monitor`."""

from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import Option

from nudg.base.errors import RunError, UsageError
from nudg.cli.console import say, say_json
from nudg.cli.options import ModelAndInputs, Page, page_file
from nudg.data.cache.location import keep_page

if TYPE_CHECKING:
    from nudg.monitoring.verdict import Verdict


def monitor(
    given: ModelAndInputs,
    fail_below: Annotated[
        str | None,
        Option(
            help="Exit with 1 if the expected accuracy is lower or unknown: 0.9 or 90%.", metavar="ACCURACY"
        ),
    ] = None,
    to_label: Annotated[int, Option(min=0, help="How many images to pick for labelling.")] = 20,
    out: Page = None,
) -> None:
    """For unlabelled images: have they shifted, what accuracy to expect, and which to label first."""
    from nudg.models.saving import load_with_cache
    from nudg.report.monitoring_page import findings, write_monitoring_page

    least = None if fail_below is None else _as_accuracy(fail_below)
    out = page_file(out, "monitoring.html", given.places)
    classifier = load_with_cache(given.model, given.device, given.backbone)
    verdict = classifier.monitor(
        given.paths, to_label=to_label, path_column=given.path_column, image_root=given.image_root
    )
    noun, (first, *others) = classifier.form.noun, given.paths
    title = first.resolve().name + (f" and {len(others):,} more" if others else "")
    write = partial(write_monitoring_page, verdict, title, noun, classifier.view)
    page = keep_page(out, f"monitoring/{given.page_name}", write)
    say_json({name: value for name, value in vars(verdict).items() if name[0] != "_"} | {"report": page})
    say("\n".join([*findings(verdict, noun), *verdict.notes]))
    if verdict.to_label:
        say("\nLabel these first:")
    for name in verdict.to_label:
        say(f"  {name}")
    if page:
        say(f"\nThe page: {page}")
    if least is not None:
        _require(verdict, least)


def _require(verdict: "Verdict", least: float) -> None:
    """A gate must not pass for want of evidence."""
    from nudg.monitoring.trust import FEW

    if verdict.estimate is None:
        raise RunError(f"There is no estimate, so the gate fails. {verdict.notes[0]}")
    is_few, usable = verdict.images < FEW, verdict.images / (verdict.images + verdict.unusable)
    if (expected := usable * verdict.estimate["low" if is_few else "mean"]) < least:
        how = ", at the low end for so few" if is_few else ""
        if usable < 1:
            how += ", with the unusable counted as wrong"
        raise RunError(f"The expected accuracy is {expected:.2%}{how}. That is below {least:.2%}.")


def _as_accuracy(text: str) -> float:
    with suppress(ValueError):
        if 0 <= (value := float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)) <= 1:
            return value
    raise UsageError(f"--fail-below takes a fraction or a percentage, such as 0.9 or 90%, not '{text}'.")
