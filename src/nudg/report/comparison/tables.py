"""A summary as tables of text."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from nudg.analysis.rules import RULES
from nudg.analysis.statistics import MOST_TRIALS, Cell, Difference
from nudg.analysis.summary import DatasetResults, Summary
from nudg.base import escaping
from nudg.base.tables import Table, as_markdown, as_text
from nudg.methods.names import BASELINES
from nudg.planning.protocols.protocol import find_protocol
from nudg.report.comparison.answer import answer, dataset_answer
from nudg.report.comparison.latex import as_latex
from nudg.report.comparison.published import published_table
from nudg.report.comparison.records import as_csv
from nudg.report.comparison.search import describe_search, winners_table
from nudg.report.comparison.wording import METRICS, counted, describe_setting, listed

_BOLD_MEANS = "Bold marks the highest mean of a column, which alone does not show that a method is better."
_SPLIT_CAUTIONS = {
    "leaks": "The splits leak. In one run, up to so many examples have a copy or a subject that trained",
    "left_out": "Examples whose copy or subject trained are not scored. In one run they are up to",
}
_LISTED = 20


def percent(cell: Cell | None) -> str:
    if cell is None:
        return "X"
    return f"{100 * cell.mean:.1f}" + ("" if cell.stderr is None else f" ± {100 * cell.stderr:.1f}")


def dataset_tables(dataset: DatasetResults, selection: str) -> dict[str, Table]:
    """By name, in reading order."""
    tables: dict[str, Table | None] = {}
    for metric in dataset.metrics:
        tables[metric] = _scores(dataset, metric, selection)
        tables[f"{metric}_differences".removeprefix("accuracy_")] = _differences(dataset, metric, selection)
    if dataset.example.benchmark == "waterbirds":
        tables["weighted_accuracy"] = _scores(dataset, "weighted_accuracy", selection)
    tables["search"] = winners_table(dataset, selection)
    if selection == "source":
        averages = {row.label: percent(dataset.average(row)) for row in dataset.rows}
        tables["published"] = published_table(dataset, averages)
    return {name: table for name, table in tables.items() if table}


def overall_table(summary: Summary) -> Table | None:
    if len(summary.datasets) < 2:
        return None
    averages = [{row.label: dataset.average(row) for row in dataset.rows} for dataset in summary.datasets]
    figures: dict[str, list[Cell | None]] = {}
    for label in dict.fromkeys(label for by_label in averages for label in by_label):
        cells = [by_label.get(label) for by_label in averages]
        figures[label] = [*cells, _bare(fmean(cell.mean for cell in cells if cell)) if all(cells) else None]
    title = f"All data sets: held-out accuracy (%), selected by {RULES[summary.selection]}"
    searches: dict[str, list[str]] = {}
    for dataset in summary.datasets:
        searches.setdefault(describe_search(dataset), []).append(dataset.name)
    trials = counted((len(cell.by_trial) for each in averages for cell in each.values() if cell), "trial")
    notes = [f"Means over each data set's targets and {trials}, ± the standard error if there are several."]
    notes += [f"{listed(names)}. {text}" if len(searches) > 1 else text for text, names in searches.items()]
    header = ["Method", *(dataset.name for dataset in summary.datasets), "Average"]
    return _table_of_means(title, header, figures, notes)


def all_tables(summary: Summary) -> list[tuple[str, Table]]:
    """Every table of results, named by its data set and its kind."""
    named = [
        (f"{dataset.name} {name}", table)
        for dataset in summary.datasets
        for name, table in dataset_tables(dataset, summary.selection).items()
    ]
    return [*named, ("overall", overall)] if (overall := overall_table(summary)) else named


def left_out_table(summary: Summary, most: int = _LISTED) -> Table | None:
    rows = [[str(path), reason] for path, reason in summary.left_out.items()]
    table = Table("Runs that are in no table", ["Run", "Why"], rows, text_columns=2)
    return table.first(most) if rows else None


def formatted(summary: Summary, kind: str) -> str:
    if kind == "csv":
        return as_csv(summary)
    if kind == "latex":
        # The tables of several rules can then stand in one paper.
        rule = "" if summary.selection == "source" else summary.selection
        named = [(f"{name} {rule}", table) for name, table in all_tables(summary)]
        return as_latex(named, answer(summary))
    write, escape = (as_text, escaping.printable) if kind == "text" else (as_markdown, escaping.markdown)
    parts = [escape(answer(summary))]
    for dataset in summary.datasets:
        if len(summary.datasets) > 1:
            parts.append(escape(dataset_answer(dataset, summary.selection)))
        parts += map(write, dataset_tables(dataset, summary.selection).values())
    extras = [overall_table(summary), left_out_table(summary) if kind == "text" else None]
    return "\n\n".join([*parts, *(write(table) for table in extras if table)])


def _scores(dataset: DatasetResults, metric: str, selection: str) -> Table:
    several = len(dataset.targets) > 1
    figures, counts = {}, set()
    for row in dataset.rows:
        cells = [row.cell(target, metric) for target in dataset.targets]
        counts |= {len(cell.by_trial) for cell in cells if cell}
        worst = dataset.worst_domain(row, metric)
        closing = [dataset.average(row, metric), _bare(worst[1].mean) if worst else None]
        figures[row.label] = cells + closing if several else cells
    spread = f"Mean ± standard error over {counted(counts, 'trial')}"
    if counts == {1}:
        spread = "One trial, so no standard error"
    notes = [f"{spread}. {describe_setting(dataset)}.", describe_search(dataset)]
    if any(None in cells for cells in figures.values()) or len(counts) > 1:
        notes.append(
            "Some runs are missing: X has none, and an average uses only trials that have every target."
        )
    if metric == "accuracy":
        notes += _cautions(dataset)
    title = f"{dataset.name}: held-out {METRICS[metric]} (%), selected by {RULES[selection]}"
    header = ["Method", *dataset.targets, *(["Average", "Worst"] if several else [])]
    return _table_of_means(title, header, figures, notes)


def _bare(mean: float) -> Cell:
    """A figure that is shown without a standard error."""
    return Cell({0: mean})


def _table_of_means(
    title: str, header: Sequence[str], figures: Mapping[str, Sequence[Cell | None]], notes: Sequence[str]
) -> Table:
    """Means are compared as rounded, so that figures which look equal are marked alike."""
    best = set()
    for column, cells in enumerate(zip(*figures.values(), strict=True), start=1):
        means = {place: round(100 * cell.mean, 1) for place, cell in enumerate(cells) if cell}
        if len(means) > 1:
            best |= {(place, column) for place, mean in means.items() if mean == max(means.values())}
    rows = [[label, *map(percent, cells)] for label, cells in figures.items()]
    return Table(title, header, rows, notes, bold=frozenset(best), bold_means=_BOLD_MEANS)


def _cautions(dataset: DatasetResults) -> Iterator[str]:
    budgets = {
        row.label: row.runs[0].settings["steps"] for row in dataset.rows if row.method not in BASELINES
    }
    if len(set(budgets.values()) - {None}) > 1:
        each = ", ".join(f"{label} {steps}" for label, steps in budgets.items())
        yield f"The methods had different numbers of steps: {each}."
    computed_on = Counter(run.result.get("computed_on") for row in dataset.rows for run in row.runs)
    if len(computed_on) > 1:
        each = "; ".join(f"{count} on {kind}" for kind, count in computed_on.items())
        yield f"The runs mix devices or precisions, which round differently: {each}."
    if dataset.sweeps:
        yield "To take the best NU weight from here is to select on the target. --search uses the sources."
    yield from _data_cautions(dataset)
    departing: dict[str, list[str]] = {}
    for row in dataset.rows:
        if early := sum(pick.precedes_nu for pick in row.picks.values()):
            yield f"{row.label} kept weights from before NU began in {early} of {len(row.runs)} runs."
        if collapsed := sum(run.result.get("collapsed", False) for run in row.runs):
            yield f"{row.label} collapsed in {collapsed} of {len(row.runs)} runs. Lower --nu."
        # A searched setting departs from another value in each draw, so only ours is given.
        stored = (departure for run in row.runs for departure in run.result.get("departures", ()))
        found = (departure.rsplit(", not ", 1)[0] for departure in stored)
        if departures := "; ".join(dict.fromkeys(found)):
            departing.setdefault(departures, []).append(row.label)
    for departures, labels in departing.items():
        who = "" if len(labels) == len(dataset.rows) else f" for {', '.join(labels)}"
        yield f"Departures from the protocol{who}: {departures}."


def _data_cautions(dataset: DatasetResults) -> Iterator[str]:
    results = [run.result for row in dataset.rows for run in row.runs]
    yield from dict.fromkeys(note for result in results for note in result.get("input_notes", ()))
    for key, sentence in _SPLIT_CAUTIONS.items():
        most: Counter[str] = Counter()
        for result in results:
            most |= Counter(result.get(key, {}))
        if most:
            yield f"{sentence}: {listed([f'{count:,} in {name}' for name, count in most.most_common()], 5)}."
    for row in dataset.rows:
        own, majority = (dataset.average(row, metric) for metric in ("accuracy", "majority_accuracy"))
        if own and majority and own.mean <= majority.mean:
            yield f"{row.label} does not beat always answering the commonest class, at {majority.mean:.1%}."


def _differences(dataset: DatasetResults, metric: str, selection: str) -> Table | None:
    differences = dataset.differences(metric)
    if not differences:
        return None
    rows = [
        [row.label, f"{100 * found.mean:+.1f}", found.interval or "none", _verdict(found)]
        for row, found in differences
    ]
    notes = ["Paired by trial. The interval ranges over seeds and splits, not over new domains."]
    if len(rows) > 1:
        notes.append("Each interval stands alone; a verdict allows for all the rows, by Holm's correction.")
    if selection == "oracle":  # A table may be copied alone, so each says so.
        notes.append(f"Models were selected by {RULES[selection]}.")
    protocols = {row.runs[0].settings["protocol"] for row in dataset.rows}
    if len(protocols) > 1 or not all(find_protocol(name).is_paired for name in protocols):
        notes.append("Each method is seeded differently here, so a pair shares its split but not its seed.")
    title = f"{dataset.name}: {METRICS[metric]} against {dataset.rows[0].label}, in points"
    return Table(title, ["Method", "Difference", "95% interval", "Verdict"], rows, notes, ends_in_text=True)


def _verdict(found: Difference) -> str:
    if found.verdict != "cannot tell":
        return found.verdict
    if found.trials == 1:
        return "cannot tell from one trial"
    if found.more_trials is None:
        return f"cannot tell; even {MOST_TRIALS:,} trials might not"
    return f"cannot tell; about {counted([found.more_trials], 'more trial')} might"
