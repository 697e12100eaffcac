"""What a search tried, and which of its draws won."""

from collections import defaultdict

from nudg.analysis.rules import RULES, Pick
from nudg.analysis.summary import DatasetResults, Row
from nudg.base.tables import Table
from nudg.report.comparison.wording import counted, listed, value_range, value_text


def describe_search(dataset: DatasetResults) -> str:
    if not any(row.is_searched for row in dataset.rows):
        return "No search: each method ran with one choice of settings."
    by_budget = defaultdict(list)
    for row in dataset.rows:
        by_budget[counted(row.draw_counts, "draw")].append(row.label)
    budgets = "; ".join(f"{budget} for {listed(labels)}" for budget, labels in by_budget.items())
    varied = listed(sorted({name for row in dataset.rows for name in row.varied})) or "nothing"
    return f"Search, in each trial and target: {budgets}. It varied {varied}."


def winners_table(dataset: DatasetResults, selection: str) -> Table | None:
    searched = [row for row in dataset.rows if row.is_searched]
    trials = sorted({run.trial for row in searched for run in row.runs})

    def winners(row: Row, target: str) -> str:
        picks = row.picks_for(target)
        return ", ".join(str(picks[trial].run.draw) if trial in picks else "X" for trial in trials)

    def tried(row: Row) -> str:
        ranges = (f"{name} {value_range(values)}" for name, values in row.varied.items())
        return f"{row.label} tried {', '.join(ranges)}."

    rows = [[row.label, *(winners(row, target) for target in dataset.targets)] for row in searched]
    notes = [
        f"A cell has a number for each trial. Draw 0 is the defaults. Selected by {RULES[selection]}.",
        *(tried(row) for row in searched if row.varied),
    ]
    title = f"{dataset.name}: the draws that won the search"
    return Table(title, ["Method", *dataset.targets], rows, notes) if rows else None


def draws_table(dataset: DatasetResults, row: Row) -> Table:
    """The scores are those that the rule read. Held-out accuracies would invite a choice on the target."""
    by_draw: dict[tuple[int, int], dict[str, Pick]] = defaultdict(dict)
    for pick in row.tried:
        by_draw[pick.run.trial, pick.run.draw][pick.run.targets[0]] = pick
    rows: list[list[str]] = []
    bold = set()
    for (trial, draw), picks in sorted(by_draw.items()):
        settings = next(iter(picks.values())).run.settings
        cells = [str(trial), str(draw), *(value_text(settings.get(name, "")) for name in row.varied)]
        for target in dataset.targets:
            if target in picks and row.has_chosen(picks[target]):
                bold.add((len(rows), len(cells)))
            cells.append(f"{100 * picks[target].score:.1f}" if target in picks else "X")
        rows.append(cells)
    meaning = (
        "A score (%) is what the selection rule read while that domain was held out. The winner's is bold."
    )
    header = ["Trial", "Draw", *row.varied, *(f"Score for {target}" for target in dataset.targets)]
    return Table("", header, rows, text_columns=0, bold=frozenset(bold), bold_means=meaning)
