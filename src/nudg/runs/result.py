"""A finished run, as `nudg.train` and `nudg.fit` return it."""

import html
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import pandas as pd

from nudg.base.escaping import printable
from nudg.base.files import read_document
from nudg.base.tables import Table, as_text
from nudg.runs.class_figures import class_facts
from nudg.runs.documents import FitResultDocument, ResultDocument
from nudg.runs.file_names import FIT_PAGE, MODEL, RESULT
from nudg.runs.headlines import accuracy_facts, describe_estimate


@dataclass(frozen=True, repr=False)
class Result:
    """What a run measured. Accuracies are fractions.

    Attributes:
        validation_accuracy: None if no class had an example to spare.
        target_accuracy: By held-out domain.
        stable_rank: Of the targets' features, or of the validation images' if there is no target.
        model: The folder to give to `nudg.load`.
        resumed_from_step: 0 if the run began afresh.
        details: The whole of the run's `result.json`.
    """

    method: str
    validation_accuracy: float | None
    target_accuracy: dict[str, float]
    stable_rank: float
    model: Path
    resumed_from_step: int
    details: dict[str, Any]

    shape: ClassVar[type[ResultDocument]] = ResultDocument

    @classmethod
    def read(cls, folder: Path, resumed_from_step: int | None = None) -> Self:
        stored = read_document(folder / RESULT, cls.shape)
        headline = (
            stored[key] for key in ("method", "validation_accuracy", "target_accuracy", "stable_rank")
        )
        resumed = stored["steps_trained"] if resumed_from_step is None else resumed_from_step
        return cls(*headline, folder / MODEL, resumed, stored)  # type: ignore[call-arg]

    def to_pandas(self) -> pd.DataFrame:
        """The accuracies, under the columns `role`, `domain`, `accuracy` and `worst_group_accuracy`.

        The role is `validation` for the source domains together, and `target` for each held-out domain.
        A fit adds a `held-out source` for each domain behind its estimate.
        """
        details, columns = self.details, ["role", "domain", "accuracy", "worst_group_accuracy"]
        rows = [
            ("validation", None, self.validation_accuracy, details.get("validation_worst_group_accuracy"))
        ]
        for name, scores in details["targets"].items():
            rows.append(("target", name, scores["accuracy"], scores.get("worst_group")))
        for name, accuracy in (details.get("estimate") or {}).get("domains", {}).items():
            rows.append(("held-out source", name, accuracy, None))
        return pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(columns[2:], float))

    def __repr__(self) -> str:
        """What the commands print."""
        return as_text(self._table())

    def _repr_html_(self) -> str:
        table = self._table()
        rows = "".join(
            f'<tr><th style="text-align: left">{_escaped(name)}</th><td>{_escaped(value)}</td></tr>'
            for name, value in [table.header, *table.rows]
        )
        notes = "".join(f"<p>{_escaped(note)}</p>" for note in table.notes)
        # The classes keep a notebook from reading users' names as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore"><table>{rows}</table>{notes}</div>'

    def _table(self) -> Table:
        details = self.details
        rows = [*accuracy_facts(details), ("Stable rank", f"{self.stable_rank:.2f}")]
        if window := details["averaged_steps"]:
            rows.append(("Averaged steps", f"{window[0]} to {window[1]}"))
        else:
            rows.append(("Chosen step", str(details["chosen_step"])))
        notes = [f"Note: {note}" for note in details["notes"]]
        if details["departures"]:
            notes.append(f"Departures from the protocol: {'; '.join(details['departures'])}.")
        notes += [*(f"Warning: {warning}" for warning in details["warnings"]), f"Model: {self.model}"]
        if estimate := details.get("estimate"):
            notes += ["", f"On a new domain like these, expect {describe_estimate(estimate)}."]
            notes += [f"  {name}: {value}" for name, value in class_facts(estimate)]
        return Table("", [self.method, ""], rows, notes)


@dataclass(frozen=True, repr=False)
class Fit(Result):
    """The final model's result, with what the held-out sources said."""

    shape = FitResultDocument

    @property
    def page(self) -> Path:
        """One HTML file with the recipes, the stress tests, each class's recall and the mistakes."""
        return self.model.parent / FIT_PAGE

    @property
    def estimate(self) -> dict[str, Any] | None:
        """The accuracy to expect on a new domain: `mean`, `low`, `high`, `worst_domain` and `domains`.

        It is None if no domain could be held out, and `details["notes"]` then says why.
        """
        return self.details["estimate"]


def _escaped(text: str) -> str:
    return html.escape(printable(text))
