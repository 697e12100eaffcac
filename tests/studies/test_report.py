import csv
import io
import json
import re
import shutil
from pathlib import Path

import pytest
from samples import cli, cli_json, refusal
from sweeps import flat, write_run


def first_cell(*options):
    return cli_json("report", "sweep", *options)["rows"][0]["mean"]


def test_each_rule_picks_its_own_model():
    write_run("a", [0], [([0.11, 1, 1], [0.9, 0.8, 0.8]), ([0.12, 1, 1], [0.1, 0.8, 0.8])], draw=0)
    write_run(
        "b",
        [0],
        [([0.21, 1, 1], [0.1, 0.9, 0.7]), ([0.22, 1, 1], [0.1, 0.7, 0.9]), ([0.23, 1, 1], [0.2, 0.1, 0.1])],
        draw=1,
    )
    for other in (1, 2):
        write_run(f"pair{other}", [0, other], [([1, 0.3, 0.3], [1] * 3), ([0, 0.4, 0.4], [0] * 3)], draw=0)
    write_run("half a pair", [0, 1], flat(1), draw=1)
    assert first_cell() == 0.21  # A tie goes to the larger draw, then to the earlier step.
    assert first_cell("--selection", "oracle") == 0.23
    assert first_cell("--selection", "leave-one-out") == 0.12
    assert "ORACLE" in cli("report", "sweep", "--selection", "oracle").stdout
    assert "ORACLE" not in cli("report", "sweep").stdout


@pytest.mark.parametrize(("rule", "place"), [("source", 0), ("leave-one-out", 2), ("oracle", 4)])
def test_a_real_sweep_gives_domainbeds_own_numbers(real_data, rule, place):
    sweep = real_data("domainbed-sweep")
    expected = [
        re.findall(r"\d+\.\d", line)
        for line in (sweep / "expected.txt").read_text().splitlines()
        if line.startswith("ERM")
    ]
    (ours, *_) = [
        line
        for line in cli("report", sweep / "runs", "--selection", rule).stdout.splitlines()
        if line.startswith("erm")
    ]
    assert re.findall(r"\d+\.\d", ours)[:10] == expected[place] + expected[place + 1][1:2]


def test_only_finished_comparable_runs_enter_a_table():
    for trial, value in enumerate((0.84, 0.85, 0.89)):
        write_run(f"good{trial}", [0], flat(value), trial=trial)
    (write_run("running", [0], flat(0), trial=3) / "done").unlink()
    write_run("longer", [0], flat(0), trial=4, steps=200)
    shutil.copytree("sweep/good0", "sweep/second copy")
    with Path("sweep/good1/results.jsonl").open("a") as file:
        file.write('{"step": 1, "env0_in')
    (write_run("foreign", [0], flat(0)) / "results.jsonl").write_text('{"other": "tool"}\n')

    result = cli("report", "sweep", "--json")
    found = json.loads(result.stdout)
    assert found["rows"][0]["values"] == [0.84, 0.85, 0.89]
    reasons = {Path(entry["path"]).name: entry["reason"] for entry in found["unfinished"]}
    assert reasons.keys() == {"running", "longer", "second copy", "foreign"}
    assert "steps is 200, where the others have 100" in reasons["longer"]
    assert "good1/results.jsonl, line 2" in result.stderr
    assert not Path("sweep/report.html").exists()


def test_runs_are_compared_by_the_values_that_ran():
    usual = {"lr": 5e-5, "data_augmentation": True}
    for trial in range(3):
        write_run(f"default{trial}", [0], flat(0.8), trial=trial, **usual)
        for target in range(3):
            lr = 0.5 if (trial, target) == (0, 2) else 1e-4 * (1 + trial)
            write_run(f"drawn{trial}{target}", [target], flat(0.7), 1, trial, **usual | {"lr": lr})
    write_run("faster", [0], flat(1), trial=3, **usual | {"lr": 1e-3})
    write_run("unaugmented", [0], flat(1), draw=2, **usual | {"data_augmentation": False})
    found = cli_json("report", "sweep")
    assert found["rows"][0]["values"] == [0.8] * 3
    assert {Path(entry["path"]).name for entry in found["unfinished"]} == {"faster", "unaugmented", "drawn02"}


def test_a_missing_target_leaves_the_average_empty():
    for target in range(3):
        write_run(f"erm{target}", [target], flat(0.5 + target / 10))
    write_run("coral", [0], flat(0.9), algorithm="CORAL")
    lines = [line.split() for line in cli("report", "sweep").stdout.splitlines()]
    assert ["erm", "50.0", "60.0", "70.0", "60.0", "50.0"] in lines
    assert ["coral", "90.0", "X", "X", "X", "X"] in lines


def test_every_format_holds_the_figures_and_keeps_names_as_text():
    for trial, value in enumerate((0.84, 0.85, 0.89)):
        for algorithm, lead in (("ERM", 0), ("IRM", -0.1 + trial / 100)):
            write_run(
                f"{algorithm}{trial}",
                [0],
                flat(value + lead),
                trial=trial,
                algorithm=algorithm,
                dataset="=a_b|<c>%",
            )
    assert "| erm | 86.0 ± 1.2 |" in (markdown := cli("report", "sweep", "--format", "markdown").stdout)
    assert r"=a_b\|&lt;c&gt;%" in markdown
    assert "| irm | -9.0 | -11.5 to -6.5 | worse |" in markdown
    assert "not its seed" in markdown
    assert r"erm & \textbf{86.0 $\pm$ 1.2} \\" in (
        latex := cli("report", "sweep", "--format", "latex").stdout
    )
    assert r"=a\_b\textbar{}\textless{}c\textgreater{}\%" in latex
    last = list(csv.DictReader(io.StringIO(cli("report", "sweep", "--format", "csv").stdout)))[-1]
    assert (last["dataset"], last["target"], float(last["difference"])) == (
        "'=a_b|<c>%",
        "average",
        pytest.approx(-0.09),
    )
    assert [*map(float, last["values"].split())] == cli_json("report", "sweep")["rows"][-1]["values"]
    assert cli_json("report", "sweep", "--baseline", "IRM")["differences"][0]["mean"] == pytest.approx(0.09)


def test_mistakes(tmp_path):
    assert "no runs" in refusal("report", tmp_path)
    write_run("a", [0], flat(1))
    assert "Did you mean 'oracle'" in refusal("report", "sweep", "--selection", "orakle")
    assert "'latex'" in cli("report", "sweep", "--format", "latx", status=2).stderr
