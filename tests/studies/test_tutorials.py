"""The tutorials' commands and code, as written. Only the defaults are shrunk, to be quick and offline."""

import re
import shlex
from functools import partial
from pathlib import Path

import pytest
from samples import PROJECT, cli, draw_photos

import nudg
from nudg.models.tuning.adapter import AdapterTuning
from nudg.planning.protocols import protocol


def follow(name, capsys, after=lambda arguments, output: None):
    """What each command and each piece of code printed. Code that begins with a file's name is saved."""
    text, printed, names = (PROJECT / "docs/tutorials" / name).read_text(), [], {}
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        if language == "sh":
            program, *arguments = shlex.split(block.replace("\\\n", ""))
            assert program == "nudg"
            printed.append(cli(*arguments).stdout)
            after(arguments, printed[-1])
        elif file := re.match(r"# (\w+\.py)\n", block):
            Path(file[1]).write_text(block)
        else:
            exec(block, names)
            printed.append(capsys.readouterr().out)
    return printed


@pytest.fixture
def cameras(monkeypatch):
    small = {
        "backbone": "small-cnn",
        "image_size": 16,
        "steps": 21,
        "eval_every": 5,
        "nu_delay": 2,
        "lr": 1e-2,
    }
    monkeypatch.setattr(AdapterTuning, "defaults", small)
    # Strong tints and a new camera within the others' range, so that no processor's rounding matters.
    draw_photos(Path("photos"), ("a", "d", "b", "c"), tint=110, spread=60).joinpath("d").rename("new_camera")


def test_from_photos_to_a_shipped_model(cameras, capsys):
    _, fitted, labelled, evaluated, _, by_onnx = follow("photos.md", capsys)

    assert "\nOn a new domain like these, expect" in fitted
    predictions = nudg.load("runs/mine").predict("new_camera")
    assert by_onnx.splitlines() == [f"{each.path} {each.label}" for each in predictions]
    assert [line.split(",")[1] for line in labelled.splitlines()[1:]] == [each.label for each in predictions]
    accuracy = sum(Path(each.path).parent.name == each.label for each in predictions) / 36
    assert accuracy > 0.9
    assert re.search(rf"Accuracy +{accuracy:.1%}", evaluated)
    assert Path("mistakes.html").exists()


def test_monitor_label_twenty_and_adapt(cameras, capsys):
    def label(arguments, output):
        if table := {"new.html": "labels.csv", "audit.html": "audit.csv"}.get(arguments[-1]):
            picks = re.findall(r"^  (\S+)$", output, re.MULTILINE)
            rows = (f"{name},{Path(name).parent.name}\n" for name in picks)
            Path(table).write_text("".join(["path,label\n", *rows]))

    draw_photos(Path("later"), "efghi", tint=110, spread=60).joinpath("i").rename("next_week")
    _, first, measured, adapted, _, audited, evaluated = follow("monitoring.md", capsys, label)
    assert "these 36 images" in first
    (accuracy,) = re.findall(r"On the 20 labelled, the accuracy is (.*)\.", measured)
    assert f"Accuracy before: {accuracy}" in adapted
    assert "the accuracy is" in audited
    assert "Against the old model" in evaluated
    assert Path("changes.html").exists()


def test_a_table_with_your_own_method(monkeypatch, capsys):
    monkeypatch.setitem(protocol.FROM_SCRATCH, "digits", protocol.FROM_SCRATCH["digits"] | {"steps": 11})
    first, extended, latex, jobs = follow("research.md", capsys)
    assert "over 3 trials" in first
    assert "over 4 trials" in extended
    assert "swad-smooth &" in latex
    assert f"{2 * 4 * 3 * 20} trainings" in jobs


@pytest.mark.filterwarnings("error")
def test_your_own_loop(capsys):
    assert float(re.search(r"accuracy ([\d.]+)%", follow("own-loop.md", capsys)[-1])[1]) > 93


def test_a_domainbed_experiment_moves_over_in_under_twenty_lines(monkeypatch, capsys):
    text = (PROJECT / "docs/tutorials/from-domainbed.md").read_text()
    assert len(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1].splitlines()) < 20
    monkeypatch.setattr(nudg, "compare", partial(nudg.compare, workers=0, target="15°"))
    (table,) = follow("from-domainbed.md", capsys)
    accuracies = re.findall(r"^(?:erm|coral|swad-nu) +([\d.]+) ±", table, re.MULTILINE)
    assert len(accuracies) == 3
    assert min(map(float, accuracies)) > 50
