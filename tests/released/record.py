"""Record what a release stores and answers, through its public interface alone.

With that release first on the path, run `python tests/released/record.py format-N`. It writes format-N.tar.xz
and format-N.json beside this file, and neither is ever written again. Add to the tables below whatever the
release can newly store, but change no entry, since the tests of earlier releases read them too. Add to
documented.txt the recorded flags, settings and keys that its manual newly shows.
"""

import inspect
import json
import shutil
import signal
import sys
from contextlib import chdir, contextmanager, suppress
from pathlib import Path

import numpy as np
import timm
import torch
import transformers
import typer
from PIL import Image, ImageOps
from torch.optim.optimizer import register_optimizer_step_post_hook
from typer.testing import CliRunner

import nudg
from nudg.cli.app import app

HERE = Path(__file__).absolute().parent
# Runs store where their data and backbone were. A test puts its own folder in this one's place.
HOME = "/tmp/nudg-release"
SHORT = {
    "image_size": 16,
    "batch_size": 4,
    "lr": 1e-3,
    "steps": 9,
    "eval_every": 2,
    "nu_delay": 1,
    "adapter_width": 8,
    "device": "cpu",
    "precision": "float32",
}
MODELS = {
    "small-cnn": {"backbone": "small-cnn", "tune": "adapter"},
    "timm-resnet": {"backbone": "backbones/timm-resnet", "tune": "all", "center_crop": 0.8},
    "timm-vit": {"backbone": "backbones/timm-vit", "tune": "adapter"},
    "dinov2": {"backbone": "backbones/dinov2", "tune": "adapter"},
    "vit": {"backbone": "backbones/vit", "tune": "all"},
    "resnet": {"backbone": "backbones/resnet", "tune": "all"},
    "siglip": {"backbone": "backbones/siglip", "tune": "adapter"},
    "mtl": {"backbone": "backbones/timm-resnet", "tune": "all", "method": "mtl"},
    "mdsdi": {"backbone": "backbones/timm-resnet", "tune": "all", "method": "mdsdi"},
    "last-blocks": {"backbone": "backbones/dinov2", "tune": "last"},
    "linear": {"backbone": "backbones/timm-vit", "method": "linear"},
    "own-network": {"backbone": "network.py:make"},
    "deep-images": {"data": "deep", "backbone": "small-cnn", "tune": "all"},
    "embedded": {"data": "embedded.npz", "image_size": None},
    "readings": {"data": "readings.npz", "image_size": None},
    "deep-vit": {"data": "deep", "backbone": "backbones/timm-vit", "tune": "adapter", "center_crop": 0.8},
}
# Only earlier archives hold these. Three are large, and timm-resnet's answers now vary too little to test.
_RECORDED_BEFORE = {"small-cnn", "timm-resnet", "deep-images", "sgd"}
NETWORK = """\
from torch import nn


def make():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.AdaptiveAvgPool2d(2), nn.Flatten())
"""
_COSINE = {"lr_schedule": "cosine", "lr_warmup_steps": 2, "weight_decay": 0.1}
STOPPED = {
    "adam": {"backbone": "backbones/timm-resnet", "tune": "all", "method": "swad-nu"},
    "sgd": {
        "backbone": "backbones/resnet",
        "tune": "all",
        "method": "sma",
        "optimizer": "sgd",
        "sma_start": 3,
    },
    "adapter": {"backbone": "backbones/dinov2", "tune": "adapter", "method": "erm-nu"},
    "second-trial": {"backbone": "small-cnn", "tune": "adapter", "protocol": "swad", "trial": 1},
    "last-blocks": {"backbone": "backbones/dinov2", "tune": "last", "method": "swad-nu"},
    "pools": {"backbone": "small-cnn", "tune": "adapter", "pools": 2},
    "embedded": {"data": "embedded.npz", "image_size": None},
    "adamw": {"backbone": "backbones/timm-vit", "tune": "adapter", "optimizer": "adamw", **_COSINE},
}
# Two classes change places, or the old head would be kept.
_SWAPPED = {"cup": "mug", "mug": "cup", "pot": "pot"}
ADAPTED = {
    "from-labels": {
        "labels": {f"photos/yard/{old}/{n}.png": new for old, new in _SWAPPED.items() for n in range(8)}
    },
    "from-shares": {"class_shares": "cup=0.7,mug=0.2,pot=0.1"},
}
# With no time, it takes its fewest images and steps on any machine.
STUDENT = {"backbone": "backbones/timm-resnet", "image_size": 16, "time_limit": 1e-6, "device": "cpu"}
STUDY = SHORT | {"backbone": "small-cnn", "tune": "adapter", "workers": 0}
COMPARISON = STUDY | {"methods": "erm,swad-nu", "target": "yard", "trials": 2}
FIT = STUDY | {"backbone": "backbones/timm-vit", "nu": "0,0.1"}
# SGD, since Adam turns a gradient's last digits into whole steps, and processors round differently.
CURVE = SHORT | {"backbone": "small-cnn", "tune": "all", "optimizer": "sgd", "lr": 1e-3, "eval_every": 1}
CURVE |= {"steps": 5, "nu": 0.1, "augment": "full", "target": "yard"}
CURVES = {
    "mixstyle": {"method": "mixstyle-nu", "lr": 1e-5},  # Its tiny maps magnify rounding at a higher rate.
    "irm": {"method": "irm-nu", "irm_lambda": 2, "irm_penalty_anneal_iters": 3},
    "vrex": {"method": "vrex-nu", "vrex_penalty_anneal_iters": 3},
    "fishr": {"method": "fishr-nu", "lambda": 10, "penalty_anneal_iters": 3},
    "adam": {"optimizer": "adam", "lr": 3e-5},
    "adapter": {"tune": "adapter", "optimizer": "adam", "lr": 1e-3},
    "domainbed": {"protocol": "domainbed", "method": "erm-nu", "trial": 1},
    "swad": {"protocol": "swad"},
    "sma": {"method": "sma-nu", "sma_start": 2},
    "warm-start": {"warm_start_steps": 2, "sampling": "passes"},
    "balanced": {"class_balanced": True, "trial": 2},
    "cosine": _COSINE,
    "rdm": {"method": "rdm-nu", "rdm_penalty_anneal_iters": 3},
    "iga": {"method": "iga-nu", "penalty": 0.1},
    "ib-irm": {
        "method": "ib-irm-nu",
        "irm_lambda": 2,
        "ib_lambda": 0.5,
        "irm_penalty_anneal_iters": 3,
        "ib_penalty_anneal_iters": 3,
    },
}


def command(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def train(out, data="photos.csv", **settings):
    return nudg.train(data, out=out, **settings)


def curve(out, **settings):
    train(out, **settings)
    records = map(json.loads, Path(out, "metrics.jsonl").read_text().splitlines())
    return [[float(f"{each[key]:.6g}") for key in ("loss", "penalty", "validation_loss")] for each in records]


def losses(out, name):
    """Of a method with NU, or of an entry in CURVES. As in format 1, with a random head and no views."""
    return curve(out, **CURVE | CURVES.get(name, {"method": f"{name}-nu"}), head_start="random", views=0)


def new_curves():
    """Those that no earlier release has recorded. The baselines take no steps, and have none."""
    earlier = {name for file in HERE.glob("format-*.json") for name in json.loads(file.read_text())["curves"]}
    return sorted({*method_settings(), *CURVES} - earlier - {"linear", "zero-shot"})


def adapt(out, name):
    return nudg.adapt("models/timm-vit", "photos/yard", out=out, precision="float32", **ADAPTED[name])


def distill(out):
    return nudg.distill("models/timm-vit", "photos", out=out, precision="float32", **STUDENT)


def opened(folder, settings):
    """A model that was trained with these settings, and some inputs for it."""
    own = settings["backbone"] if ".py:" in settings.get("backbone", "") else None
    data = settings.get("data", "photos")
    return nudg.load(folder, backbone=own), data if data.endswith(".npz") else f"{data}/yard"


def confidences(folder, settings):
    """Of the first class."""
    model, inputs = opened(folder, settings)
    return [round(dict(each.top)["cup"], 6) for each in model.predict(inputs, top_k=3)]


def monitored(folder, settings):
    """What rests on the model's reference. The inputs are new, since rounding would break a tie with it."""
    model, place = opened(folder, settings)
    if place.endswith(".npz"):
        inputs = np.load(place)["features"][:60].reshape(2, 30, -1).mean(0)
    else:
        inputs = [ImageOps.mirror(Image.open(file)) for file in sorted(Path(place).rglob("*.png"))]
    novelty = [each.novelty for each in model.predict(inputs)]
    return {"novelty": novelty, "estimate": model.monitor(inputs).estimate}


def public_names():
    def parameters(function):
        return [
            str(each.replace(annotation=each.empty))
            for each in inspect.signature(function).parameters.values()
        ]

    model = type(nudg.load("models/timm-vit"))
    members = {
        "SWAD": (nudg.SWAD, "update observe averaged_model state_dict load_state_dict"),
        "NuclearNormPenalty": (nudg.NuclearNormPenalty, "forward"),
        "Method": (nudg.Method, "setup loss step penalty descend"),
        "model": (model, "forward predict monitor explain embed"),
    }
    return {name: parameters(getattr(nudg, name)) for name in nudg.__all__ if name != "Method"} | {
        f"{owner}.{name}": parameters(getattr(kind, name))
        for owner, (kind, names) in members.items()
        for name in names.split()
    }


def flags(group=None, prefix=""):
    found = {}
    for name, each in (group or typer.main.get_command(app)).commands.items():
        if hasattr(each, "commands"):
            found |= flags(each, f"{name} ")
        else:
            found[prefix + name] = sorted(flag for p in each.params for flag in p.opts if flag[0] == "-")
    return found


def key_paths(value, prefix=""):
    """`rows.mean` for the key `mean` of the objects in the list `rows`."""
    if isinstance(value, list):
        return key_paths(value[0], prefix) if value else set()
    items = value.items() if isinstance(value, dict) else ()
    return {path for key, item in items for path in {prefix + key} | key_paths(item, f"{prefix}{key}.")}


def json_keys(only=None):
    def pairs(settings):
        return [word for name, value in settings.items() for word in ("--set", f"{name}={value}")]

    alone = pairs({name: value for name, value in STUDY.items() if name != "workers"})
    student = [word for name, value in STUDENT.items() for word in (f"--{name.replace('_', '-')}", value)]
    commands = {
        "inspect": ["inspect", "photos.csv"],
        "train": ["train", "photos.csv", "--target", "yard", "--out", "keys/train", *alone],
        "fit": ["fit", "photos", "--nu", "0.01", "--out", "keys/fit", *pairs(STUDY)],
        "compare": ["compare", "photos.csv", "--out", "keys/compare", *pairs(COMPARISON)],
        "dry run": ["compare", "photos", "--dry-run"],
        "report": ["report", "keys/compare"],
        "evaluate": ["evaluate", "keys/train", "photos.csv"],
        "predict": ["predict", "keys/train", "photos/yard", "--top-k", 2],
        "export": ["export", "keys/train"],
        "probe": ["probe", "keys/train"],
        "labels": ["inspect", "embedded.npz", "--labels", "--out", "keys/labels"],
        "monitor": ["monitor", "keys/train", "photos/yard"],
        "audit": ["monitor", "keys/train", "photos/yard", "--labels", "photos/yard"],
        "adapt": ["adapt", "keys/train", "photos/yard", "--labels", "photos/yard", "--out", "keys/adapt"],
        "distill": ["distill", "keys/train", "photos", "--out", "keys/distill", *student],
        "explain": ["explain", "keys/train", "photos/yard/cup"],
        "embed": ["embed", "photos", "--model", "keys/train", "--out", "keys/features.npz"],
        "cache": ["cache"],
        "methods": ["methods"],
        "plane": ["simulate", "plane", "--steps", 2, "--horizon", 2, "--seeds", 2, "--out", "keys"],
        "theorem": ["simulate", "theorem", "--steps", 2, "--r", 4, "--d", 8, "--out", "keys"],
    }
    # Which mistakes and confusions there are depends on the model.
    varying = ("mistakes.", "confusions.", "problems.", "suspects.", "labels.", "dropped.")
    return {
        name: sorted(path for path in key_paths(command(*words)) if not path.startswith(varying))
        for name, words in commands.items()
        if only is None or name in only
    }


def method_settings():
    return {each["name"]: sorted(each["settings"]) for each in command("methods")["methods"]}


@contextmanager
def stopped_after(updates):
    counts = iter(range(1, 10**6))

    def count(optimizer, *_):
        is_training = not isinstance(optimizer, torch.optim.LBFGS)  # That one fits the head beforehand.
        if is_training and next(counts) == updates:
            signal.raise_signal(signal.SIGTERM)

    with register_optimizer_step_post_hook(count), suppress(KeyboardInterrupt):
        yield


def write_photos():
    lines, random = ["path,label,domain,group"], np.random.default_rng(0)
    for domain in ("lab", "shop", "yard"):
        for tint, label in enumerate(("cup", "mug", "pot")):
            Path("photos", domain, label).mkdir(parents=True)
            for index in range(10):
                pixels = random.integers(0, 150, (9, 8, 3)) + 60 * np.eye(3)[tint]
                Image.fromarray(pixels.astype(np.uint8)).save(path := f"photos/{domain}/{label}/{index}.png")
                lines.append(f"{path},{label},{domain},{label}")
    Path("photos.csv").write_text("\n".join(lines) + "\n")


def write_other_data():
    """The same examples as 12-bit images, as a backbone's features, and as readings in uneven units."""
    for file in Path("photos").rglob("*.png"):
        (deep := Path("deep", *file.parts[1:])).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(16 * np.asarray(Image.open(file).convert("L"), np.uint16)).save(deep)
    command(
        "embed", "photos", "--backbone", "backbones/timm-vit", "--image-size", 16, "--out", "embedded.npz"
    )
    with np.load("embedded.npz") as embedded:
        readings = embedded["features"] * np.logspace(-2, 3, embedded["features"].shape[1]) + 5
        np.savez("readings.npz", features=readings, labels=embedded["labels"], domains=embedded["domains"])


def write_backbones():
    Path("network.py").write_text(NETWORK)
    torch.manual_seed(0)
    for name, architecture, shape in (
        ("timm-resnet", "test_resnet", {"channels": [4, 4, 4, 4], "stem_width": 4}),
        ("timm-vit", "test_vit", {"embed_dim": 8, "depth": 1, "patch_size": 4}),
    ):
        model = timm.create_model(architecture, num_classes=0, **shape)
        timm.models.save_for_hf(
            unsettled(model), f"backbones/{name}", model_args=shape, safe_serialization=True
        )
    shape = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 8}
    shape |= {"image_size": 16, "patch_size": 4}
    for name, config in {
        "dinov2": transformers.Dinov2Config(**shape),
        "vit": transformers.ViTConfig(**shape),
        "siglip": transformers.SiglipVisionConfig(**shape),
        "resnet": transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8] * 4, depths=[1] * 4),
    }.items():
        unsettled(transformers.AutoModel.from_config(config)).save_pretrained(f"backbones/{name}")
        transformers.ViTImageProcessor(image_mean=[0.4, 0.5, 0.6]).save_pretrained(f"backbones/{name}")


@torch.no_grad()
def unsettled(model):
    """Fresh weights are full of zeros and ones, which would hide a layer that is skipped or misplaced."""
    for name, tensor in model.state_dict().items():
        if name.endswith("running_var"):
            tensor.uniform_(0.3, 0.8)
        elif tensor.is_floating_point():
            tensor.add_(0.15 * torch.randn_like(tensor))
    return model


def record():
    write_photos()
    write_backbones()
    write_other_data()
    expected = {"models": {}, "monitored": {}, "stopped": {}}
    for name, settings in MODELS.items():
        if name in _RECORDED_BEFORE:
            continue
        result = train(f"scratch/{name}", **{"data": "photos"} | SHORT | settings)
        model = shutil.copytree(result.model, f"models/{name}")
        expected["models"][name] = confidences(model, settings)
        expected["monitored"][name] = monitored(model, settings)
    for name, settings in STOPPED.items():
        if name in _RECORDED_BEFORE:
            continue
        with stopped_after(5):
            train(f"stopped/{name}", **SHORT | settings)
        unbroken = f"scratch/{name}-unbroken"
        expected["stopped"][name] = {
            "curve": curve(unbroken, **SHORT | settings),
            "model": confidences(unbroken, settings),
        }
    made = {name: adapt(f"made/{name}", name) for name in ADAPTED} | {"student": distill("made/student")}
    expected["made"] = {name: confidences(each.model, {}) for name, each in made.items()}
    expected["student"] = {name: getattr(made["student"], name) for name in ("agreement", "images", "steps")}
    with stopped_after(6 + 5):  # The first six are on a copy, to time a step.
        distill("stopped/student")
    finished = nudg.train("photos", target="yard", **SHORT | MODELS["timm-vit"])
    expected["run"] = {"model": str(finished.model), "accuracy": finished.target_accuracy}
    expected["comparison"] = nudg.compare("photos", out="comparison", **COMPARISON).rows
    Path("comparison/report.html").unlink()
    expected["fit"] = nudg.fit("photos", out="fit", **FIT).estimate
    expected["methods"] = method_settings()
    expected["curves"] = {name: losses(f"scratch/curve-{name}", name) for name in new_curves()}
    expected |= {"names": public_names(), "flags": flags(), "keys": json_keys()}
    shutil.rmtree("scratch")
    shutil.rmtree("keys")
    return expected


if __name__ == "__main__":
    stem = HERE / sys.argv[1]
    Path(HOME).mkdir()
    with chdir(HOME):
        lines = [f"{json.dumps(name)}: {json.dumps(part)}" for name, part in record().items()]
    stem.with_suffix(".json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    shutil.make_archive(str(stem), "xztar", HOME)
    shutil.rmtree(HOME)
