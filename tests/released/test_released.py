"""The two promises: programs written against a release keep working, and what it stored keeps opening.

format-1.tar.xz and format-1.json were written by commit 2d4c758, with record.py.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import record
from record import SHORT
from samples import refusal

import nudg

HERE = Path(__file__).parent
EXPECTED = json.loads((HERE / "format-1.json").read_text())


@pytest.fixture(autouse=True)
def _stored_files(_work_in_a_scratch_folder):
    shutil.unpack_archive(HERE / "format-1.tar.xz", filter="data")
    for file in Path().rglob("*.json"):
        file.write_text(file.read_text().replace(record.HOME, Path().resolve().as_posix()))


@pytest.mark.parametrize("name", record.MODELS)
def test_a_model_predicts_as_it_did(name):
    shutil.rmtree("backbones")
    expected = EXPECTED["models"][name]
    assert np.ptp(expected) > 1e-3
    np.testing.assert_allclose(record.confidences(f"models/{name}"), expected, atol=5e-5)


@pytest.mark.parametrize("name", record.STOPPED)
def test_a_stopped_run_ends_as_it_would_have(name):
    settings, expected = SHORT | record.STOPPED[name], EXPECTED["stopped"][name]
    assert nudg.train("photos.csv", out=f"stopped/{name}", **settings).resumed_from_step == 5
    np.testing.assert_allclose(record.curve(f"stopped/{name}", **settings), expected["curve"], rtol=2e-4)
    np.testing.assert_allclose(record.confidences(f"stopped/{name}"), expected["model"], atol=2e-3)


def test_a_finished_run_is_given_again_and_can_be_probed():
    folder = Path(EXPECTED["run"]["model"]).parent
    result = nudg.train("photos", target="yard", out=folder, **SHORT | record.MODELS["timm-vit"])
    assert (result.resumed_from_step, result.target_accuracy) == (9, EXPECTED["run"]["accuracy"])
    assert record.command("evaluate", folder, "photos")["trained_on"] == 60
    assert record.command("probe", folder)["images"] == 15


def test_repeating_a_finished_run_adds_what_monitoring_needs():
    model = Path(EXPECTED["run"]["model"])
    before = {file: file.read_bytes() for file in model.iterdir()}
    assert nudg.load(model).explain("photos/yard")[0].heat.shape == (nudg.load(model).image_size,) * 2
    for command in (["monitor"], ["predict", "--novelty"], ["predict", "--unknown-above", "0.9"]):
        assert "repeat the `nudg train`" in refusal(*command, model, "photos/yard")
    nudg.train("photos", target="yard", out=model.parent, **SHORT | record.MODELS["timm-vit"])
    assert {file: file.read_bytes() for file in before} == before
    novelty = [each.novelty for each in nudg.load(model).predict(["photos/lab", "photos/shop"])]
    assert len(set(novelty)) > 5
    assert record.command("monitor", model, "photos/yard")["images"] == 30


def test_a_comparison_is_reported_and_extended():
    def figures(rows):
        return {(row["method"], row["target"]): row["values"][:2] for row in rows}

    assert figures(record.command("report", "comparison")["rows"]) == figures(EXPECTED["comparison"])
    extended = nudg.compare("photos", out="comparison", **record.COMPARISON | {"trials": 3})
    assert figures(extended.rows) == figures(EXPECTED["comparison"])
    assert [row["trials"] for row in extended.rows] == [[0, 1, 2]] * 4


def test_a_fit_is_given_again_or_finished():
    assert nudg.fit("photos", out="fit", **record.FIT).estimate == EXPECTED["fit"]
    Path("fit/result.json").unlink()
    again = nudg.fit("photos", out="fit", **record.FIT).estimate
    assert again == EXPECTED["fit"] | {end: pytest.approx(EXPECTED["fit"][end]) for end in ("low", "high")}


@pytest.mark.parametrize("name", EXPECTED["curves"])
def test_the_losses_are_the_releases(name):
    settings = record.CURVE | record.CURVES.get(name, {"method": f"{name}-nu"})
    settings["head_start"] = "random"  # An adapter's default has improved since.
    np.testing.assert_allclose(record.curve("run", **settings), EXPECTED["curves"][name], rtol=1e-3)


def test_every_function_takes_the_arguments_that_it_took():
    found = record.public_names()
    for name, parameters in EXPECTED["names"].items():
        assert [each for each in found[name] if each in parameters] == parameters, name
        assert all("=" in each for each in found[name] if each not in parameters), name


@pytest.mark.parametrize(
    ("part", "find"),
    [("flags", record.flags), ("methods", record.method_settings), ("keys", record.json_keys)],
)
def test_no_flag_setting_or_json_key_is_lost(part, find):
    found = find()
    lost = {name: set(names) - set(found[name]) for name, names in EXPECTED[part].items()}
    assert {name: names for name, names in lost.items() if names} == {}
