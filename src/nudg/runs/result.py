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
from nudg.runs.file_names import MODEL, RESULT
from nudg.runs.headlines import accuracy_facts, describe_estimate, estimate_facts

# A role, a domain, its accuracy and that of its worst group.
_Score = tuple[str, str | None, float | None, float | None]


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
        frame = pd.DataFrame(self._scores(), columns=["role", "domain", "accuracy", "worst_group_accuracy"])
        return frame.astype({"accuracy": float, "worst_group_accuracy": float})

    def __repr__(self) -> str:
        """What the commands print."""
        remarks = (printable(f"{kind}: {remark}") for kind, remark in self._remarks())
        return "\n".join([as_text(Table("", [self.method, ""], self._figures())), *remarks])

    def _repr_html_(self) -> str:
        def cell(tag: str, text: str) -> str:
            return f'<{tag} style="text-align: left">{html.escape(printable(text))}</{tag}>'

        rows = "".join(f"<tr>{cell('th', name)}{cell('td', value)}</tr>" for name, value in self._shown())
        # The classes keep a notebook from reading users' names as mathematics.
        return f'<table class="tex2jax_ignore mathjax_ignore">{rows}</table>'

    def _scores(self) -> list[_Score]:
        worst_group = self.details.get("validation_worst_group_accuracy")
        return [
            ("validation", None, self.validation_accuracy, worst_group),
            *(
                ("target", name, scores["accuracy"], scores.get("worst_group"))
                for name, scores in self.details["targets"].items()
            ),
        ]

    def _figures(self) -> list[tuple[str, str]]:
        details = self.details
        rows = accuracy_facts(details)
        rows.append(("Stable rank", f"{self.stable_rank:.2f}"))
        if window := details["averaged_steps"]:
            return [*rows, ("Averaged steps", f"{window[0]} to {window[1]}")]
        return [*rows, ("Chosen step", str(details["chosen_step"]))]

    def _remarks(self) -> list[tuple[str, str]]:
        details = self.details
        remarks = [("Note", note) for note in details["notes"]]
        if details["departures"]:
            remarks.append(("Departures from the protocol", f"{'; '.join(details['departures'])}."))
        return [
            *remarks,
            *(("Warning", warning) for warning in details["warnings"]),
            ("Model", str(self.model)),
        ]

    def _shown(self) -> list[tuple[str, str]]:
        return [("Method", self.method), *self._figures(), *self._remarks()]


@dataclass(frozen=True, repr=False)
class Fit(Result):
    """The final model's result, with what the held-out sources said."""

    shape = FitResultDocument

    @property
    def estimate(self) -> dict[str, Any] | None:
        """The accuracy to expect on a new domain: `mean`, `low`, `high`, `worst_domain` and `domains`.

        It is None if no domain could be held out, and `details["notes"]` then says why.
        """
        return self.details["estimate"]

    def __repr__(self) -> str:
        if not self.estimate:
            return super().__repr__()
        lines = [f"On a new domain like these, expect {describe_estimate(self.estimate)}."]
        lines += [f"  {name}: {value}" for name, value in class_facts(self.estimate)]
        return "\n".join([super().__repr__(), "", *map(printable, lines)])

    def _scores(self) -> list[_Score]:
        domains = self.estimate["domains"] if self.estimate else {}
        return [
            *super()._scores(),
            *(("held-out source", name, value, None) for name, value in domains.items()),
        ]

    def _shown(self) -> list[tuple[str, str]]:
        return [*super()._shown(), *(estimate_facts(self.estimate) if self.estimate else [])]
