import json
import re
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from backbones import local_backbone
from PIL import Image
from samples import PROJECT, SRGB, TINY, cli, cli_json, display_p3, draw_photos, picture, refusal, save

import nudg
from nudg.base.ownership import MARK
from nudg.models import onnx_export


@pytest.mark.parametrize(
    ("method", "kind", "tune"),
    [("erm", "timm", "all"), ("erm", "dinov2", "adapter"), ("arm", None, "all"), ("mtl", None, "all")],
)
def test_the_file_answers_as_the_model_does_for_any_batch(photos, method, kind, tune):
    backbone = {"backbone": local_backbone(kind)} if kind else {}
    nudg.train(photos, method=method, out="run", **TINY | backbone | {"tune": tune, "steps": 5})
    cli("export", "run", "--format", "onnx", "--out", "shipped/net.onnx")
    assert [file.name for file in Path("shipped").iterdir()] == ["net.onnx"]
    assert str(PROJECT).encode() not in Path("shipped/net.onnx").read_bytes()
    session, model = onnxruntime.InferenceSession("shipped/net.onnx"), nudg.load("run")
    for count in (1, 7, 12):  # ARM splits 12 images into two runs.
        images = torch.rand(count, 3, 16, 16)
        (logits,) = session.run(None, {"images": images.numpy()})
        np.testing.assert_allclose(logits, model(images).detach(), atol=1e-3)


def test_the_metadata_is_enough_to_label_a_file():
    data = draw_photos(Path("data"), ["lab"], ['a "b", c', "é猫"], count=6)
    nudg.train(data, out="run", **TINY)
    session = onnxruntime.InferenceSession(cli_json("export", "run")["file"])
    about, file = session.get_modelmeta().custom_metadata_map, data / "lab/é猫/00.png"
    image = Image.open(file).resize([int(about["image_size"])] * 2, Image.Resampling.BILINEAR)
    (logits,) = session.run(None, {"images": np.asarray(image, np.float32).transpose(2, 0, 1)[None] / 255})
    (expected,) = nudg.load("run").predict(file)
    assert json.loads(about["classes"])[logits.argmax()] == expected.label == "é猫"
    assert np.exp(logits).max() / np.exp(logits).sum() == pytest.approx(expected.confidence, abs=1e-4)
    assert "| Backbone's licence | MIT |" in about["model_card"]


def test_the_tutorials_code_answers_as_predict_does_for_phones_photos(photos):
    nudg.train(photos, out="run", **TINY)
    cli("export", "run", "--out", "model.onnx")
    code = re.search(r"```python\n(.*?)```", (PROJECT / "docs/tutorials/photos.md").read_text(), re.DOTALL)[1]
    large, model = picture(0, size=(9, 7)).resize((1161, 777), Image.Resampling.NEAREST), nudg.load("run")
    (turned := Image.Exif())[0x0112] = 6
    cut_out = large.convert("RGBA").rotate(20)
    for name, image, options in [
        ("large.jpg", large, {"exif": turned}),
        ("p3.jpg", large, {"icc_profile": display_p3("sRGB EOTF")}),
        ("p3.png", cut_out, {"icc_profile": display_p3("Display P3")}),
        ("grey.jpg", large.convert("L"), {"icc_profile": SRGB}),
        ("broken.jpg", large, {"icc_profile": b"no profile"}),
    ]:
        file = save(image, Path("new_camera/any", name), **options)
        exec(code, names := {})
        assert np.abs(255 * names["pixels"] - model.view(file)).max() < 0.01
        confidence = torch.from_numpy(names["logits"]).softmax(1).max().item()
        assert confidence == pytest.approx(model.predict(file)[0].confidence, abs=1e-4)
        file.unlink()
    assert "both sides 48 pixels" in names["about"]["preprocessing"]


def test_a_wrong_export_is_not_kept_and_nothing_is_lost(photos, monkeypatch):
    for name, trial in (("run", 0), ("other", 1)):
        nudg.train(photos, out=name, trial=trial, **TINY | {"steps": 5})
    wrong = onnx_export._convert(onnx_export._Chosen(nudg.load("other"), ["logits"]))
    monkeypatch.setattr(onnx_export, "_convert", lambda model: wrong)
    Path("net.onnx").write_text(MARK)
    assert "differ" in cli("export", "run", "--out", "net.onnx", status=1).stderr
    assert Path("net.onnx").read_text() == MARK
    assert "replaces only" in refusal("export", "run", "--out", "run/model/model.safetensors")
    assert "onnx" in refusal("export", "run", "--format", "tflite")
