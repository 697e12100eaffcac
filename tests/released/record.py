"""Record what a release stores and answers, through its public interface alone.

With that release first on the path, run `python tests/released/record.py format-N`. It writes format-N.tar.xz
and format-N.json beside this file, and neither is ever written again.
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
from PIL import Image
from torch.optim.optimizer import register_optimizer_step_post_hook
from typer.testing import CliRunner

import nudg
from nudg.cli.app import app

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
}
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
}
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
}


def command(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def curve(out, **settings):
    nudg.train("photos.csv", out=out, **settings)
    records = map(json.loads, Path(out, "metrics.jsonl").read_text().splitlines())
    return [[float(f"{each[key]:.6g}") for key in ("loss", "penalty", "validation_loss")] for each in records]


def confidences(model):
    """Of the first class, for every photo of one domain."""
    loaded = nudg.load(model)
    return [round(dict(each.top)["cup"], 6) for each in loaded.predict("photos/yard", top_k=3)]


def public_names():
    def parameters(function):
        return [
            str(each.replace(annotation=each.empty))
            for each in inspect.signature(function).parameters.values()
        ]

    model = type(nudg.load("models/small-cnn"))
    members = {
        "SWAD": (nudg.SWAD, "update observe averaged_model state_dict load_state_dict"),
        "NuclearNormPenalty": (nudg.NuclearNormPenalty, "forward"),
        "Method": (nudg.Method, "setup loss step penalty descend"),
        "model": (model, "forward predict"),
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


def json_keys():
    def pairs(settings):
        return [word for name, value in settings.items() for word in ("--set", f"{name}={value}")]

    alone = pairs({name: value for name, value in STUDY.items() if name != "workers"})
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
        "methods": ["methods"],
        "plane": ["simulate", "plane", "--steps", 2, "--horizon", 2, "--seeds", 2, "--out", "keys"],
        "theorem": ["simulate", "theorem", "--steps", 2, "--r", 4, "--d", 8, "--out", "keys"],
    }
    # Which mistakes and confusions there are depends on the model.
    varying = ("mistakes.", "confusions.", "problems.")
    return {
        name: sorted(path for path in key_paths(command(*words)) if not path.startswith(varying))
        for name, words in commands.items()
    }


def method_settings():
    return {each["name"]: sorted(each["settings"]) for each in command("methods")["methods"]}


@contextmanager
def stopped_after(updates):
    counts = iter(range(1, 10**6))
    hook = register_optimizer_step_post_hook(
        lambda *_: signal.raise_signal(signal.SIGTERM) if next(counts) == updates else None
    )
    with hook, suppress(KeyboardInterrupt):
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


def write_backbones():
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
    expected = {"models": {}, "stopped": {}}
    for name, settings in MODELS.items():
        result = nudg.train("photos", out=f"scratch/{name}", **SHORT | settings)
        expected["models"][name] = confidences(shutil.copytree(result.model, f"models/{name}"))
    for name, settings in STOPPED.items():
        with stopped_after(5):
            nudg.train("photos.csv", out=f"stopped/{name}", **SHORT | settings)
        unbroken = curve(f"scratch/{name}-unbroken", **SHORT | settings)
        expected["stopped"][name] = {"curve": unbroken, "model": confidences(f"scratch/{name}-unbroken")}
    finished = nudg.train("photos", target="yard", **SHORT | MODELS["timm-vit"])
    expected["run"] = {"model": str(finished.model), "accuracy": finished.target_accuracy}
    expected["comparison"] = nudg.compare("photos", out="comparison", **COMPARISON).rows
    Path("comparison/report.html").unlink()
    expected["fit"] = nudg.fit("photos", out="fit", **FIT).estimate
    expected["methods"] = method_settings()
    curves = {name: {"method": f"{name}-nu"} for name in expected["methods"]} | CURVES
    expected["curves"] = {
        name: curve(f"scratch/curve-{name}", **CURVE | each) for name, each in curves.items()
    }
    expected |= {"names": public_names(), "flags": flags(), "keys": json_keys()}
    shutil.rmtree("scratch")
    shutil.rmtree("keys")
    return expected


if __name__ == "__main__":
    stem = Path(__file__).absolute().with_name(sys.argv[1])
    Path(HOME).mkdir()
    with chdir(HOME):
        lines = [f"{json.dumps(name)}: {json.dumps(part)}" for name, part in record().items()]
    stem.with_suffix(".json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    shutil.make_archive(str(stem), "xztar", HOME)
    shutil.rmtree(HOME)
