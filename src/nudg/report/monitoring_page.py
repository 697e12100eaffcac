"""What `monitor` found, in sentences and as a page."""

from contextlib import suppress
from pathlib import Path

from nudg.base.tables import Table
from nudg.data.images.decoding import UnreadableImageError
from nudg.data.images.views import PlainView
from nudg.monitoring.shift import USUAL
from nudg.monitoring.verdict import Shown, Verdict
from nudg.report.html import write_html
from nudg.report.thumbnails import data_address

_LABELS_SHOWN = 30


def findings(verdict: Verdict, noun: str) -> list[str]:
    these = f"these {verdict.images:,} {noun}s" if verdict.images > 1 else f"this {noun}"
    shift, estimate = "a clear shift" if verdict.shifted else "no clear shift", verdict.estimate
    return [
        f"There is {shift} from the training data to {these}.",
        "Expect an accuracy of {mean:.1%}, likely between {low:.1%} and {high:.1%}.".format_map(estimate)
        if estimate
        else "Their accuracy cannot be told without labels.",
        f"The novel share is {verdict.novel_share:.0%}. Data like the training data gives {1 - USUAL:.0%}.",
    ]


def write_monitoring_page(
    verdict: Verdict, title: str, noun: str, view: PlainView | None, path: Path
) -> None:
    def with_picture(entry: Shown) -> tuple[Shown, str]:
        with suppress(UnreadableImageError):  # In a folder that is in use, it may be gone by now.
            return entry, data_address(view(entry.source)) if view else ""
        return entry, ""

    rows = [(label, f"{count:,}", f"{count / verdict.images:.1%}") for label, count in verdict.labels.items()]
    write_html(
        path,
        "monitoring.html",
        data=title,
        findings=findings(verdict, noun),
        notes=verdict.notes,
        to_label=[*map(with_picture, verdict._picked)],
        most_novel=[*map(with_picture, verdict._most_novel)],
        labels=Table("", ["Label", f"{noun.capitalize()}s", "Share"], rows).first(_LABELS_SHOWN),
    )
