import csv
import io
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from samples import CLASSES, TINY, cli, cli_json, draw_photos, picture, read_json, refusal, save

import nudg
from nudg.models import sites


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """A fitted model; fresh images of its sources; and stripes, which are unlike anything that it knows."""
    root = tmp_path_factory.mktemp("world")
    draw_photos(root / "photos", count=40)
    nudg.fit(
        root / "photos",
        out=root / "run",
        workers=0,
        nu=0.01,
        **TINY | {"tune": "adapter", "pretrained": False},
    )
    for index in range(60):
        save(picture([9, index], index % 3, 8 * (index // 20)), root / "fresh" / f"{index:02d}.png")
        stripes = np.random.default_rng(index).integers(0, 2, (12, 1, 1)) * np.full((1, 12, 3), (255, 255, 0))
        save(Image.fromarray(stripes.astype(np.uint8)), root / "stripes" / f"<b>{index:02d}.png")
    return root


def test_fresh_images_pass_and_strange_ones_do_not(world):
    fresh, strange = (cli_json("monitor", world / "run", world / name) for name in ("fresh", "stripes"))
    assert (fresh["images"], fresh["shifted"], strange["shifted"]) == (60, False, True)
    assert fresh["novel_share"] < 0.2 < 0.4 < strange["novel_share"]
    predictions = nudg.load(world / "run").predict(world / "fresh")
    truth = np.mean([each.label == CLASSES[index % 3] for index, each in enumerate(predictions)])
    assert fresh["estimate"]["mean"] == pytest.approx(truth, abs=0.2)
    assert len({*fresh["to_label"]} & {each.path for each in predictions}) == 20
    assert strange["estimate"] is None
    page = Path(strange["report"]).read_text()
    assert (page.count("<img"), page.count("<b>0"), "&lt;b&gt;" in page) == (40, 0, True)


def test_the_model_holds_the_errors_on_each_held_out_source(world):
    chosen = read_json(world / "run/result.json")["recipe"]
    errors = [
        target["monitor_check"]["error"]
        for file in world.glob(f"run/rehearsals/{chosen}.*/result.json")
        for target in read_json(file)["targets"].values()
    ]
    assert len(errors) == 3
    stored = [check.error for check in nudg.load(world / "run").reference.checks]
    assert sorted(stored) == pytest.approx(sorted(errors), abs=1e-6)


def test_the_gate(world):
    arguments = "monitor", world / "run", world / "fresh", "--fail-below"
    low, mean = map(cli_json(*arguments, "0")["estimate"].get, ("low", "mean"))
    assert cli_json(*arguments, f"{100 * low - 0.1}%")["images"] == 60
    assert low + 0.001 < mean
    assert "--labels could show" in cli(*arguments, low + 0.001, status=1).stderr
    for index in range(60):
        Path(f"{index}.png").write_text("no image")
    assert "counted as wrong" in cli(*arguments, 0.51, *Path().glob("*.png"), status=1).stderr
    assert (
        "may be as low as"
        in cli("monitor", world / "run", world / "fresh/00.png", "--fail-below", 0.5, status=1).stderr
    )
    assert "inside the data folder" in refusal(*arguments, 0, "--out", world / "fresh")
    for wrong in ("90", "nan", "high"):
        assert "0.9 or 90%" in refusal(*arguments, wrong)


def test_few_images_one_class_and_broken_files_get_an_honest_answer(world):
    model, files = nudg.load(world / "run"), sorted(world.glob("fresh/*"))
    Path("broken.png").write_text("no image")
    few, whole = model.monitor([files[0], "broken.png"]), model.monitor(files)
    assert (few.images, few.shifted, few.to_label) == (1, False, [str(files[0])])
    assert few.estimate["low"] < whole.estimate["low"] - 0.3
    assert "too few" in few.notes[0]
    assert "broken.png" in few.notes[-1]
    alike = model.monitor(
        [file for file, each in zip(files, model.predict(files), strict=True) if each.label == "mug"]
    )
    assert not alike.shifted
    assert (alike.estimate, "100% of these 'mug'" in alike.reason) == (None, True)
    assert "nothing to monitor, since broken.png" in refusal("monitor", world / "run", "broken.png")


def test_many_images_are_sampled_and_those_in_memory_go_by_place(world, monkeypatch):
    monkeypatch.setattr(sites, "_MOST_READ", 40)
    verdict = nudg.load(world / "run").monitor([*map(Image.open, sorted(world.glob("fresh/*")))], to_label=40)
    assert (verdict.images, verdict.notes) == (40, ["This is of a random 40 of the 60."])
    assert 40 < max(verdict.to_label) < 60


def test_the_page_shows_the_images_of_an_archive(world):
    archive = shutil.make_archive("new", "zip", world / "fresh")
    cli("monitor", world / "run", archive, "--out", "pages", "--to-label", 3)
    assert Path("pages/monitoring.html").read_text().partition("The most novel")[0].count("<img") == 3


def test_novelty_in_predict(world):
    def table(*flags):
        return list(csv.reader(io.StringIO(cli("predict", world / "run", *paths, *flags).stdout)))

    paths = world / "fresh", world / "stripes"
    plain, scored, gated = table(), table("--novelty", "--top-k", 2), table("--unknown-above", 0.95)
    assert plain[0] == gated[0] == ["path", "label", "confidence", "error"]
    assert scored[0][-3:] == ["label_2", "confidence_2", "novelty"]
    novelty = np.array([row[-1] for row in scored[1:]], float)
    assert 0.3 < novelty[:60].mean() < 0.65 < 0.8 < novelty[60:].mean()
    assert [row[1] for row in gated[1:]] == np.where(
        novelty > 0.95, "", [row[1] for row in plain[1:]]
    ).tolist()
    assert [each["novelty"] for each in cli_json("predict", world / "run", *paths)["predictions"]] == [
        *novelty
    ]
    assert "such as 0.95" in refusal("predict", world / "run", *paths, "--unknown-above", 95)


def test_the_export_gains_outputs_on_request(world):
    cli("export", world / "run", "--out", "more.onnx", "--features", "--novelty")
    model, files = nudg.load(world / "run"), sorted(world.glob("fresh/*"))
    images = [np.asarray(Image.open(file).resize((16, 16), Image.Resampling.BILINEAR)) for file in files]
    session = onnxruntime.InferenceSession("more.onnx")
    assert [output.name for output in session.get_outputs()] == ["logits", "novelty", "features"]
    _, novelty, features = session.run(None, {"images": np.float32(images).transpose(0, 3, 1, 2) / 255})
    np.testing.assert_allclose(novelty, [each.novelty for each in model.predict(files)], atol=0.03)
    np.testing.assert_allclose(features, model.embed(files), atol=1e-3)


def test_a_damaged_reference_is_refused_and_a_missing_one_is_made_again(world):
    model = nudg.train(world / "photos", out="run", **TINY).model
    file, before = model / "reference.safetensors", nudg.load(model).predict(world / "fresh")
    assert file.stat().st_size < 100_000
    file.write_bytes(file.read_bytes()[:-1] + b"!")
    assert "reference.safetensors is damaged" in refusal("monitor", model, world / "fresh")
    file.unlink()
    assert nudg.load(model).predict(world / "fresh")[0].novelty is None
    assert "repeat the `nudg train`" in refusal("monitor", model, world / "fresh")
    nudg.train(world / "photos", out="run", **TINY)
    after = nudg.load(model).predict(world / "fresh")
    assert [each.novelty for each in after] == pytest.approx([each.novelty for each in before], abs=0.05)


@pytest.mark.parametrize("method", ["mdsdi", "mtl", "dfr"])
def test_a_model_of_features_is_monitored_under_any_network(method):
    random, labels = np.random.default_rng(0), np.arange(600) % 2
    features = random.normal(size=(600, 8)) + 3 * labels[:, None]
    np.savez(
        "data.npz",
        features=features[:500],
        labels=labels[:500],
        domains=np.arange(500) // 250,
        groups=labels[:500],
    )
    model = nudg.load(nudg.train("data.npz", method=method, steps=21, out="run").model)
    assert not model.monitor(torch.tensor(features[500:])).shifted
    assert model.monitor(features[500:] + 8 * (-1) ** np.arange(8)).shifted
    assert "need a model of images" in refusal("explain", "run", "data.npz")
    if method == "dfr":
        assert "gives logits, learnt_features" in cli("export", "run", "--features").stdout
