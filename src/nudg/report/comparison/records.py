"""A summary as the plain records behind `--json`, CSV and pandas."""

import dataclasses
from collections.abc import Iterator
from functools import partial
from typing import Any

from nudg.analysis.summary import DatasetResults, Summary
from nudg.base.tables import csv_text

_CSV_HEADER = (
    "dataset method nu target mean stderr trials metric selection baseline difference low high verdict "
    "stable_rank values"
)


def as_json(summary: Summary) -> dict[str, Any]:
    parts: dict[str, Any] = {"accuracy": {"rows": [], "differences": []}}
    for dataset in summary.datasets:
        for metric in dataset.metrics:
            part = parts.setdefault(metric, {"rows": [], "differences": []})
            part["rows"] += _row_records(dataset, metric)
            part["differences"] += _difference_records(dataset, metric)
    unfinished = [{"path": str(path), "reason": reason} for path, reason in summary.left_out.items()]
    return {"selection": summary.selection, **parts.pop("accuracy"), **parts, "unfinished": unfinished}


def as_csv(summary: Summary) -> str:
    """One long table of fractions. A row's difference from the baseline stands beside its average."""
    rows: list[list[Any]] = [header := _CSV_HEADER.split()]
    for dataset in summary.datasets:
        for metric in dataset.metrics:
            leads = {
                (each["method"], each["nu"], "average"): each for each in _difference_records(dataset, metric)
            }
            for record in _row_records(dataset, metric):
                lead = leads.get((record["method"], record["nu"], record["target"]), {})
                record |= {"difference": lead.get("mean"), "metric": metric, "selection": summary.selection}
                record |= {"trials": len(record["values"]), "values": " ".join(map(str, record["values"]))}
                rows.append([*map((lead | record).get, header)])
    return csv_text(rows).rstrip("\n")


def draw_records(summary: Summary) -> Iterator[dict[str, Any]]:
    """One for each draw in each target and trial, with the settings that the search varied."""
    for dataset in summary.datasets:
        for row in dataset.rows:
            for pick in row.tried:
                run = pick.run
                facts: dict[str, Any] = {"dataset": dataset.name, "method": row.label}
                facts |= {"target": run.targets[0], "trial": run.trial, "draw": run.draw}
                facts |= {"score": pick.score, "chosen": row.has_chosen(pick)}
                # A plugin may have given its setting the name of a column.
                yield facts | {
                    name + ("_" if name in facts else ""): run.settings.get(name) for name in row.varied
                }


def _row_records(dataset: DatasetResults, metric: str) -> Iterator[dict[str, Any]]:
    for row in dataset.rows:
        finders = [partial(row.cell, target) for target in dataset.targets] + [partial(dataset.average, row)]
        for target, find in zip([*dataset.targets, "average"], finders, strict=True):
            cell, rank = find(metric), find("stable_rank")
            if cell:
                worst = dataset.worst_domain(row, metric) if target == "average" else None
                yield {
                    "dataset": dataset.name,
                    "method": row.method,
                    "nu": row.nu,
                    "target": target,
                    "mean": cell.mean,
                    "stderr": cell.stderr,
                    "values": cell.values,
                    "trials": sorted(cell.by_trial),
                    "stable_rank": rank.mean if rank else None,
                    **({"worst_domain": worst[0]} if worst else {}),
                }


def _difference_records(dataset: DatasetResults, metric: str) -> Iterator[dict[str, Any]]:
    baseline = dataset.rows[0]
    for row, found in dataset.differences(metric):
        names = {"dataset": dataset.name, "method": row.method, "nu": row.nu}
        against = {"baseline": baseline.method, "baseline_nu": baseline.nu}
        yield {**names, **against, **dataclasses.asdict(found), "verdict": found.verdict}
