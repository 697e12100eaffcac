"""What a comparison found, in one sentence that claims no more than the verdicts do."""

from nudg.analysis.rules import RULES
from nudg.analysis.statistics import Difference
from nudg.analysis.summary import DatasetResults, Row, Summary
from nudg.report.comparison.wording import METRICS, counted, listed

_NAMED = 3


def answer(summary: Summary) -> str:
    if not summary.datasets:
        return "There is no answer yet, since no run could enter a table."
    several = len(summary.datasets) > 1
    clauses = _across(summary.datasets) if several else _within(summary.datasets[0])
    if summary.left_out:
        clauses.append(f"this leaves out {counted([len(summary.left_out)], 'run')}")
    return _sentence(clauses, summary.selection)


def dataset_answer(dataset: DatasetResults, selection: str) -> str:
    return _sentence(_within(dataset), selection)


def _sentence(clauses: list[str], selection: str) -> str:
    caveat = [f"models were selected by {RULES[selection]}"] if selection == "oracle" else []
    return "; ".join(clauses + caveat) + "."


def _metric(dataset: DatasetResults) -> str:
    """What the models were selected for."""
    by_group = dataset.example.settings.get("select_by") == "worst-group"
    return [metric for metric in dataset.metrics if by_group or metric != "worst_group"][-1]


def _within(dataset: DatasetResults) -> list[str]:
    metric, (baseline, *others) = _metric(dataset), dataset.rows
    level, differences = dataset.average(baseline, metric), dataset.differences(metric)
    if not level:
        return [f"On {dataset.name}, there is no answer yet: {baseline.label} has no trial with every target"]
    score = f"{baseline.label} has {level.mean:.1%} held-out {METRICS[metric]}"
    if differences:
        clauses = [f"On {dataset.name}, where {score}, {_findings(differences, baseline.label)}"]
    else:
        clauses = [f"On {dataset.name}, {score} over {counted([len(level.by_trial)], 'trial')}"]
    judged = {row.label for row, _ in differences}
    if unjudged := [row.label for row in others if row.label not in judged]:
        clauses.append(f"too few runs have finished to judge {listed(unjudged, _NAMED)}")
    return clauses if others else [*clauses, "there is no other method to set against it"]


def _findings(differences: list[tuple[Row, Difference]], baseline: str) -> str:
    parts = [f"show {shown}"] if (shown := _shown(differences)) else []
    if undecided := [row.label for row, lead in differences if lead.verdict == "cannot tell"]:
        parts.append(f"cannot tell {listed(undecided, _NAMED)} from {baseline}")
    return f"{counted([lead.trials for _, lead in differences], 'trial')} {', but '.join(parts)}"


def _shown(differences: list[tuple[Row, Difference]]) -> str:
    by_size = sorted(differences, key=lambda pair: -abs(pair[1].mean))
    shown = []
    for verdict in ("better", "worse"):
        if told := {row.label: abs(lead.mean) for row, lead in by_size if lead.verdict == verdict}:
            points = [f"{100 * size:.1f}" for size in told.values()]
            by = listed(points) if len(points) <= _NAMED + 1 else f"{points[-1]} to {points[0]}"
            verb = "are" if len(told) > 1 else "is"
            shown.append(f"that {listed(list(told), _NAMED)} {verb} {verdict} by {by} points")
    return " and ".join(shown)


def _across(datasets: list[DatasetResults]) -> list[str]:
    """Holm's correction stops at the edge of a table, so verdicts are listed and never pooled."""
    clauses = [
        f"{each.name} shows {shown}, against the {METRICS[_metric(each)]} of {each.rows[0].label}"
        for each in datasets
        if (shown := _shown(each.differences(_metric(each))))
    ]
    clauses.append(f"the trials show no {'other ' if clauses else ''}difference beyond chance")
    return [f"Of {len(datasets)} data sets, each judged alone, {clauses[0]}", *clauses[1:]]
