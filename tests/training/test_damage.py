"""Run folders that are no longer as they were written."""

import json
from pathlib import Path

import pytest
import torch
from samples import TINY, cli, cli_json, flags, read_json, refusal, stopped_at

import nudg

STUDY = [*flags(steps=5, tune="adapter"), "--workers", 0, "--out", "out"]


@pytest.fixture
def stopped(photos):
    with stopped_at(9):
        nudg.train(photos, out="run", **TINY)
    return ["train", photos, *flags(), "--out", "run"]


def zero_the_middle(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 200] = bytes(200)
    file.write_bytes(content)


@pytest.mark.parametrize("name", ["state.pt", "segment-1.pt"])
@pytest.mark.parametrize(
    "damage",
    [
        zero_the_middle,
        lambda file: file.write_text("text"),
        lambda file: file.write_bytes(file.read_bytes()[:999]),
    ],
)
def test_a_damaged_checkpoint_is_refused_by_name(stopped, name, damage):
    damage(Path("run/checkpoint", name))
    assert f"{name} is damaged" in refusal(*stopped)


@pytest.mark.parametrize("key", ["step", "method", "selectors", "format_version"])
def test_a_checkpoint_that_lacks_a_part(stopped, key):
    state = torch.load("run/checkpoint/state.pt")
    del state[key]
    torch.save(state, "run/checkpoint/state.pt")
    assert "state.pt is damaged" in refusal(*stopped)


def test_a_checkpoint_alone_holds_a_run_to_its_settings(stopped):
    Path("run/metrics.jsonl").unlink()
    assert "lr was 0.003" in refusal(*stopped, "--lr", 0.1)
    assert cli_json(*stopped)["resumed_from_step"] == 10


@pytest.mark.parametrize("command", ["train", "fit", "compare"])
def test_no_document_that_lacks_a_key_gives_a_traceback(photos, command):
    own = {"train": [], "fit": ["--nu", 0.01], "compare": ["--methods", "erm", "--trials", 1]}[command]
    words = [
        command,
        photos,
        "--target",
        "yard",
        *own,
        *STUDY[: -4 if command == "train" else -2],
        "--out",
        "out",
    ]
    expected, refused = cli(*words).stdout, 0
    for file in [*Path("out").glob("*.json"), *Path("out").glob("rehearsals/fit.json")]:
        whole = read_json(file)
        for key in whole:
            file.write_text(json.dumps({name: value for name, value in whole.items() if name != key}))
            result = cli(*words, status=None)
            assert result.stdout == expected or f"{file.name} is damaged" in result.stderr
            refused += result.exit_code == 2
        file.write_text(json.dumps(whole))
    assert refused >= 3


@pytest.mark.parametrize("text", ["", "{}", '{"format_version": 1, "method": "erm"}'])
def test_a_comparison_does_a_run_with_a_damaged_result_again(photos, text):
    command = ["compare", photos, "--methods", "erm,swad", "--target", "yard", "--trials", 1, *STUDY]
    expected = cli_json(*command)["rows"]
    next(Path("out").glob("runs/*.erm.*/result.json")).write_text(text)
    assert "damaged" in cli_json("report", "out")["unfinished"][0]["reason"]
    assert cli_json(*command)["rows"] == expected
