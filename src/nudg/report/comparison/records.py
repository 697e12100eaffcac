"""A summary as the plain records behind `--json`, CSV and pandas."""

import csv
import dataclasses
import io
import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

from nudg.analysis.summary import DatasetResults, Summary
from nudg.base import escaping


def as_json(summary: Summary) -> dict[str, Any]:
    def part(datasets: list[DatasetResults], metric: str) -> dict[str, Any]:
        return {
            "rows": [record for dataset in datasets for record in _row_records(dataset, metric)],
            "differences": [
                record for dataset in datasets for record in _difference_records(dataset, metric)
            ],
        }

    grouped = [dataset for dataset in summary.datasets if dataset.has_groups]
    uneven = [dataset for dataset in summary.datasets if dataset.has_rare_classes]
    return {
        "selection": summary.selection,
        **part(summary.datasets, "accuracy"),
        **({"balanced_accuracy": part(uneven, "balanced_accuracy")} if uneven else {}),
        **({"worst_group": part(grouped, "worst_group")} if grouped else {}),
        "unfinished": [dataclasses.asdict(entry) for entry in summary.left_out],
        "torn_lines": summary.torn_lines,
    }


def as_csv(summary: Summary) -> str:
    """One long table of fractions. A row's difference from the baseline stands beside its average."""
    own, against = ["dataset", "method", "nu", "target", "mean", "stderr"], ["low", "high", "verdict"]
    header = [
        *own,
        "trials",
        "metric",
        "selection",
        "baseline",
        "difference",
        *against,
        "stable_rank",
        "values",
    ]
    text = io.StringIO()
    writer = csv.DictWriter(text, header, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    for dataset, metric in itertools.product(
        summary.datasets, ("accuracy", "balanced_accuracy", "worst_group")
    ):
        if metric == "balanced_accuracy" and not dataset.has_rare_classes:
            continue
        differences = {
            (each["method"], each["nu"], "average"): each for each in _difference_records(dataset, metric)
        }
        for record in _row_records(dataset, metric):
            found = differences.get((record["method"], record["nu"], record["target"]), {})
            cells = (
                found
                | record
                | {"difference": found.get("mean"), "metric": metric, "selection": summary.selection}
            )
            cells |= {"trials": len(record["values"]), "values": " ".join(map(str, record["values"]))}
            writer.writerow(
                {
                    key: escaping.spreadsheet(cell) if isinstance(cell, str) else cell
                    for key, cell in cells.items()
                }
            )
    return text.getvalue().rstrip("\n")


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
        for place, target in enumerate([*dataset.targets, "average"]):
            find = (
                partial(row.cell, target) if place < len(dataset.targets) else partial(dataset.average, row)
            )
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
