from pathlib import Path

from samples import cli, cli_json


def test_the_demo_prints_what_it_measured():
    output = cli("demo").stdout
    rows = [row for row in cli_json("report", "runs/demo/compare")["rows"] if row["target"] == "unrelated"]
    assert [row["method"] for row in rows] == ["erm", "erm-nu", "swad", "swad-nu"]
    for row in rows:
        assert row["mean"] > 0.5
        assert f"{100 * row['mean']:.1f} ± {100 * row['stderr']:.1f}" in output
    assert Path("runs/demo/compare/report.html").exists()
    assert cli_json("evaluate", "runs/demo/train", "digits", "--target", "unrelated")["accuracy"] > 0.5
