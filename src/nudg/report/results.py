"""A summary as tables of text."""

from collections import Counter
from collections.abc import Iterator
from statistics import fmean

from nudg.report.published import published_table
from nudg.report.records import as_csv
from nudg.report.tables import Table, as_latex, as_markdown, as_text
from nudg.studies.selection import RULES
from nudg.studies.statistics import MOST_TRIALS, Cell, Difference
from nudg.studies.summary import Board, Summary

_WRITERS = {"text": as_text, "markdown": as_markdown, "latex": as_latex}
FORMATS = (*_WRITERS, "csv")
METRICS = {
    "accuracy": "accuracy",
    "worst_group": "worst-group accuracy",
    "weighted_accuracy": "accuracy with groups weighted as in training",
}
_LISTED = 20


def percent(cell: Cell | None) -> str:
    if cell is None:
        return "X"
    return f"{100 * cell.mean:.1f}" + ("" if cell.stderr is None else f" ± {100 * cell.stderr:.1f}")


def describe_setting(board: Board) -> str:
    settings = board.example.settings
    protocols = " and ".join(dict.fromkeys(row.runs[0].settings["protocol"] for row in board.rows))
    tuning = {"adapter": ", adapter on frozen features", "all": ", all weights tuned"}.get(
        settings.get("tune", ""), ""
    )
    size = f", {settings['image_size']} px" if "image_size" in settings else ""
    return f"{settings['backbone']}{tuning}{size}; {protocols} protocol"


def board_tables(board: Board, selection: str) -> dict[str, Table]:
    """By name, in reading order."""
    tables: dict[str, Table | None] = {
        "accuracy": _scores(board, "accuracy", selection),
        "differences": _differences(board, "accuracy"),
    }
    if board.has_groups:
        tables["worst_group"] = _scores(board, "worst_group", selection)
        tables["worst_group_differences"] = _differences(board, "worst_group")
    if board.example.benchmark == "waterbirds":
        tables["weighted_accuracy"] = _scores(board, "weighted_accuracy", selection)
    tables["sweep"] = _sweep(board)
    if selection == "source":
        tables["published"] = published_table(
            board, {row.label: percent(board.average(row)) for row in board.rows}
        )
    return {name: table for name, table in tables.items() if table}


def overall_table(summary: Summary) -> Table | None:
    if len(summary.boards) < 2:
        return None
    averages = [{row.label: board.average(row) for row in board.rows} for board in summary.boards]
    rows = []
    for label in dict.fromkeys(label for by_label in averages for label in by_label):
        cells = [by_label.get(label) for by_label in averages]
        mean = f"{100 * fmean(cell.mean for cell in cells if cell):.1f}" if all(cells) else "X"
        rows.append([label, *map(percent, cells), mean])
    title = f"All data sets: held-out accuracy (%), selected by {RULES[summary.selection]}"
    return Table(title, ["Method", *(board.dataset for board in summary.boards), "Average"], rows)


def left_out_table(summary: Summary, most: int = _LISTED) -> Table | None:
    rows = [[entry.path, entry.reason] for entry in summary.left_out]
    more = [f"...and {len(rows) - most:,} more; --json lists them all."] if len(rows) > most else []
    return (
        Table("Runs that are in no table", ["Run", "Why"], rows[:most], more, text_columns=2)
        if rows
        else None
    )


def formatted(summary: Summary, kind: str) -> str:
    if kind == "csv":
        return as_csv(summary)
    tables = [table for board in summary.boards for table in board_tables(board, summary.selection).values()]
    extras = [overall_table(summary), left_out_table(summary) if kind == "text" else None]
    return "\n\n".join(_WRITERS[kind](table) for table in [*tables, *extras] if table)


def _scores(board: Board, metric: str, selection: str) -> Table:
    several = len(board.targets) > 1
    rows, counts = [], set()
    for row in board.rows:
        cells = [row.cell(target, metric) for target in board.targets]
        counts |= {len(cell.by_trial) for cell in cells if cell}
        worst = board.worst_domain(row, metric)
        closing = [percent(board.average(row, metric)), f"{100 * worst[1].mean:.1f}" if worst else "X"]
        rows.append([row.label, *map(percent, cells), *(closing if several else [])])
    trials = "-".join(map(str, sorted({min(counts, default=0), max(counts, default=0)})))
    spread = (
        "One trial, so no standard error" if trials == "1" else f"Mean ± standard error over {trials} trials"
    )
    notes = [f"{spread}. {describe_setting(board)}."]
    if any("X" in row[1:] for row in rows) or len(counts) > 1:
        notes.append(
            "Some runs are missing: X has none, and an average uses only trials that have every target."
        )
    if metric == "accuracy":
        notes += _cautions(board)
    title = f"{board.dataset}: held-out {METRICS[metric]} (%), selected by {RULES[selection]}"
    return Table(title, ["Method", *board.targets, *(["Average", "Worst"] if several else [])], rows, notes)


def _cautions(board: Board) -> Iterator[str]:
    budgets = {row.label: row.runs[0].settings["steps"] for row in board.rows}
    if len(set(budgets.values()) - {None}) > 1:
        listed = ", ".join(f"{label} {steps}" for label, steps in budgets.items())
        yield f"The methods had different numbers of steps: {listed}."
    computed_on = Counter(run.result.get("computed_on") for row in board.rows for run in row.runs)
    if len(computed_on) > 1:
        listed = "; ".join(f"{count} on {kind}" for kind, count in computed_on.items())
        yield f"The runs mix devices or precisions, which round differently: {listed}."
    departing: dict[str, list[str]] = {}
    for row in board.rows:
        if early := sum(pick.precedes_nu for by_trial in row.picks.values() for pick in by_trial.values()):
            yield f"{row.label} kept weights from before NU began in {early} of {len(row.runs)} runs."
        if collapsed := sum(run.result.get("collapsed", False) for run in row.runs):
            yield f"{row.label} collapsed in {collapsed} of {len(row.runs)} runs. Lower --nu."
        # A searched setting departs from another value in each draw, so only ours is given.
        found = (
            departure.rpartition(", not ")[0]
            for run in row.runs
            for departure in run.result.get("departures", ())
        )
        if departures := "; ".join(dict.fromkeys(found)):
            departing.setdefault(departures, []).append(row.label)
    for departures, labels in departing.items():
        who = "" if len(labels) == len(board.rows) else f" for {', '.join(labels)}"
        yield f"Departures from the protocol{who}: {departures}."


def _differences(board: Board, metric: str) -> Table | None:
    differences = board.differences(metric)
    if not differences:
        return None
    rows = [
        [row.label, f"{100 * found.mean:+.1f}", _interval(found), _verdict(found)]
        for row, found in differences
    ]
    notes = [
        "Paired by trial. The interval ranges over seeds and splits, not over new domains.",
        *(
            ["Verdicts use Holm's correction, and so are stricter than the intervals."]
            if len(rows) > 1
            else []
        ),
    ]
    protocols = {row.runs[0].settings["protocol"] for row in board.rows}
    if "domainbed" in protocols or len(protocols) > 1:
        notes.append(
            "The domainbed protocol seeds each method differently, so a pair shares its "
            "split but not its seed."
        )
    title = f"{board.dataset}: {METRICS[metric]} against {board.rows[0].label}, in points"
    return Table(title, ["Method", "Difference", "95% interval", "Verdict"], rows, notes, ends_in_text=True)


def _interval(found: Difference) -> str:
    return (
        "none"
        if found.low is None or found.high is None
        else f"{100 * found.low:+.1f} to {100 * found.high:+.1f}"
    )


def _verdict(found: Difference) -> str:
    if found.verdict != "cannot tell":
        return found.verdict
    if found.trials == 1:
        return "cannot tell from one trial"
    if found.more_trials is None:
        return f"cannot tell; even {MOST_TRIALS:,} trials might not"
    return f"cannot tell; about {found.more_trials} more trial{'s' * (found.more_trials > 1)} might"


def _sweep(board: Board) -> Table | None:
    rows = [
        [name, f"{row.nu:g}", percent(board.average(row)), f"{rank.mean:.2f}" if rank else "X"]
        for name, sweep in board.sweeps.items()
        for row in sweep
        for rank in [board.average(row, "stable_rank")]
    ]
    note = (
        "Taking the best weight from this table would be selecting on the target; --search "
        "selects on the sources."
    )
    header = ["Method", "NU weight", "Accuracy (%)", "Stable rank"]
    return Table(f"{board.dataset}: by NU weight", header, rows, [note]) if rows else None
