"""A summary as the plain records behind `--json` and CSV."""

import csv
import dataclasses
import io
from collections.abc import Iterator
from typing import Any

from nudg.base import escaping
from nudg.studies.summary import Board, Summary


def as_json(summary: Summary) -> dict[str, Any]:
    def part(boards: list[Board], metric: str) -> dict[str, Any]:
        return {
            "rows": [record for board in boards for record in _row_records(board, metric)],
            "differences": [record for board in boards for record in _difference_records(board, metric)],
        }

    grouped = [board for board in summary.boards if board.has_groups]
    return {
        "selection": summary.selection,
        **part(summary.boards, "accuracy"),
        **({"worst_group": part(grouped, "worst_group")} if grouped else {}),
        "unfinished": [dataclasses.asdict(entry) for entry in summary.left_out],
        "torn_lines": summary.torn_lines,
    }


def as_csv(summary: Summary) -> str:
    """One long table of fractions. A row's difference from the baseline stands beside its average."""
    own, against = (
        ["dataset", "method", "nu", "target", "mean", "stderr"],
        ["baseline", "mean", "low", "high", "verdict"],
    )
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(
        [
            *own,
            "trials",
            "metric",
            "selection",
            "baseline",
            "difference",
            *against[2:],
            "stable_rank",
            "values",
        ]
    )
    for board in summary.boards:
        for metric in ("accuracy", "worst_group"):
            differences = {
                (found["method"], found["nu"], "average"): found
                for found in _difference_records(board, metric)
            }
            for record in _row_records(board, metric):
                found = differences.get((record["method"], record["nu"], record["target"]), {})
                cells = [
                    *map(record.get, own),
                    len(record["values"]),
                    metric,
                    summary.selection,
                    *map(found.get, against),
                    record["stable_rank"],
                    " ".join(map(str, record["values"])),
                ]
                writer.writerow(
                    escaping.spreadsheet(cell) if isinstance(cell, str) else cell for cell in cells
                )
    return text.getvalue().rstrip("\n")


def _row_records(board: Board, metric: str) -> Iterator[dict[str, Any]]:
    for row in board.rows:
        cells = [
            (target, row.cell(target, metric), row.cell(target, "stable_rank")) for target in board.targets
        ]
        for target, cell, rank in [
            *cells,
            ("average", board.average(row, metric), board.average(row, "stable_rank")),
        ]:
            if cell:
                worst = board.worst_domain(row, metric) if target == "average" else None
                yield {
                    "dataset": board.dataset,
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


def _difference_records(board: Board, metric: str) -> Iterator[dict[str, Any]]:
    baseline = board.rows[0]
    for row, found in board.differences(metric):
        names = {"dataset": board.dataset, "method": row.method, "nu": row.nu}
        against = {"baseline": baseline.method, "baseline_nu": baseline.nu}
        yield {**names, **against, **dataclasses.asdict(found), "verdict": found.verdict}
