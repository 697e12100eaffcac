"""The table of Shi et al. (CPAL 2024), to set beside our figures."""

import csv
from functools import cache
from importlib import resources

from nudg.analysis.summary import DatasetResults
from nudg.base.tables import Table
from nudg.report.comparison.wording import describe_network


@cache
def published_rows() -> dict[str, dict[str, str]]:
    text = (resources.files("nudg.report.comparison") / "published.csv").read_text(encoding="utf-8")
    return {row["method"]: row for row in csv.DictReader(text.splitlines())}


def published_table(dataset: DatasetResults, ours: dict[str, str]) -> Table | None:
    """Only where our figure is also a mean over every domain of the same benchmark, as it was published."""
    example = dataset.example
    if set(dataset.targets) != set(example.domains) or len(example.sources) != len(example.domains) - 1:
        return None
    if any(run.alters_data for row in dataset.rows for run in row.runs):
        return None
    benchmark = example.benchmark or ""
    rows = [
        [row.label, ours[row.label], row.runs[0].settings["protocol"], paper[benchmark], paper["protocol"]]
        for row in dataset.rows
        if benchmark in (paper := published_rows().get(row.method, {}))
        and "plugin_code" not in row.runs[0].settings
    ]
    if not rows:
        return None
    own = f"Ours ({describe_network(example.settings)})"
    header = ["Method", own, "Our protocol", "Published (ResNet-50)", "Its protocol"]
    note = (
        "Published by Shi et al., CPAL 2024: ImageNet V1 weights, all tuned, at 224 px. The "
        "two columns measure the same thing only where the data, the backbone and the protocol are the same."
    )
    return Table(f"{dataset.name}: beside the published figures", header, rows, [note], ends_in_text=True)
