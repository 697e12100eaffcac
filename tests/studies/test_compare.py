import shutil
import signal
from collections import Counter
from pathlib import Path

import pytest
from samples import (
    DOMAINS,
    TINY,
    assert_same_weights,
    cli,
    cli_json,
    draw_photos,
    flags,
    picture,
    read_json,
    read_lines,
    refusal,
    save,
    start,
    wait_until,
)

import nudg
from nudg.data.benchmarks.known import BENCHMARKS
from nudg.report.comparison.published import published_rows

HERE = ["--workers", 0]
# So slow a rate leaves accuracies between chance and perfect, where any difference in training shows.
UNSETTLED = {"lr": 3e-5, "tune": "adapter"}


def test_one_training_yields_each_form_as_it_would_be_alone():
    # Classes that look alike can only be overfitted, so the validation loss rises and SWAD stops early.
    photos = Path("photos")
    for seed in range(108):
        save(picture(seed), photos / DOMAINS[seed % 3] / f"class{seed % 4}" / f"{seed}.png")
    settings = TINY | {
        "steps": 81,
        "augment": "none",
        "batch_size": 16,
        "sma_start": 5,
        "swad_n_tolerance": 2,
        "swad_tolerance_ratio": 0,
    }
    methods = ["erm-nu", "swad-nu", "sma-nu"]
    nudg.compare(
        photos, methods=methods, target="yard", trials=1, workers=0, keep_models=True, out="all", **settings
    )
    assert len(list(Path("all").glob("runs/*/log.txt"))) == 1
    steps = {}
    for method in methods:
        (shared,) = Path("all/runs").glob(f"photos.{method}*")
        steps[method] = nudg.train(photos, method=method, target="yard", out=method, **settings).details[
            "steps_trained"
        ]
        assert_same_weights(shared, method)
        assert read_json(shared / "result.json") == read_json(Path(method, "result.json"))
    assert steps["swad-nu"] < steps["erm-nu"] == 81


def test_the_table_holds_each_runs_accuracy_and_grows(photos):
    command = ["compare", photos, "--out", "out", *HERE, *flags(**UNSETTLED)]
    cli(*command, "--methods", "swad", "--trials", 1)
    stamps = {path: path.stat().st_mtime_ns for path in Path("out").glob("runs/*/result.json")}
    found = cli_json(*command, "--methods", "swad,erm-nu", "--trials", 2)
    assert {path: path.stat().st_mtime_ns for path in stamps} == stamps

    rows = {(row["method"], row["target"]): row["values"] for row in found["rows"]}
    alone = nudg.train(photos, method="erm-nu", target="shop", trial=1, **TINY | UNSETTLED)
    assert rows["erm-nu", "shop"][1] == alone.target_accuracy["shop"]
    assert rows["swad", "average"][0] == pytest.approx(
        sum(rows["swad", name][0] for name in ("lab", "shop", "yard")) / 3
    )
    (difference,) = found["differences"]
    assert (difference["method"], difference["baseline"]) == ("erm-nu", "swad")
    assert difference["mean"] == pytest.approx(
        (sum(rows["erm-nu", "average"]) - sum(rows["swad", "average"])) / 2
    )
    assert cli_json("report", "out")["rows"] == found["rows"]
    assert "batch_size was 6, and is now 5" in refusal(*command, "--methods", "coral", "--batch-size", 5)


def test_methods_may_differ_in_steps_but_not_in_what_a_table_shares(photos):
    config = Path("study.toml")
    config.write_text('methods = ["erm", "dann"]\nsteps = 3\n[[override]]\nmethods = ["dann"]\nsteps = 5\n')
    arguments = {name: value for name, value in TINY.items() if name != "steps"} | {
        "trials": 1,
        "workers": 0,
        "target": "lab",
    }
    assert "erm 3, dann 5" in str(nudg.compare(photos, config=config, out="out", **arguments))
    with pytest.raises(ValueError, match="on other data: photos"):
        nudg.compare(draw_photos(Path("others"), tint=60), config=config, out="out", **arguments)
    config.write_text(config.read_text() + "holdout_fraction = 0.5\n")
    assert "dann would differ" in refusal("compare", photos, "--config", config, "--dry-run")


def test_a_dry_run_writes_nothing(photos, tmp_path, cold_cache):
    jobs = cli_json("compare", photos, "--dry-run")["jobs"]
    assert Counter(tuple(job["methods"]) for job in jobs) == {("erm", "swad"): 9, ("erm-nu", "swad-nu"): 9}
    assert len(cli_json("compare", photos, "--dry-run", "--protocol", "domainbed")["jobs"]) == 36
    jobs = cli_json("compare", photos, "--dry-run", "--source", "lab", "--trials", 1, "--methods", "erm")[
        "jobs"
    ]
    assert [(job["targets"], job["sources"]) for job in jobs] == [(["shop"], ["lab"]), (["yard"], ["lab"])]
    assert list(tmp_path.iterdir()) == []


def test_a_search_picks_by_the_sources(photos):
    comparison = nudg.compare(
        photos,
        methods="erm-nu",
        target="yard",
        trials=1,
        search=4,
        workers=0,
        out="out",
        **TINY | {"steps": 4, "lr": 3e-4},
    )
    results = [read_json(path) for path in sorted(Path("out").glob("runs/*/result.json"))]
    best = max(reversed(results), key=lambda result: result["validation_accuracy"])
    assert len({result["stable_rank"] for result in results}) == 4
    assert [(row["mean"], row["stable_rank"]) for row in comparison.rows] == [
        (best["target_accuracy"]["yard"], best["stable_rank"])
    ] * 2


def test_our_domainbed_files_give_the_same_tables_under_each_rule(photos):
    command = [
        "compare",
        photos,
        "--methods",
        "erm,swad",
        "--trials",
        1,
        "--protocol",
        "domainbed",
        "--selection",
        "leave-one-out",
    ]
    cli(*command, "--out", "out", *HERE, *flags(steps=9, lr=3e-4))
    shutil.copytree("out/runs", "theirs", ignore=shutil.ignore_patterns("*.json"))
    assert len(list(Path("theirs").iterdir())) == 2 * 6
    last = read_lines("theirs/photos.erm.shop.trial0.draw0/results.jsonl")[-1]
    assert (last["step"], last["args"]["algorithm"], last["args"]["test_envs"]) == (8, "ERM", [1])
    for rule in ("source", "leave-one-out", "oracle"):
        ours, theirs = (
            [row["values"] for row in cli_json("report", folder, "--selection", rule)["rows"]]
            for folder in ("out", "theirs")
        )
        assert ours == theirs
        assert len(ours) == 8


def test_a_sweep_of_the_weight(photos):
    command = [
        "compare",
        photos,
        "--methods",
        "erm,erm-nu",
        "--nu",
        "0,0.5",
        "--target",
        "lab",
        "--trials",
        1,
        "--out",
        "out",
        *HERE,
        *flags(),
    ]
    plain, zero, heavy = (row for row in cli_json(*command)["rows"] if row["target"] == "lab")
    assert [row["nu"] for row in (plain, zero, heavy)] == [0, 0, 0.5]
    assert plain["stable_rank"] == zero["stable_rank"] != heavy["stable_rank"]
    assert "is to select on the target" in cli("report", "out").stdout
    assert "NU weight: stable_rank" in Path("out/report.html").read_text()
    assert (
        "lacks the scores"
        in cli_json("report", "out", "--selection", "leave-one-out")["unfinished"][0]["reason"]
    )


FAULTY = """
import os, pathlib, nudg, torch

class Faulty(nudg.Method):
    name = "faulty"

    def loss(self, features, batch):
        print("a plugin's own chatter")
        if pathlib.Path("fault").exists():
            os._exit(9) if self.context.penalty.weight else 1 / 0
        return torch.nn.functional.cross_entropy(self.network.head(features), batch.labels)
"""


def test_a_job_that_fails_or_dies_does_not_stop_the_others(photos):
    Path("faulty.py").write_text(FAULTY)
    Path("fault").touch()
    command = [
        "compare",
        photos,
        "--plugin",
        "faulty.py",
        "--methods",
        "faulty,faulty-nu,erm",
        "--target",
        "lab",
        "--trials",
        1,
        "--out",
        "out",
        *flags(steps=5),
    ]
    found = cli_json(*command, "--workers", 2, status=1)
    assert {row["method"] for row in found["rows"]} == {"erm"}
    died, raised = sorted(entry["reason"] for entry in found["unfinished"])
    assert ("status 9" in died, "ZeroDivisionError" in raised) == (True, True)
    Path("fault").unlink()
    cli(*command, *HERE)
    assert cli_json("report", "out")["unfinished"] == []


def test_a_stopped_or_killed_comparison_ends_with_the_same_table(photos):
    command = [
        "compare",
        photos,
        "--trials",
        1,
        "--checkpoint-every",
        0,
        *flags(**UNSETTLED, adapter_width=32),
    ]
    for number, finished, status in ((signal.SIGTERM, 2, 143), (signal.SIGKILL, 6, -9)):
        with start(*command, "--out", "broken", "--workers", 1) as process:
            runs = Path("broken/runs")
            wait_until(
                lambda runs=runs, finished=finished: (
                    len(list(runs.glob("*/result.json"))) >= finished
                    and any(runs.glob("*/checkpoint/segment-2.pt"))
                ),
                process,
            )
            process.send_signal(number)
            process.communicate()  # The pipes close only once the worker has gone too.
        assert process.returncode == status
        assert cli_json("report", "broken")["unfinished"]
    assert (
        cli_json(*command, "--out", "broken", *HERE)["rows"]
        == cli_json(*command, "--out", "unbroken", *HERE)["rows"]
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--methods", "erm,corel"], "Did you mean 'coral'"),
        (["--methods", "erm,miro", "--tune", "adapter"], "feature maps"),
        (["--methods", "erm", "--nu", "0.1"], "no method ends in -nu"),
        (["--set", "mmd_gamma=2"], "Unknown setting"),
        (["--trials", "0"], "trials cannot be 0"),
        (["--launcher", "slrum"], "Did you mean 'slurm'"),
    ],
)
def test_mistakes_are_met_before_any_job(photos, arguments, cause):
    assert cause in refusal("compare", photos, *flags(), *arguments, "--out", "out")
    assert not Path("out/runs").exists()


def test_one_domain_cannot_be_compared(photos):
    assert "one domain" in refusal("compare", photos / "lab")


def test_the_papers_table_has_each_rows_protocol_and_values():
    jobs = cli_json("compare", "--config", "paper", "--dry-run", "--trials", 1, "--search", 1)["jobs"]
    runs = {(method, job["dataset"]): job for job in jobs for method in job["methods"]}
    assert len(runs) == 25 * 5
    for (method, _), job in runs.items():
        assert job["protocol"] == ("swad" if published_rows()[method]["protocol"] == "SWAD" else "domainbed")
        assert job["backbone"] == "resnet50.tv_in1k"
    names = ("ld", "lr", "dropout", "weight_decay", "eval_every")
    assert [runs["miro", "VLCS"][name] for name in names] == [0.01, 1e-5, 0.5, 1e-6, 200]
    assert [runs["miro", "DomainNet"][name] for name in names] == [0.1, 3e-5, 0.1, 0, 1000]


def test_the_papers_table_runs_on_stand_ins_beside_the_published_figures():
    for name in ("vlcs", "pacs", "office-home", "terra-incognita", "domainnet"):
        draw_photos(Path("data", BENCHMARKS[name].folder), BENCHMARKS[name].domains, ("cat", "ox"), count=3)
    options = ["--methods", "erm,miro", "--trials", 1, "--search", 1, *HERE, *flags(steps=2, eval_every=1)]
    output = cli(
        "compare", "--config", "paper", "--data-dir", "data", *options, "--format", "markdown"
    ).stdout
    assert (
        "| Method | Ours (small-cnn, --tune all) | Our protocol | Published (ResNet-50) | Its protocol |"
        in output
    )
    assert "| domainbed | 85.5 ± 0.2 | DomainBed 2020 |" in output
    assert "| Method | VLCS | PACS | OfficeHome | TerraIncognita | DomainNet | Average |" in output
