"""A backbone gives what its own library would, or is refused."""

import json
import os
import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import timm
import torch
import transformers
from backbones import local_backbone, tiny_config
from PIL import Image
from safetensors.torch import load_file, save_file
from samples import read_json

from nudg.base.errors import UsageError
from nudg.models.backbones import normalisation, repository
from nudg.models.backbones.backbone import IMAGENET_MEAN, IMAGENET_STD, Normalise, unit_images
from nudg.models.backbones.lookup import fetch_backbone, weights_version

PIXELS = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)
UNIT = unit_images(torch.from_numpy(PIXELS)[None])
WEIGHTS = "backbone/model.safetensors"


def features(name, **options):
    backbone = fetch_backbone(name, 16, **options)
    return backbone(Normalise(backbone.config)(UNIT))


def change_json(path, **changes):
    Path(path).write_text(json.dumps((read_json(path) if Path(path).exists() else {}) | changes))


def change_weights(change):
    changed = change({name: tensor.clone() for name, tensor in load_file(WEIGHTS).items()})
    save_file(changed, WEIGHTS, {"format": "pt"})


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Moves the local backbone into an offline hub cache, as a new process would find a new revision."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)

    def move(name, revision="a"):
        root = tmp_path / "hub" / f"models--{name.replace('/', '--')}"
        shutil.move("backbone", root / "snapshots" / (revision * 40))
        (root / "refs").mkdir(exist_ok=True)
        (root / "refs/main").write_text(revision * 40)
        repository._snapshot.cache_clear()
        return f"hf:{name}"

    yield move
    repository._snapshot.cache_clear()


@pytest.mark.parametrize("kind", ["timm", "dinov2", "resnet", "siglip"])
@pytest.mark.parametrize(
    "change",
    [
        lambda weights: {f"encoder_q.{name}": tensor for name, tensor in weights.items()},
        lambda weights: dict(sorted(weights.items())[:-1]),
    ],
    ids=["renamed", "one missing"],
)
def test_weights_that_do_not_match_are_refused(kind, change):
    name = local_backbone(kind)
    change_weights(change)
    with pytest.raises(UsageError, match=r"do not fit its config\.json: they lack"):
        fetch_backbone(name, 16)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"num_hidden_layers": 4}, r"also hold .*\.4\."),
        ({"qkv_bias": False}, r"also hold .*\.bias"),
        ({"intermediate_size": 8}, "another shape"),
    ],
)
def test_a_configuration_of_another_model_is_refused(change, message):
    name = local_backbone("vit")
    change_json("backbone/config.json", **change)
    with pytest.raises(UsageError, match=message):
        fetch_backbone(name, 16)


def test_what_is_no_sound_model_of_rgb_images_is_refused():
    with pytest.raises(UsageError, match="not a model of images"):
        fetch_backbone(local_backbone("bert", vocab_size=8), 16)
    with pytest.raises(UsageError, match="RGB"):
        fetch_backbone(local_backbone("vit", num_channels=1), 16)
    name = local_backbone("vit")
    change_weights(lambda weights: weights | {"layernorm.bias": torch.full([16], torch.nan)})
    with pytest.raises(UsageError, match=r"layernorm\.bias is not finite"):
        fetch_backbone(name, 16)


@pytest.mark.parametrize("kind", ["vit", "dinov2", "resnet", "swin", "clip"])
def test_a_classifier_lends_the_features_that_its_head_reads(kind):
    model = transformers.AutoModelForImageClassification.from_config(tiny_config(kind, image_size=16)).eval()
    model.save_pretrained("backbone")
    backbone, body = fetch_backbone(str(Path("backbone").resolve()), 16), model.base_model
    output = getattr(body, "vision_model", body)(UNIT)
    expected = output.last_hidden_state[:, 0] if kind == "vit" else output.pooler_output.flatten(1)
    torch.testing.assert_close(backbone(UNIT), expected)


def test_a_pooler_that_the_checkpoint_lacks_is_not_used():
    name = local_backbone("yolos", image_size=[16, 16])
    change_weights(lambda weights: {key: tensor for key, tensor in weights.items() if "pooler" not in key})
    expected = transformers.AutoModel.from_pretrained(name)(UNIT).last_hidden_state.mean(1)
    torch.testing.assert_close(fetch_backbone(name, 16)(UNIT), expected)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (
            {"image_mean": [0.1, 0.2, 0.3], "image_std": [0.5] * 3},
            2 * UNIT - torch.tensor([[[0.2]], [[0.4]], [[0.6]]]),
        ),
        ({"image_mean": 0.25, "image_std": 2}, (UNIT - 0.25) / 2),
        ({"do_normalize": False, "image_mean": [0.5] * 3}, UNIT),
        ({"do_normalize": False, "rescale_factor": 1 / 51}, 5 * UNIT),
        ({"do_rescale": False, "image_mean": [128] * 3, "image_std": [64] * 3}, (255 * UNIT - 128) / 64),
        ({"image_processor_type": "MobileViTImageProcessor"}, UNIT.flip(1)),
    ],
)
@pytest.mark.parametrize("is_nested", [False, True])
def test_pixels_reach_the_model_as_its_processor_gives_them(settings, expected, is_nested):
    name, settings = local_backbone("dinov2"), {"image_processor_type": "ViTImageProcessor"} | settings
    if is_nested:
        change_json("backbone/processor_config.json", image_processor=settings)
    else:
        change_json("backbone/preprocessor_config.json", **settings)
    own = transformers.AutoModel.from_pretrained(name)(expected).pooler_output
    torch.testing.assert_close(features(name), own, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("kind", "mean", "std"),
    [
        ("vit", (0.5,) * 3, (0.5,) * 3),
        ("siglip_vision_model", (0.5,) * 3, (0.5,) * 3),
        ("clip", (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)),
        ("dinov2", IMAGENET_MEAN, IMAGENET_STD),
        ("resnet", IMAGENET_MEAN, IMAGENET_STD),
    ],
)
def test_without_a_processor_the_usual_one_is_used_and_named(kind, mean, std, monkeypatch):
    said = []
    monkeypatch.setattr(normalisation, "_warn_once", said.append)
    backbone_config = fetch_backbone(local_backbone(kind), 16).config
    assert (backbone_config.mean, backbone_config.std) == (mean, std)
    assert str(mean) in said[0]


def test_unknown_preprocessing_is_refused():
    name = local_backbone("vitdet", pretrain_image_size=16)
    with pytest.raises(UsageError, match="no usual normalisation"):
        fetch_backbone(name, 16)
    assert fetch_backbone(name, 16, pretrained=False).width == 16
    Path("backbone/preprocessor_config.json").write_text("{")
    with pytest.raises(UsageError, match="Cannot follow the image processor"):
        fetch_backbone(name, 16)


def test_a_hub_repository_in_timms_format(publish):
    model = timm.create_model("test_resnet", pretrained_cfg_overlay={"mean": (0.1,) * 3, "std": (0.9,) * 3})
    timm.models.save_for_hf(model, "backbone", safe_serialization=True)
    change_json("backbone/config.json", model_args={})
    expected = model.eval().forward_head(model.forward_features((UNIT - 0.1) / 0.9), pre_logits=True)
    torch.testing.assert_close(features(publish("lab/net")), expected)
    earlier = fetch_backbone("hf:lab/net", 16, is_naive=True).config
    assert (earlier.library, earlier.mean) == ("transformers", IMAGENET_MEAN)
    transformers.AutoModel.from_pretrained(repository.local_folder("hf:lab/net", True)).save_pretrained(
        "wrapped"
    )
    torch.testing.assert_close(features(str(Path("wrapped").resolve())), expected)


def test_a_run_of_format_1_gets_the_features_that_it_began_with():
    name = local_backbone("dinov3_vit")
    change_json(
        "backbone/preprocessor_config.json", do_normalize=False, image_mean=[1] * 3, image_std=[2] * 3
    )
    expected = transformers.AutoModel.from_pretrained(name)((UNIT - 1) / 2).pooler_output
    torch.testing.assert_close(features(name, blocks=4, is_naive=True), expected)


def test_a_masked_autoencoder_sees_every_patch_in_order():
    name = local_backbone("vit_mae")
    backbone, state = fetch_backbone(name, 16).train(), torch.get_rng_state()
    found = backbone(UNIT)
    assert torch.equal(state, torch.get_rng_state())
    own = transformers.AutoModel.from_pretrained(name, mask_ratio=0.0)(UNIT, interpolate_pos_encoding=True)
    torch.testing.assert_close(found, own.last_hidden_state[:, 0])


def test_siglip_2_gets_the_patches_that_its_processor_would_cut():
    name = local_backbone("siglip2")
    processor = transformers.Siglip2ImageProcessor(patch_size=4, max_num_patches=16)
    processor.save_pretrained(name)
    inputs = processor(Image.fromarray(PIXELS), return_tensors="pt")
    own = transformers.AutoModel.from_pretrained(name).get_image_features(**inputs).pooler_output
    torch.testing.assert_close(features(name), own)


def test_dinov3_gives_its_last_class_tokens_and_the_mean_patch_without_registers():
    backbone, states = fetch_backbone(local_backbone("dinov3_vit"), 16, blocks=3), []
    for module in backbone.modules():
        if type(module).__name__ == "DINOv3ViTLayer":
            module.register_forward_hook(lambda _, inputs, output: states.append(backbone.body.norm(output)))
    found = backbone(UNIT)
    expected = [states[2][:, 0], states[3][:, 0], states[4][:, 0], states[4][:, -16:].mean(1)]
    torch.testing.assert_close(found, torch.cat(expected, 1))


@pytest.mark.parametrize("kind", ["timm", "vit"])
def test_the_version_of_a_folder_is_its_content(kind, monkeypatch):
    monkeypatch.setattr(repository, "_LARGE_FILE", 5000)
    name = local_backbone(kind)
    first, untrained = weights_version(name), weights_version(name, pretrained=False)
    copy = shutil.copytree(name, Path("copy").resolve(), copy_function=shutil.copy)
    Path(copy, "notes.txt").write_text("No part of the model.")
    assert weights_version(str(copy)) == first

    before, content = Path(WEIGHTS).stat(), Path(WEIGHTS).read_bytes()
    Path(WEIGHTS).write_bytes(content[:-4] + b"1234")
    os.utime(WEIGHTS, ns=(before.st_atime_ns, before.st_mtime_ns))
    second = weights_version(name)
    assert weights_version(name, pretrained=False) == untrained
    change_json(f"backbone/{'config' if kind == 'timm' else 'preprocessor_config'}.json", image_mean=0.1)
    assert len({first, second, weights_version(name)}) == 3

    read, sha256 = [], repository.sha256
    monkeypatch.setattr(repository, "sha256", lambda file: read.append(file.name) or sha256(file))
    weights_version(name)
    assert "model.safetensors" not in read


@pytest.mark.parametrize("kind", ["timm", "vit"])
def test_the_version_on_the_hub_follows_the_revision_that_is_loaded(kind, publish):
    found = []
    for revision, scale in (("a", 1), ("b", 1), ("c", 2)):
        local_backbone(kind)
        change_weights(lambda weights, scale=scale: {key: scale * value for key, value in weights.items()})
        on_hub = publish("timm/test_resnet.r160_in1k" if kind == "timm" else "lab/net", revision)
        name = on_hub.removeprefix("hf:timm/")
        found.append((weights_version(name), features(name).tolist()))
    assert found[0] == found[1]
    assert all(earlier != later for earlier, later in zip(*found[1:], strict=True))


def test_sharded_weights_on_the_hub(publish):
    model = transformers.AutoModel.from_config(tiny_config("dinov2")).eval()
    model.save_pretrained("backbone", max_shard_size="20KB")
    torch.testing.assert_close(fetch_backbone(publish("lab/net"), 16)(UNIT), model(UNIT).pooler_output)


def test_an_untrained_backbone_has_a_version_without_its_weights(publish):
    local_backbone("vit")
    Path(WEIGHTS).unlink()
    names = [publish("lab/net"), "resnet18", "resnet34", "small-cnn"]
    assert len({weights_version(name, pretrained=False) for name in names}) == 4
    for name in names[:2]:
        with pytest.raises(UsageError, match=r"model\.safetensors"):
            weights_version(name)


@pytest.mark.parametrize("kind", ["timm", "vit"])
@pytest.mark.parametrize(
    ("card", "licence"),
    [
        ("license: cc-by-nc-4.0", "cc-by-nc-4.0"),
        ("license: other\nlicense_name: lab-terms\nlicense_link: LICENSE", "lab-terms (LICENSE)"),
        ("license: [mit, cc0-1.0]", "mit, cc0-1.0"),
        ("license: [", None),
    ],
)
def test_the_licence_is_that_of_the_backbones_own_card(kind, card, licence):
    name = local_backbone(kind)
    Path(name, "README.md").write_text(f"---\n{card}\n---\n")
    unstated = "not stated; its base model's is apache-2.0" if kind == "timm" else ""
    assert fetch_backbone(name, 16).config.licence == (licence or unstated)
