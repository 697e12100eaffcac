"""What a report says of the search, the data and the network behind its figures."""

import json
from pathlib import Path

import numpy as np
import pytest
from samples import cli
from sweeps import write_own_run

from nudg.analysis.summary import summarise
from nudg.report.comparison import plots
from nudg.report.comparison.search import draws_table

PACS = ("art_painting", "cartoon", "photo", "sketch")


def write_search():
    """The draw that is best on the sources is the worst on the target."""
    scores = {
        (0, "a"): (0.5, 0.9, 0.6),
        (0, "b"): (0.8, 0.7, 0.6),
        (1, "a"): (0.5, 0.6, 0.7),
        (1, "b"): (0.5, 0.6),
    }
    for (trial, target), by_draw in scores.items():
        write_own_run("erm", target, "ab", 0.5, trial)
        for draw, score in enumerate(by_draw):
            smoothing = 0.1 + draw * (1 + trial) / 100
            write_own_run("smooth", target, "ab", 1 - score, trial, draw, score, smoothing=smoothing, order=7)


@pytest.mark.parametrize("kind", ["text", "markdown", "latex"])
def test_every_format_states_the_search(kind):
    write_own_run("coral", "a", "ab", 0.5)
    assert "No search" in cli("report", "sweep", "--format", kind).stdout
    write_search()
    output = cli("report", "sweep", "--format", kind).stdout
    assert "1 draw for erm and coral; 2 to 3 draws for smooth. It varied smoothing." in output
    assert "smooth tried smoothing 0.1 to 0.14." in output


def test_the_tables_of_draws_and_winners():
    write_search()
    assert "| smooth | 1, 2 | 0, 1 |" in cli("report", "sweep", "--format", "markdown").stdout
    oracle = cli("report", "sweep", "--format", "markdown", "--selection", "oracle").stdout
    assert "| smooth | 0, 0 | 2, 0 |" in oracle

    (dataset,) = summarise(Path("sweep")).datasets
    table = draws_table(dataset, dataset.rows[1])
    assert table.header == ["Trial", "Draw", "smoothing", "Score for a", "Score for b"]
    assert table.rows[1] == ["0", "1", "0.11", "90.0", "70.0"]
    assert table.rows[5] == ["1", "2", "0.14", "70.0", "X"]
    assert table.bold == {(1, 3), (0, 4), (5, 3), (4, 4)}
    page = Path("runs/sweep-report/report.html").read_text()
    assert "<td>0.11</td><td><b>90.0</b></td>" in page
    assert "smooth also had order 7, smoothing 0.1 to 0.14" in page


@pytest.mark.parametrize(
    ("data", "is_shown"),
    [
        ({}, True),
        ({"kind": "images", "exclude_label": [], "columns": {"label": "breed"}}, True),
        ({"exclude_label": ["dog"]}, False),
        ({"columns": {"subject": "artist"}}, False),
        ({"kind": "features"}, False),
    ],
)
def test_published_figures_stand_only_beside_the_benchmarks_own_data(data, is_shown):
    for target in PACS:
        write_own_run("erm", target, PACS, 0.5, data={"benchmark": "pacs", **data})
    output = cli("report", "sweep").stdout
    assert ("85.5 ± 0.2" in output) == is_shown
    assert ("protocol: without the label dog." in output) == bool(data.get("exclude_label"))


@pytest.mark.parametrize(
    ("backbone", "words"),
    [
        ("none", "features without a backbone"),
        ("python:make_network", "custom network make_network, --tune all"),
        ("/home/me/nets.py:Tiny", "custom network nets.py:Tiny, --tune all"),
        (r"C:\me\nets.py:Tiny", "custom network nets.py:Tiny, --tune all"),
        ("hf:owner/name", "hf:owner/name, --tune all"),
    ],
)
def test_the_network_is_named_briefly(backbone, words):
    write_own_run("erm", "a", "ab", 0.5, data={"kind": "features"}, backbone=backbone, tune="all")
    assert f"no standard error. {words}; nudg protocol." in cli("report", "sweep").stdout
    assert f">{words}; nudg protocol." in Path("runs/sweep-report/report.html").read_text()


@pytest.mark.parametrize("ratio", [1.01, 1.5, 4, 8, 9, 15, 60, 500, 2000])
def test_a_training_curve_has_several_labelled_ticks(ratio):
    folder = write_own_run("erm", "a", "ab", 0.5)
    records = [
        {"step": step, "validation_loss": loss} for step, loss in enumerate(np.geomspace(ratio, 1, 4) * 0.13)
    ]
    (folder / "metrics.jsonl").write_text("\n".join(map(json.dumps, records)))
    figure = plots.curves(summarise(Path("sweep")).datasets[0].rows, "a")
    figure.draw_without_rendering()
    (axes,) = figure.axes
    low, high = axes.get_ylim()
    ticks = {label.get_position()[1]: label.get_text() for label in axes.get_yticklabels()}
    shown = {place: float(text) for place, text in ticks.items() if low <= place <= high}
    assert 3 <= len(shown) <= 10
    assert list(shown.values()) == pytest.approx(list(shown))
    assert all(step == int(step) for step in axes.get_xticks())
