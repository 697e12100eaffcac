import json
import re
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from backbones import local_backbone
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from samples import PROJECT, SRGB, TINY, cli, cli_json, display_p3, draw_photos, picture, refusal, save

import nudg
from nudg.base.ownership import MARK
from nudg.models import onnx_export, onnx_weights
from nudg.models.onnx_weights import pack_weights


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


def wide_model(photos):
    """With enough weights that the graph around them is a small part of the file."""
    config = transformers.SiglipVisionConfig(
        hidden_size=128,
        intermediate_size=512,
        num_hidden_layers=2,
        num_attention_heads=2,
        image_size=16,
        patch_size=4,
    )
    torch.manual_seed(0)
    transformers.SiglipVisionModel(config).save_pretrained("wide")
    nudg.train(photos, out="run", **TINY | {"backbone": "./wide", "tune": "adapter", "steps": 3})


def test_narrow_weights_make_a_smaller_file_with_the_same_answers(photos):
    wide_model(photos)
    model, images = nudg.load("run"), torch.rand(5, 3, 16, 16)
    whole = cli_json("export", "run", "--out", "float32.onnx")["bytes"]
    for kind, times, within in (("float16", 1.75, 0.01), ("int8", 2.7, 0.2)):
        made = cli_json("export", "run", photos, "--weights", kind, "--out", f"{kind}.onnx")
        assert made["bytes"] == Path(f"{kind}.onnx").stat().st_size < whole / times
        assert (made["checked"], made["agreement"]) == (108, 1)
        (logits,) = onnxruntime.InferenceSession(f"{kind}.onnx").run(None, {"images": images.numpy()})
        np.testing.assert_allclose(logits, model(images).detach(), atol=within)


def test_int8_keeps_rows_and_columns_of_any_size_and_leaves_what_is_added():
    random = np.random.default_rng(0)
    even = random.normal(size=(64, 96)).astype(np.float32)
    sizes = np.outer(np.logspace(-2, 0, 64), random.permutation(np.logspace(-3, 3, 96))).astype(np.float32)
    sizes[3], sizes[:, 5], sizes[:, 6] = 0, 0, 1e-26
    stored = {"first": np.eye(96, dtype=np.float32), "weight": even * sizes, "added": even.T.copy()}
    nodes = [
        helper.make_node("MatMul", ["x", "first"], ["h"]),
        helper.make_node("Transpose", ["weight"], ["turned"]),
        helper.make_node("MatMul", ["h", "turned"], ["y"]),
        helper.make_node("Add", ["y", "added"], ["z"]),
    ]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in "xy")
    graph = helper.make_graph(nodes, "", [x], [y], [numpy_helper.from_array(stored[k], k) for k in stored])
    pack_weights(graph, "int8")
    assert stored.keys() & {each.name for each in graph.initializer} == {"first", "added"}
    file = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)
    (restored,) = onnxruntime.InferenceSession(file.SerializeToString()).run(None, {"x": stored["first"]})
    errors = np.abs(restored.T - stored["weight"])
    assert errors.any()
    assert (errors <= 0.03 * sizes + 1e-20).all()


def test_a_file_that_changes_answers_is_refused(photos, monkeypatch):
    wide_model(photos)
    packed = onnx_weights._as_int8
    monkeypatch.setattr(onnx_weights, "_as_int8", lambda name, weight: packed(name, weight[::-1]))
    assert "of 108 answers" in cli("export", "run", photos, "--weights", "int8", status=1).stderr
    assert "random inputs" in cli("export", "run", "--weights", "int8", status=1).stderr
    assert not Path("run/model.onnx").exists()
    assert "int8" in refusal("export", "run", "--weights", "int4")
    assert "give --out" in refusal("export", "run", "model.onnx")


def test_further_outputs_are_checked_too_and_unreadable_images_do_not_count(photos, monkeypatch):
    wide_model(photos)
    runners, plain = [], onnx_export._runner

    def spoilt(model, content):
        """From the second on, which has the narrow weights."""
        runners.append(run := plain(model, content))
        return run if len(runners) % 2 else lambda batch: [run(batch)[0], -run(batch)[1]]

    monkeypatch.setattr(onnx_export, "_runner", spoilt)
    words = "export", "run", "--weights", "float16", "--features"
    assert "108 of 108 answers" in cli(*words, photos, status=1).stderr
    save(picture(0), Path("few/good.png"))
    for index in range(100):
        Path(f"few/{index}.png").write_bytes(b"cut short")
    monkeypatch.setattr(onnx_export, "_MOST_CHANGED", 1)
    assert "random inputs" in cli(*words, "few", status=1).stderr
