"""DomainBed's three rules for picking one model from a search (Gulrajani and Lopez-Paz, ICLR 2021)."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from nudg.analysis.reading import Candidate, Run

RULES = {
    "source": "validation on the source domains",
    "leave-one-out": "leaving out each source domain in turn",
    "oracle": "the ORACLE, which looks at the target and so flatters every figure",
}

# The runs of one row that hold out two domains, by those domains, their trial and their draw.
PairRuns = Mapping[tuple[frozenset[str], int, int], Run]


@dataclass(frozen=True)
class Pick:
    """The model that a rule prefers within one run, and the score that the rule gave it."""

    run: Run
    candidate: Candidate
    score: float

    @property
    def details(self) -> Mapping[str, Any]:
        """The fuller figures of the target, which a run keeps only for the model that it chose itself."""
        is_own_choice = self.candidate.step in (None, self.run.result.get("chosen_step"))
        return self.run.result["targets"][self.run.targets[0]] if is_own_choice else {}

    @property
    def precedes_nu(self) -> bool:
        window, settings = self.run.result.get("averaged_steps"), self.run.settings
        last = window[1] if window else self.candidate.step
        delay = max(settings.get("nu_delay", -1), settings.get("warm_start_steps", 0) - 1)
        return bool(settings["nu"]) and last is not None and last <= delay

    def value(self, metric: str) -> float | None:
        return self.candidate.held_out[self.run.targets[0]].get(metric, self.details.get(metric))


def pick_within(rule: str, run: Run, pairs: PairRuns) -> Pick | None:
    """Choose in a run that holds out one target. Ties go to the earliest step."""
    best = max(_scores(rule, run, pairs), key=lambda scored: scored[0], default=None)
    return Pick(run, best[1], best[0]) if best else None


def _scores(rule: str, run: Run, pairs: PairRuns) -> Iterator[tuple[float, Candidate]]:
    (target,) = run.targets
    if rule == "source":
        yield from ((candidate.score, candidate) for candidate in run.candidates)
    elif rule == "oracle":
        if (score := run.candidates[-1].held_out[target]["oracle"]) is not None:
            yield score, run.candidates[-1]
    elif run.settings.get("track_targets", True):
        # A fold of many domains takes turns with the other folds, and a domain with its sources.
        turns = [name for name in run.folds if name != target] if target in run.folds else run.sources
        others = {name: pairs.get((frozenset({target, name}), run.trial, run.draw)) for name in turns}
        by_step = [
            {each.step: each.held_out[name]["accuracy"] for each in (pair.candidates if pair else ())}
            for name, pair in others.items()
        ]
        for candidate in run.candidates:
            if all(candidate.step in accuracies for accuracies in by_step):
                yield fmean(accuracies[candidate.step] for accuracies in by_step), candidate
