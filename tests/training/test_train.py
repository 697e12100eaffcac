import csv
import io
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from samples import (
    TINY,
    assemble,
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
    write_manifest,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import nudg
from nudg.heads.calibration import fit_temperature


@pytest.fixture(scope="module")
def run(photos, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    return out, cli_json("train", photos, "--target", "yard", "--out", out, *flags())


def test_a_run_learns_and_leaves_its_folder(run):
    out, result = run
    assert (result["method"], result["resumed_from_step"], result["model"]) == (
        "swad-nu",
        0,
        str(out / "model"),
    )
    assert min(result["validation_accuracy"], result["target_accuracy"]["yard"]) > 0.9
    assert {path.name.partition("-")[0] for path in out.glob("[!.]*")} == {
        "listing",
        "seen.npz",
        "settings.json",
        "metrics.jsonl",
        "result.json",
        "model",
    }
    records = read_lines(out / "metrics.jsonl")
    assert [record["step"] for record in records] == [0, 4, 8, 12, 16, 20]
    assert [record["penalty"] > 0 for record in records] == [False] + [True] * 5
    assert all(record["feature_norm"] > 0 and record["stable_rank"] >= 1 for record in records)
    assert "held_out" not in records[0]


def test_predict_labels_a_folder_and_marks_what_it_cannot_read(run, photos):
    shutil.copytree(photos / "yard/mug", "new")
    Path("new/broken.jpg").write_bytes(b"no")
    Path("new/.hidden.jpg").write_bytes(b"no")
    rows = list(csv.DictReader(io.StringIO(cli("predict", run[0], "new", "gone.png").stdout)))
    assert list(rows[0]) == ["path", "label", "confidence", "error"]
    assert [row["label"] for row in rows] == ["mug"] * 12 + ["", ""]
    assert [row["path"] for row in rows if row["error"]] == ["new/broken.jpg", "gone.png"]
    (top,) = cli_json("predict", run[0] / "model", "new/00.png", "--top-k", 5)["predictions"]
    assert top["confidence"] + top["confidence_2"] + top["confidence_3"] == pytest.approx(1)


def test_evaluate_agrees_with_predict(run, photos):
    shutil.copytree(photos / "yard", "new")
    for index in range(3):
        Path(f"new/cup/{index:02d}.png").rename(f"new/pot/really-cup-{index}.png")
    Path("new/mug").rename("new/MUG")
    save(picture(1), Path("new/vase/1.png"))
    predictions = [found for found in nudg.load(run[0]).predict("new") if "vase" not in found.path]
    right = np.array([Path(found.path).parent.name.lower() == found.label for found in predictions])
    figures = cli_json("evaluate", run[0], "new")
    assert figures["accuracy"] == pytest.approx(right.mean())
    assert figures["balanced_accuracy"] == pytest.approx(
        np.mean([part.mean() for part in np.split(right, [12, 21])])
    )
    assert figures["mean_confidence"] == pytest.approx(
        np.mean([found.confidence for found in predictions]), abs=1e-5
    )
    assert figures["confusions"][0] == {"label": "pot", "predicted": "cup", "count": 3}
    assert (figures["unseen_classes"], figures["trained_on"]) == ({"vase": 1}, 0)


def test_evaluate_leaves_out_images_that_were_trained_on(run, photos):
    figures = cli_json("evaluate", run[0], photos)
    assert (figures["images"], figures["left_out"], figures["trained_on"]) == (48, 60, 72)
    assert cli_json("evaluate", run[0], photos, "--target", "yard")["domains"] == run[1]["target_accuracy"]


def test_the_target_has_no_say_in_the_model(run, photos):
    shutil.copytree(photos, "other", ignore=shutil.ignore_patterns("yard"))
    for index, label in enumerate(["pot", "cup", "vase", "vase"]):
        save(picture([9, index], size=(90, 70)), Path("other/yard", label, f"{index}.png"))
    result = cli_json("train", "other", "--target", "yard", "--out", "run", *flags())
    assert_same_weights(run[0], "run")
    assert result["targets"]["yard"]["images"] == 2
    assert result["targets"]["yard"]["unseen_classes"] == {"vase": 2}


def test_one_domain_and_names_that_look_like_markup():
    names = ("=cmd()", "[bold]<b>|x")
    draw_photos(Path("data"), ["only"], names)
    result = nudg.train("data/only", out="run", **TINY)
    assert result.target_accuracy == {}
    assert nudg.load(result.model).classes == list(names)
    assert ",'=cmd()," in cli("predict", "run", "data").stdout
    assert "[bold]<b>|x" in cli("evaluate", "run", "data").stdout
    assert r"\[bold\]&lt;b&gt;\|x" in Path("run/model/README.md").read_text()


def test_selection_by_worst_group(photos):
    manifest = write_manifest(photos, Path("list.csv"), group=lambda domain, label, index: label)
    result = nudg.train(manifest, method="erm", out="run", **TINY | {"eval_every": 1, "lr": 3e-4})
    worst = [record["validation_worst_group"] for record in read_lines("run/metrics.jsonl")]
    assert result.details["chosen_step"] == np.argmax(worst) > 0
    figures = cli_json("evaluate", "run", manifest)
    assert figures["worst_group_accuracy"] == min(each["recall"] for each in figures["classes"].values())


def test_flags_beat_the_file_which_beats_the_protocol(photos):
    Path("my.toml").write_bytes(
        b'\xef\xbb\xbfprotocol = "swad"\r\nlr = 0.5\r\nweight-decay = 0.25\r\ntarget = "lab"\r\n'
    )
    output = cli(
        "train", photos, "--config", "my.toml", *flags(steps=5), "--lr", 0.001, "--out", "run"
    ).stdout
    stored = read_json("run/settings.json")["settings"]
    assert (stored["lr"], stored["weight_decay"], stored["targets"], stored["holdout_fraction"]) == (
        0.001,
        0.25,
        ["lab"],
        0.2,
    )
    assert "lr 0.001, not 5e-05" in output


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--target", "yrd"], "Did you mean 'yard'"),
        (["--method", "swad-corl"], "Did you mean 'swad-coral'"),
        (["--set", "dropuot=0.1"], "Did you mean 'dropout'"),
        (["--set", "dropout"], "key=value"),
        (["--lr", "-1"], "lr cannot be -1"),
        (["--nu", "nan"], "nu cannot be"),
        (["--protocol", "dombed"], "'domainbed'"),
        (["--method", "erm", "--nu", "0.1"], "--method erm-nu"),
        (["--backbone", "resnet18.a1_in1kk"], "Did you mean 'resnet18.a1_in1k'"),
        (["--device", "cuda:99"], "no device"),
        (["--target", "lab", "--source", "lab"], "both"),
        (["--target", "lab", "--target", "shop", "--target", "yard"], "No domain is left"),
        (["--config", "absent.toml"], "no file"),
    ],
)
def test_mistakes_get_their_cause_and_fix(photos, arguments, cause):
    assert cause in refusal("train", photos, *flags(), *arguments)


def test_a_short_run_shortens_the_wait_for_nu_unless_that_was_given(photos):
    settings = {name: value for name, value in TINY.items() if name != "nu_delay"}
    nudg.train(photos, method="erm-nu", out="short", **settings)
    assert [line["penalty"] > 0 for line in read_lines("short/metrics.jsonl")] == [False] * 2 + [True] * 4
    assert "NU never acts" in cli("train", photos, *flags(steps=3)).stderr


@pytest.mark.parametrize("method", ["erm-nu", "swad-nu"])
def test_a_collapse_is_reported_as_such(photos, method):
    result = cli_json("train", photos, "--method", method, *flags(nu=100, nu_delay=12, steps=81, lr=0.03))
    assert result["collapsed"]
    assert "Lower --nu" in result["warnings"][0]


def test_a_healthy_run_is_not(run):
    assert not run[1]["collapsed"]


def test_bfloat16_stays_close_to_float32(photos):
    losses = []
    for precision in ("float32", "bfloat16"):
        trainer = assemble(photos, "erm-nu", precision=precision)
        losses.append(trainer.method.step(trainer.batch(5)))
    assert losses[1].dtype == torch.float32
    assert 0 < abs(losses[0] - losses[1]) < 0.02


def test_the_callers_random_state_and_threads_are_left_alone(photos):
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    nudg.load(nudg.train(photos, **TINY | {"steps": 4, "tune": "adapter"}).model)
    assert torch.get_rng_state().equal(state)
    assert torch.get_num_threads() == threads


def test_tensorboard_gets_each_evaluation(photos):
    nudg.train(photos, out="run", tensorboard=True, **TINY)
    logged = EventAccumulator("run/tensorboard").Reload().Scalars("loss")
    assert [event.value for event in logged] == pytest.approx(
        [record["loss"] for record in read_lines("run/metrics.jsonl")]
    )


def test_the_temperature_undoes_overconfidence():
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, (5000, 4))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(1)
    assert fit_temperature(3 * logits, labels) == pytest.approx(3, rel=0.05)


@pytest.mark.parametrize("command", ["train", "fit", "compare"])
@pytest.mark.parametrize(
    "mistake", [["--set", "dropuot=0.1"], ["--lr", -1], ["--tune", "al"], ["--target", "yrd"], ["--nu", "x"]]
)
def test_a_mistake_is_refused_before_any_image_is_opened(photos, cold_cache, command, mistake):
    assert refusal(command, photos, *mistake)
    assert not cold_cache.exists()


@pytest.mark.parametrize(
    ("method", "settings", "first"),
    [
        ("rdm", {"rdm_penalty_anneal_iters": 10}, 12),
        ("sma", {"sma_start": 7}, 8),
        ("swad-eqrm", {"eqrm_burnin_iters": 15}, 15),
    ],
)
def test_the_weights_that_are_kept_are_from_after_every_wait(photos, method, settings, first):
    """At this rate nothing changes, so the earliest weights that may be kept are."""
    still = TINY | settings | {"method": method, "lr": 1e-12, "freeze_bn": True}
    kept, free = (nudg.train(photos, select_after_nu=flag, **still).details for flag in (True, False))
    assert (kept["averaged_steps"] or [kept["chosen_step"]])[0] >= first
    assert (free["averaged_steps"] or [free["chosen_step"]])[0] == 0
    assert "plain ERM" not in str(kept["warnings"])
    assert method != "rdm" or "plain ERM" in str(free["warnings"])
