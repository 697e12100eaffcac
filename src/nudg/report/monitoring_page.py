"""What `monitor` found, in sentences and as a page in which its picks can be labelled."""

import base64
import hashlib
import os
from contextlib import suppress
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from nudg.base.sampling_error import describe_interval
from nudg.base.seeds import digest
from nudg.base.tables import Table
from nudg.data.images.decoding import UnreadableImageError, decode
from nudg.models.classifier import Classifier
from nudg.monitoring.shift import USUAL
from nudg.monitoring.verdict import Shown, Verdict
from nudg.report.examples import training_examples
from nudg.report.html import write_html
from nudg.report.thumbnails import data_address

_LABELS_SHOWN = 30
# The longer side, in pixels, of a pick, of a novel image and of a class's example.
_LARGE, _SMALL, _TINY = 720, 224, 96
# With more classes, only the picks' likeliest have examples.
_MOST_ILLUSTRATED = 300


def findings(verdict: Verdict, noun: str) -> list[str]:
    these = f"these {verdict.images:,} {noun}s" if verdict.images > 1 else f"this {noun}"
    if verdict.measured:
        accuracy = (
            f"On the {verdict.labelled:,} labelled, the accuracy is {describe_interval(verdict.measured)}."
        )
    elif verdict.estimate:
        sentence = "Expect an accuracy of {mean:.1%}, likely between {low:.1%} and {high:.1%}."
        accuracy = sentence.format_map(verdict.estimate)
    else:
        accuracy = "Their accuracy cannot be told without labels."
    return [
        f"There is {'a' if verdict.shifted else 'no'} clear shift from the training data to {these}.",
        accuracy,
        f"The novel share is {verdict.novel_share:.0%}. Data like the training data gives {1 - USUAL:.0%}.",
    ]


def write_monitoring_page(verdict: Verdict, title: str, model: Classifier, path: Path) -> None:
    def picture(source: Any, side: int) -> str:
        with suppress(UnreadableImageError):  # In a folder that is in use, it may be gone by now.
            if model.view:
                return data_address(np.asarray(decode(source, side, model.view.levels)[0]), side)
        return ""

    picks, noun = [(each, picture(each.source, _LARGE)) for each in verdict._picked], model.form.noun
    likely = {name for each in verdict._picked for name, _ in each.top}
    illustrated = model.classes if len(model.classes) <= _MOST_ILLUSTRATED else likely
    examples = training_examples(model.folder, illustrated) if picks and model.view and model.folder else {}
    labelled = verdict._site.labelled
    # The saved table has the labels and subjects that were given too, so that one file holds them all.
    given = labelled.by_input if labelled else {}
    classes = labelled.classes if labelled else model.classes
    task = {
        "classes": [
            {"name": name, "examples": [picture(each, _TINY) for each in examples.get(name, ())]}
            for name in classes
        ],
        "picks": [_pick(each, address, model) for each, address in picks],
        "given": [(_path(name, model), label, "", subject) for name, (label, subject) in given.items()],
    }
    script = (resources.files("nudg.report") / "templates/labelling.js").read_text(encoding="utf-8")
    rows = [(label, f"{count:,}", f"{count / verdict.images:.1%}") for label, count in verdict.labels.items()]
    write_html(
        path,
        "monitoring.html",
        data=title,
        findings=findings(verdict, noun),
        notes=verdict.notes,
        to_label=picks,
        task=task,
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        most_novel=[(each, picture(each.source, _SMALL)) for each in verdict._most_novel],
        labels=Table("", ["Label", f"{noun.capitalize()}s", "Share"], rows).first(_LABELS_SHOWN),
    )


def _pick(shown: Shown, picture: str, model: Classifier) -> dict[str, Any]:
    """The browser keeps its label under `key`, which changes with the content: a name may be used again."""
    content = picture if model.view else repr(shown.source.tolist())
    path = _path(str(shown.name), model)
    return {"path": path, "top": shown.top, "key": f"nudg {digest(path + content):016x}"}


def _path(name: str, model: Classifier) -> str:
    """The table may be saved anywhere, so a file's is absolute."""
    return os.path.abspath(name) if model.view else name  # noqa: PTH100 - `resolve` would follow links.
