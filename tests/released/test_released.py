"""The two promises: programs written against a release keep working, and what it stored keeps opening.

record.py wrote each format's two files: format 1's with commit 2d4c758, and the others' with the commit that
added them.
"""

import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import record
from record import SHORT
from samples import refusal

import nudg
from nudg.base.files import read_document

RELEASES = {file.stem: json.loads(file.read_text()) for file in sorted(record.HERE.glob("format-*.json"))}
# The flags, settings and JSON keys that a released manual showed as code. The others are free to change.
DOCUMENTED = set((record.HERE / "documented.txt").read_text().split())
every_release = pytest.mark.parametrize("release", RELEASES)
before_format_3 = pytest.mark.parametrize("release", ["format-1", "format-2"])


def every_entry(part):
    entries = [(release, name) for release, expected in RELEASES.items() for name in expected.get(part, ())]
    return pytest.mark.parametrize(("release", "name"), entries)


@pytest.fixture
def expected(release):
    """What the release answered. The files that it stored are then in the current folder."""
    shutil.unpack_archive(record.HERE / f"{release}.tar.xz", filter="data")
    for file in Path().rglob("*.json"):
        file.write_text(file.read_text().replace(record.HOME, Path().resolve().as_posix()))
    return RELEASES[release]


@every_entry("models")
def test_a_model_predicts_as_it_did(expected, name):
    shutil.rmtree("backbones")
    before = expected["models"][name]
    assert np.ptp(before) > 1e-3
    np.testing.assert_allclose(record.confidences(f"models/{name}", record.MODELS[name]), before, atol=5e-5)


@every_entry("monitored")
def test_a_model_monitors_as_it_did(expected, name):
    before, now = expected["monitored"][name], record.monitored(f"models/{name}", record.MODELS[name])
    assert np.ptp(before["novelty"]) > 0.3
    # Both are made of counts, so another processor's rounding may move an input past one validation example.
    assert np.abs(np.subtract(now["novelty"], before["novelty"])).mean() < 0.005
    # A later release may be more cautious, or withhold the estimate.
    if estimate := now["estimate"]:
        assert before["estimate"]["low"] - 0.025 < estimate["mean"] < before["estimate"]["mean"] + 0.025


@every_entry("stopped")
def test_a_stopped_run_ends_as_it_would_have(expected, name):
    folder, settings, before = f"stopped/{name}", SHORT | record.STOPPED[name], expected["stopped"][name]
    assert record.train(folder, **settings).resumed_from_step == 5
    np.testing.assert_allclose(record.curve(folder, **settings), before["curve"], rtol=2e-4)
    np.testing.assert_allclose(record.confidences(folder, settings), before["model"], atol=2e-3)


@every_entry("made")
def test_an_adapted_model_or_a_student_predicts_as_it_did_and_adapts_again(expected, name):
    shutil.rmtree("models")
    before = expected["made"][name]
    assert np.ptp(before) > 1e-3
    np.testing.assert_allclose(record.confidences(f"made/{name}", {}), before, atol=5e-5)
    assert nudg.adapt(f"made/{name}", "photos/lab", labels="photos/lab", out="again").labels == 30


@pytest.mark.parametrize("release", [name for name, expected in RELEASES.items() if "student" in expected])
def test_a_student_is_given_again_or_finished(expected, caplog):
    before, finished = expected["student"], record.distill("made/student")
    assert {name: getattr(finished, name) for name in before} == before
    with caplog.at_level("INFO", "nudg"):
        resumed = record.distill("stopped/student")
    assert "Resuming from step 5." in caplog.text
    assert (resumed.images, resumed.steps) == (before["images"], before["steps"])


@before_format_3
def test_a_run_that_a_release_resumed_keeps_its_own_preprocessing(expected, release):
    """27afccd stamped what it resumed with its own number, and left the content as it was."""
    file = Path("stopped/adam/settings.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format_version": 2}))
    settings = read_document(file)["settings"]
    assert (settings["naive_preprocessing"], settings["safeguards"]) == (release == "format-1", False)


@pytest.mark.parametrize("setting", ["nu_form=paper", "preprocessing=2", "naive_preprocessing=true"])
def test_what_only_a_stored_run_needs_is_no_setting(photos, setting):
    assert setting.partition("=")[0] in refusal("train", photos, "--set", setting)


@every_release
def test_a_finished_run_is_given_again_and_can_be_probed(expected):
    folder = Path(expected["run"]["model"]).parent
    result = nudg.train("photos", target="yard", out=folder, **SHORT | record.MODELS["timm-vit"])
    assert (result.resumed_from_step, result.target_accuracy) == (9, expected["run"]["accuracy"])
    assert record.command("evaluate", folder, "photos")["trained_on"] == 60
    assert record.command("probe", folder)["images"] == 15


@every_release
@pytest.mark.parametrize("length", [0, 200])
def test_a_damaged_list_of_seen_images_is_refused(expected, length):
    (file,) = (model := Path(expected["run"]["model"])).parent.rglob("seen.*")
    file.write_bytes(file.read_bytes()[:length])
    assert f"{file.name} is damaged" in refusal("evaluate", model, "photos")


@pytest.mark.parametrize("release", ["format-2"])
def test_a_model_can_be_rid_of_its_records_of_single_examples(expected):
    model = Path(expected["run"]["model"])
    before = nudg.load(model).predict("photos/yard")
    for name in ("seen.npy", "reference.safetensors"):
        (model / name).unlink()
    nudg.train("photos", target="yard", out=model.parent, **SHORT | record.MODELS["timm-vit"])
    assert [each.top for each in nudg.load(model).predict("photos/yard")] == [each.top for each in before]
    assert len(nudg.load(model).reference.stored()["means"]) < 3
    assert record.command("evaluate", model, "photos")["left_out"] == 48


@pytest.mark.parametrize("release", ["format-2"])
def test_an_adapted_model_inherits_no_record_of_single_examples(expected):
    old = nudg.load(expected["run"]["model"])
    labels = {each.path: each.label for each in old.predict("photos/yard")}
    for given in ({"labels": labels}, {"class_shares": "same"}):
        new = nudg.adapt(expected["run"]["model"], "photos", out="adapted", **given).model
        assert "directions" in old.reference.stored().keys() - nudg.load(new).reference.stored().keys()
        assert not (new / "seen.npy").exists()


@pytest.mark.parametrize("release", ["format-1"])
def test_repeating_a_finished_run_adds_what_monitoring_needs(expected):
    model = Path(expected["run"]["model"])
    before = {file: file.read_bytes() for file in model.iterdir()}
    assert nudg.load(model).explain("photos/yard")[0].heat.shape == (nudg.load(model).image_size,) * 2
    for command in (["monitor"], ["predict", "--novelty"], ["predict", "--unknown-above", "0.9"]):
        assert "repeat the `nudg train`" in refusal(*command, model, "photos/yard")
    nudg.train("photos", target="yard", out=model.parent, **SHORT | record.MODELS["timm-vit"])
    assert {file: file.read_bytes() for file in before} == before
    novelty = [each.novelty for each in nudg.load(model).predict(["photos/lab", "photos/shop"])]
    assert len(set(novelty)) > 5
    assert record.command("monitor", model, "photos/yard")["images"] == 30


@every_release
def test_a_comparison_is_reported_and_extended(expected):
    def figures(rows):
        return {(row["method"], row["target"]): row["values"][:2] for row in rows}

    assert figures(record.command("report", "comparison")["rows"]) == figures(expected["comparison"])
    extended = nudg.compare("photos", out="comparison", **record.COMPARISON | {"trials": 3})
    assert figures(extended.rows) == figures(expected["comparison"])
    assert [row["trials"] for row in extended.rows] == [[0, 1, 2]] * 4


@every_release
def test_a_fit_is_given_again_or_finished(expected):
    assert nudg.fit("photos", out="fit", **record.FIT).estimate == expected["fit"]
    Path("fit/result.json").unlink()
    again = nudg.fit("photos", out="fit", **record.FIT).estimate
    assert again == expected["fit"] | {end: pytest.approx(expected["fit"][end]) for end in ("low", "high")}


@every_entry("curves")
def test_the_losses_are_the_releases(expected, name):
    np.testing.assert_allclose(record.losses("run", name), expected["curves"][name], rtol=1e-3)


@every_release
def test_every_function_takes_the_arguments_that_it_took(expected):
    found = record.public_names()
    for name, parameters in expected["names"].items():
        if name in ("model.predict", "model.monitor", "model.embed"):  # The manual's name, not the code's.
            parameters = [each.replace("images", "inputs") for each in parameters]
        assert [each for each in found[name] if each in parameters] == parameters, name
        assert all("=" in each for each in found[name] if each not in parameters), name


@every_release
@pytest.mark.parametrize("part", ["flags", "methods", "keys"])
def test_no_documented_flag_setting_or_json_key_is_lost(expected, part):
    keys = partial(record.json_keys, only=expected["keys"])
    found = {"flags": record.flags, "methods": record.method_settings, "keys": keys}[part]()
    held = [(name, each) for name, names in expected[part].items() for each in names]
    held = [(name, each) for name, each in held if each.rpartition(".")[2] in DOCUMENTED]
    assert held
    assert [(name, each) for name, each in held if each not in found[name]] == []
