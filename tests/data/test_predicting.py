"""Predictions for a manifest or an archive are those for the same files in a folder."""

import shutil
from pathlib import Path

import pytest
from layouts import rows, write
from samples import TINY, cli_json, refusal

import nudg


@pytest.fixture(scope="module")
def model(photos, tmp_path_factory):
    return nudg.train(photos, method="erm", out=tmp_path_factory.mktemp("run"), **TINY | {"steps": 2}).model


def answers(*arguments):
    found = cli_json("predict", *arguments)["predictions"]
    return {row["path"]: pytest.approx(row["confidence"], abs=1e-4) for row in found}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("test.csv", rows("id_code", "x{1..3}")),
        ("test.csv", rows("path,label", "my images/x{1..3}.png", ["cat", ""])),
        ("test.txt", rows("", "my images/x{1..3}.png")),
    ],
)
def test_a_manifest_needs_no_labels(model, name, text):
    data = write("my images/x{1..3}.png", {name: text})
    expected = {found.path: found.confidence for found in nudg.load(model).predict(data / "my images")}
    assert len(expected) == 3
    assert answers(model, data / name) == expected


def test_a_row_without_a_file_gets_an_error_in_its_place(model):
    write("x{1,3}.png", root="far/away")
    table = write({"a.csv": rows("ref", "x{1..3}")}) / "a.csv"
    assert "--image-root" in refusal("predict", model, table)
    found = cli_json("predict", model, table, "--image-root", "far", "--path-column", "ref")["predictions"]
    assert [row["error"] is None for row in found] == [True, False, True]


def test_images_in_an_archive_are_named_by_their_place_in_it(model):
    shutil.make_archive("new", "zip", ".", write("x{1..3}.png"))
    found = nudg.load(model).predict("new.zip")
    assert [it.path for it in found] == [f"new.zip/data/x{number}.png" for number in (1, 2, 3)]
    assert answers(model, "data") == {it.path.removeprefix("new.zip/"): it.confidence for it in found}


def test_notes_that_a_shell_brings_along_do_not_stop_the_rest(model):
    data = write("x1.png", {"notes.txt": "Taken in May"})
    found = nudg.load(model).predict(sorted(Path(data).iterdir()))
    assert [it.error is None for it in found] == [False, True]
