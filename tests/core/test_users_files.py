"""nudg replaces or deletes only what it wrote, and refuses before the work."""

import json
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from samples import TINY, cli, cli_json, draw_photos, flags, refusal, stopped_at, write_manifest

import nudg
from nudg.base.ownership import MARK, is_ours
from nudg.report.html import write_html
from nudg.training.trainer import Trainer

SMALL = ["--backbone", "small-cnn", "--image-size", 16]
STUDIES = {
    "train": flags(steps=4),
    "fit": [*flags(steps=4), "--nu", 0.01, "--workers", 0],
    "compare": [*flags(steps=4), "--methods", "erm", "--trials", 1, "--target", "yard", "--workers", 0],
}


def plant(*names):
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"format_version": 1, "mine": True}))


def contents(folder="."):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


@pytest.fixture(scope="module")
def study(photos, tmp_path_factory):
    """A comparison of one run, which has kept its model."""
    out = tmp_path_factory.mktemp("study")
    cli("compare", photos, *STUDIES["compare"], "--keep-models", "--out", out)
    return out


@pytest.mark.parametrize("command", STUDIES)
@pytest.mark.parametrize(
    "names",
    [
        "settings.json model/README.md .film.mp4.partial",
        "settings.json",
        "result.json",
        "comparison.json",
        "rehearsals/fit.json",
        "rehearsals/play.txt",
        "checkpoint/state.pt",
        "model/config.json",
        ".lock",
    ],
)
def test_a_folder_of_the_users_is_refused_untouched(photos, command, names):
    plant(*(f"project/{name}" for name in names.split()))
    before = contents()
    assert "new or empty folder" in refusal(command, photos, *STUDIES[command], "--out", "project")
    assert contents() == before


def test_what_the_user_puts_in_a_run_folder_outlasts_the_run(photos):
    hidden = ["run/.film.mp4.partial", "run/.film.2024.partial"]
    plant(*hidden)
    with stopped_at(9):
        nudg.train(photos, out="run", **TINY)
    plant("run/model/README.md")
    assert "other files" in refusal("train", photos, *flags(), "--out", "run")
    shutil.rmtree("run/model")
    theirs = ["run/checkpoint/notes.txt", "run/checkpoint/epoch-3.pt"]
    left_by_kills = ["run/.result.json.nudg.7.partial", "run/checkpoint/.state.pt.nudg.7.partial"]
    plant(*theirs, *left_by_kills, "run/checkpoint/segment-99.pt")
    for resumed_from in (10, 21):
        assert nudg.train(photos, out="run", **TINY).resumed_from_step == resumed_from
        assert {*Path("run/checkpoint").iterdir(), *Path("run").glob(".*.partial")} == {
            *map(Path, hidden + theirs)
        }


@pytest.mark.parametrize(
    ("words", "name"),
    [
        ("inspect DATA --out out", "contact-sheet.png"),
        ("embed DATA --backbone small-cnn --image-size 16 --out out/readings.npz", "readings.npz"),
        ("evaluate RUN DATA --out out", "evaluation.html"),
        ("monitor RUN DATA --out out/page.html", "page.html"),
        ("explain RUN DATA --out out", "explanation.html"),
        ("export RUN --out out", "model.onnx"),
        ("report STUDY --out out", "report.html"),
        ("probe RUN --out out", "probe-yard.png"),
        ("simulate plane --steps 2 --horizon 2 --seeds 2 --out out", "plane-full-steps.png"),
        ("simulate theorem --steps 2 --r 4 --d 8 --out out", "theorem.png"),
    ],
)
def test_a_command_replaces_its_own_file_and_no_other(photos, study, words, name):
    places = {"DATA": photos, "STUDY": study, "RUN": next(study.glob("runs/*"))}
    command, file = [places.get(word, word) for word in words.split()], Path("out", name)
    plant(file)
    before = contents()
    with mock.patch.object(Trainer, "__init__", side_effect=AssertionError):
        assert f"{file} exists" in refusal(*command)
    assert contents() == before

    file.write_bytes(b"")
    cli(*command)
    first = file.stat().st_ino
    cli(*command)
    assert file.stat().st_ino != first

    file.rename("moved")
    for target in ("../moved", "nowhere"):
        file.symlink_to(target)
        assert f"{file} exists" in refusal(*command)
        file.unlink()


def test_a_file_made_of_an_embeddings_arrays_is_the_users(photos):
    cli("embed", photos, *SMALL, "--out", "ours.npz")
    np.savez("joined.npz", **{name: np.concatenate([each] * 2) for name, each in np.load("ours.npz").items()})
    assert "joined.npz exists" in refusal("embed", photos, *SMALL, "--out", "joined.npz")
    assert len(np.load("joined.npz")["features"]) == 216


def test_a_comparison_keeps_a_report_of_the_users(photos, study):
    shutil.copytree(study, "study")
    plant("study/report.html")
    assert "report.html exists" in refusal("compare", photos, *STUDIES["compare"], "--out", "study")
    assert "report.html exists" in refusal("report", "study")


def test_the_check_of_labels_steps_around_the_users_page(photos):
    plant("check/labels.html")
    before = Path("check/labels.html").read_bytes()
    for _ in range(2):
        found = cli_json("inspect", photos, "--labels", *SMALL, "--out", "check")
        assert (found["report"], found["manifest"]) == ("check/labels-2.html", "check/labels-2.csv")
    assert Path("check/labels.html").read_bytes() == before


def test_a_manifests_images_and_their_folders_are_never_written_to():
    write_manifest(draw_photos(Path("photos"), count=4), Path("list.csv"))
    cli("inspect", "list.csv", "--out", "sheet.png")
    with Path("list.csv").open("a") as manifest:
        manifest.write("sheet.png,cup,lab\n")
    before = contents()
    for out in ("photos/lab/cup/00.png", "photos/lab/cup/new.png", "photos/lab/cup", "list.csv", "sheet.png"):
        assert "never writes" in refusal("inspect", "list.csv", "--out", out)
    assert "never writes" in refusal("train", "list.csv", *flags(), "--out", "photos/lab/cup/run")
    assert "never writes" in refusal(
        "explain", "run", "list.csv", "--image-root", "photos", "--out", "photos"
    )
    assert contents() == before
    assert Path(cli_json("inspect", "list.csv", "--out", "beside.png")["contact_sheet"]).exists()


def test_a_linked_class_folder_is_a_part_of_the_data():
    draw_photos(Path("photos"), count=1)
    Path("photos/lab/cup").rename("cups")
    Path("photos/lab/cup").symlink_to("../../cups")
    assert "never writes" in refusal("inspect", "photos", "--out", "photos/lab/cup/sheet.png")


def test_a_page_that_a_release_wrote_without_a_mark_is_told_from_its_like():
    write_html(page := Path("page.html"), "explanation.html", images=[])
    page.write_text("".join(line for line in page.read_text().splitlines(True) if MARK not in line))
    Path("other.html").write_text('<!doctype html>\n<html lang="en">\n<title>Notes on nudg</title>')
    assert {path.name for path in Path().iterdir() if is_ours(path)} == {"page.html"}
