"""The studies in examples/ and benchmarks/."""

import json
import runpy

import numpy as np
import pandas as pd
import pytest
import torch
from samples import PROJECT, TINY, draw_photos

import nudg


def example(name):
    return runpy.run_path(PROJECT / "examples" / name)


def test_the_control_chooses_each_weight_on_validation(capsys):
    rows = [
        row
        for trial, gain in enumerate((1, 2, 3))
        for row in (
            (trial, "none", 0, 90, 80),
            (trial, "nu", 0.01, 91, 80 + gain),
            (trial, "nu", 0.1, 89, 99),
            (trial, "l2", 0.001, 90, 80 - gain),
            (trial, "l2", 0.01, 90, 99),
        )
    ]
    example("nu_against_l2.py")["summarise"](
        pd.DataFrame(rows, columns=["trial", "penalty", "weight", "validation", "target"])
    )

    # Gains of 1, 2 and 3 have a standard error of 1/√3, and t is 4.303 at two degrees of freedom.
    assert capsys.readouterr().out.splitlines()[-3:] == [
        "nu less none: +2.00 points (95% interval -0.48 to +4.48)",
        "l2 less none: -2.00 points (95% interval -4.48 to +0.48)",
        "nu less l2: +4.00 points (95% interval -0.97 to +8.97)",
    ]


def test_the_controls_runs_differ_only_once_a_penalty_begins(tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "set_num_threads", lambda count: None)
    labels = np.arange(240) % 2
    features = np.random.default_rng(0).normal(size=(240, 8)) + labels[:, None]
    np.savez(data := tmp_path / "data.npz", features=features, labels=labels, domains=np.repeat([*"abc"], 80))
    run, sizes = example("nu_against_l2.py")["run"], {}
    for penalty, weight in (("none", 0), ("nu", 0.3), ("l2", 0.01)):
        run(data, "c", 0, penalty, weight, tmp_path / "runs")
        lines = (tmp_path / f"runs/0-{penalty}-{weight}/metrics.jsonl").read_text().splitlines()
        sizes[penalty] = {record["step"]: record["feature_norm"] for record in map(json.loads, lines)}

    for penalty in ("nu", "l2"):
        assert sizes[penalty][100] == pytest.approx(sizes["none"][100], rel=1e-5)
        assert sizes[penalty][150] < 0.9 * sizes["none"][150]


def test_the_study_of_fine_tuning_pairs_every_held_out_domain_and_resumes(tmp_path, capsys):
    study, sizes = runpy.run_path(PROJECT / "benchmarks/nu_fine_tuned.py"), {"hard/one": 4, "two": 4}
    for name in sizes:
        draw_photos(tmp_path / name, ("lab", "shop"), count=5)
    tiny = {"backbone": "small-cnn", "image_size": 16, "steps": 5, "eval_every": 2, "augment": "none"}
    tiny |= {"warm_start_steps": 1, "nu_delay": 0, "workers": 0}
    scores = study["measure"](tmp_path, tmp_path / "out", sizes, **tiny)
    stamps = {file: file.stat().st_mtime_ns for file in tmp_path.glob("out/*/runs/*/result.json")}
    assert scores.shape == (4, 3)
    stored = json.loads((tmp_path / "out/one/runs/one.swad-l2.lab.trial0.draw0/result.json").read_text())
    assert scores.loc[("one", "lab"), "swad-l2"] == 100 * stored["target_accuracy"]["lab"]
    assert study["measure"](tmp_path, tmp_path / "out", sizes, **tiny).equals(scores)
    assert [file.stat().st_mtime_ns for file in stamps] == [*stamps.values()]

    # Gains of 1, 2, 3 and 6 have a standard error of 1.080, and t is 3.182 at three degrees of freedom.
    study["summarise"](
        scores.assign(**{"swad": 50, "swad-nu": [51, 52, 53, 56], "swad-l2": [49, 50, 50, 50]})
    )
    printed = capsys.readouterr().out
    assert "swad-nu less swad: +3.0 points (95% interval -0.4 to +6.4)" in printed
    # The sets gain 1.5 and 4.5, and t is 12.706 at one degree of freedom.
    assert "the first interval is -16.1 to +22.1" in printed


def test_measures_of_rank():
    # A constant column of 2, and two orthogonal ones of ±1, have singular values of 4, 2 and 2.
    features = torch.tensor([[2.0, 1, 1], [2, 1, -1], [2, -1, 1], [2, -1, -1]])
    found = pd.DataFrame(example("ranks.py")["measures"](features)).groupby("features").last()

    assert found.loc["as they are", ["stable rank", "nuclear / spectral"]].tolist() == pytest.approx([1.5, 2])
    assert found.loc["centred", ["stable rank", "effective rank"]].tolist() == pytest.approx([2, 2])


def test_the_last_layers_averaged_maps_are_what_the_head_reads(photos):
    model = nudg.load(nudg.train(photos, target="yard", out="run", **TINY).model)
    files = sorted(photos.glob("yard/*/*.png"))
    found = example("ranks.py")["inner_features"](model, files, "3")

    assert found["3, whole"].shape == (36, 64 * 2 * 2)
    torch.testing.assert_close(found["3, averaged"], torch.from_numpy(model.embed(files)))
