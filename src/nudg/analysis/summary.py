"""From a folder of runs to the figures of its tables."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from nudg.analysis.comparable import comparable_rows, varied_settings
from nudg.analysis.reading import COMPARISON, LeftOut, Run, read_runs
from nudg.analysis.rules import RULES, Pick, pick_within
from nudg.analysis.statistics import Cell, Difference, average_cell, paired_differences
from nudg.base.errors import unknown
from nudg.base.files import read_document
from nudg.methods.names import BASELINES, MethodName
from nudg.runs.documents import ComparisonDocument


@dataclass(frozen=True)
class Row:
    """A method on one data set.

    Attributes:
        label: The method, with its NU weight if the table has it at several.
        tried: The best model of every draw, in every target and trial.
    """

    label: str
    method: str
    nu: float
    tried: Sequence[Pick]

    @cached_property
    def picks(self) -> dict[tuple[str, int], Pick]:
        """The selected model, by target and trial. Ties go to the largest draw."""
        rising = sorted(self.tried, key=lambda pick: (pick.run.trial, pick.score, pick.run.draw))
        return {(pick.run.targets[0], pick.run.trial): pick for pick in rising}

    def picks_for(self, target: str) -> dict[int, Pick]:
        return {trial: pick for (name, trial), pick in self.picks.items() if name == target}

    @property
    def is_searched(self) -> bool:
        return any(pick.run.draw for pick in self.tried)

    @property
    def draw_counts(self) -> set[int]:
        """The size of its search, which differs between targets and trials if some runs are missing."""
        return set(Counter((pick.run.targets, pick.run.trial) for pick in self.tried).values())

    @cached_property
    def varied(self) -> dict[str, list[Any]]:
        return varied_settings([pick.run for pick in self.tried]) if self.is_searched else {}

    def has_chosen(self, pick: Pick) -> bool:
        return self.picks[pick.run.targets[0], pick.run.trial] is pick

    @property
    def runs(self) -> list[Run]:
        return [pick.run for pick in self.picks.values()]

    def cell(self, target: str, metric: str) -> Cell | None:
        values = {trial: pick.value(metric) for trial, pick in self.picks_for(target).items()}
        known = {trial: value for trial, value in values.items() if value is not None}
        return Cell(known) if known else None


@dataclass(frozen=True)
class DatasetResults:
    """One data set's table. A metric is a figure of a target, such as `accuracy` or `stable_rank`."""

    name: str
    targets: list[str]
    rows: list[Row]

    @property
    def example(self) -> Run:
        """Any of its runs, for the facts that they all share."""
        return min(self.rows, key=lambda row: row.method in BASELINES).runs[0]

    @property
    def metrics(self) -> list[str]:
        """Those that get tables. The data's rare classes and groups each add one."""
        has_rare_classes = any(run.result.get("rare_classes") for row in self.rows for run in row.runs)
        has_groups = any(self.rows[0].cell(target, "worst_group") for target in self.targets)
        applies = {"accuracy": True, "balanced_accuracy": has_rare_classes, "worst_group": has_groups}
        return [metric for metric in applies if applies[metric]]

    @property
    def sweeps(self) -> dict[str, list[Row]]:
        """The rows of each method that was run at several NU weights."""
        counts = Counter(row.method for row in self.rows)
        return {name: [row for row in self.rows if row.method == name] for name in counts if counts[name] > 1}

    def average(self, row: Row, metric: str = "accuracy") -> Cell | None:
        return average_cell([row.cell(target, metric) for target in self.targets])

    def worst_domain(self, row: Row, metric: str = "accuracy") -> tuple[str, Cell] | None:
        cells = {target: cell for target in self.targets if (cell := row.cell(target, metric))}
        return min(cells.items(), key=lambda item: item[1].mean) if len(cells) == len(self.targets) else None

    def differences(self, metric: str = "accuracy") -> list[tuple[Row, Difference]]:
        """Each row against the first, over the trials that both have in full."""
        baseline = self.average(self.rows[0], metric)
        paired = []
        for row in self.rows[1:]:
            own = self.average(row, metric)
            if own and baseline and (trials := sorted(own.by_trial.keys() & baseline.by_trial.keys())):
                paired.append((row, [own.by_trial[trial] - baseline.by_trial[trial] for trial in trials]))
        differences = paired_differences([lead for _, lead in paired])
        return list(zip([row for row, _ in paired], differences, strict=True))


@dataclass(frozen=True)
class Summary:
    selection: str
    datasets: list[DatasetResults]
    left_out: LeftOut


def summarise(root: Path, selection: str = "source", baseline: str | None = None) -> Summary:
    """The baseline is the first method that the comparison named, or else ERM."""
    if selection not in RULES:
        raise unknown("selection rule", selection, RULES)
    runs, left_out = read_runs(root)
    file = root / COMPARISON
    stored = read_document(file, ComparisonDocument) if file.exists() else {"methods": [], "data": {}}
    planned = list(stored["methods"])
    order = planned or ["erm"]
    if baseline:
        order = [str(MethodName.parse(baseline)), *order]
        if order[0] not in (methods := {run.method for run in runs}):
            raise unknown("baseline", baseline, sorted(methods))

    by_dataset: dict[str, list[Run]] = {name: [] for name in stored["data"]}
    for run in runs:
        by_dataset.setdefault(run.dataset, []).append(run)
    datasets = []
    for name, own in by_dataset.items():
        grouped = comparable_rows(own, left_out, planned)
        weights, rows = Counter(method for method, _ in grouped), []
        for method, nu in sorted(grouped, key=lambda key: ([*order, key[0]].index(key[0]), key)):
            if tried := _tried(grouped[method, nu], selection, left_out):
                label = f"{method} (nu {nu:g})" if weights[method] > 1 else method
                rows.append(Row(label, method, nu, tried))
        if rows:
            targets = [each for each in rows[0].runs[0].domains if any(row.picks_for(each) for row in rows)]
            datasets.append(DatasetResults(name, targets, rows))
    return Summary(selection, datasets, left_out)


def _tried(runs: Sequence[Run], selection: str, left_out: LeftOut) -> list[Pick]:
    """The best model of each run that the rule can judge."""
    singles = [run for run in runs if len(run.targets) == 1]
    pairs = {(frozenset(run.targets), run.trial, run.draw): run for run in runs if len(run.targets) == 2}
    for run in runs:
        if len(run.targets) > (2 if singles else 1):
            left_out[run.folder] = "it holds out several domains at once"
    tried = []
    for run in sorted(singles, key=lambda run: (run.targets, run.trial, run.draw)):
        if pick := pick_within(selection, run, pairs):
            tried.append(pick)
        else:
            advice = "compare with that rule, in a new --out"
            left_out[run.folder] = f"it lacks the scores that the {selection} rule needs; {advice}"
    return tried
