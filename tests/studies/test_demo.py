from pathlib import Path

import numpy as np
from samples import cli, cli_json
from scipy.stats import ttest_rel


def test_the_demo_ends_with_what_it_measured():
    output = cli("demo").stdout
    rows = [row for row in cli_json("report", "runs/demo/comparison")["rows"] if row["target"] == "unrelated"]
    assert [row["method"] for row in rows] == ["swad", "swad-nu"]
    plain, with_nu = (np.array(row["values"]) for row in rows)
    test = ttest_rel(100 * with_nu, 100 * plain)
    low, high = test.confidence_interval()

    assert with_nu.mean() > plain.mean() > 0.5
    assert f"{plain.mean():.1%} right without NU and {with_nu.mean():.1%} with it" in output
    assert f"won {(with_nu > plain).sum()} of 4 trials" in output
    assert f"{low:+.1f} to {high:+.1f}" in output
    assert ("NU is better" in output) == (test.pvalue < 0.05)
    assert Path("runs/demo/comparison/report.html").exists()
    assert cli_json("evaluate", "runs/demo/training", "digits", "--target", "unrelated")["accuracy"] > 0.5
