"""A finished run, as `nudg.train` and `nudg.fit` return it."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

from nudg.base.files import read_document
from nudg.runs.documents import FitResultDocument, ResultDocument
from nudg.runs.file_names import MODEL, RESULT


@dataclass(frozen=True)
class Result:
    """What a run measured. Accuracies are fractions.

    Attributes:
        target_accuracy: By held-out domain.
        stable_rank: Of the targets' features, or of the validation images' if there is no target.
        model: The folder to give to `nudg.load`.
        resumed_from_step: 0 if the run began afresh.
        details: The whole of the run's `result.json`.
    """

    method: str
    validation_accuracy: float
    target_accuracy: dict[str, float]
    stable_rank: float
    model: Path
    resumed_from_step: int
    details: dict[str, Any] = dataclasses.field(repr=False)

    shape: ClassVar[type[ResultDocument]] = ResultDocument

    @classmethod
    def read(cls, folder: Path, resumed_from_step: int | None = None) -> Self:
        stored = read_document(folder / RESULT, cls.shape)
        headline = (
            stored[key] for key in ("method", "validation_accuracy", "target_accuracy", "stable_rank")
        )
        resumed = stored["steps_trained"] if resumed_from_step is None else resumed_from_step
        return cls(*headline, folder / MODEL, resumed, stored)  # type: ignore[call-arg]


@dataclass(frozen=True)
class Fit(Result):
    """The final model's result, with what the held-out sources said."""

    shape = FitResultDocument

    @property
    def estimate(self) -> dict[str, Any] | None:
        """The accuracy to expect on a new domain: `mean`, `low`, `high`, `worst_domain` and `domains`.

        It is None if no domain could be held out, and `details["notes"]` then says why.
        """
        return self.details["estimate"]
