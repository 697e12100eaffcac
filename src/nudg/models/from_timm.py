"""Backbones from timm, by name or from a local folder."""

import json
from pathlib import Path
from typing import Any

import timm

from nudg.base.errors import unknown
from nudg.models.backbone import Backbone, Blueprint
from nudg.models.fast_layers import pair_batch_norms


def check_name(name: str) -> None:
    architecture, _, tag = name.partition(".")
    if not timm.is_model(architecture):
        raise unknown("backbone", name, [*timm.list_models(), *timm.list_pretrained()])
    if tag and name not in (tagged := timm.list_pretrained(f"{architecture}.*")):
        raise unknown("backbone", name, tagged)


def fetch(name: str, image_size: int, pretrained: bool) -> Backbone:
    if Path(name, "config.json").is_file():
        config = json.loads(Path(name, "config.json").read_bytes())
        source, architecture = f"local-dir:{name}", config["architecture"]
        arguments = {
            key: value for key, value in config.get("model_args", {}).items() if key != "num_classes"
        }
    else:
        check_name(name)
        source, architecture, arguments = name, name, {}
    if getattr(timm.get_pretrained_cfg(architecture), "fixed_input_size", False):
        arguments = {**arguments, "img_size": image_size}
    body = timm.create_model(source, pretrained=pretrained, num_classes=0, **arguments)
    facts = body.pretrained_cfg
    blueprint = Blueprint(
        name,
        "timm",
        {"model_name": architecture, **arguments},
        tuple(facts["mean"]),
        tuple(facts["std"]),
        facts.get("license", ""),
    )
    return _wrap(blueprint, body)


def rebuild(blueprint: Blueprint) -> Backbone:
    arguments = dict(blueprint.arguments)
    # A stored model names a plain architecture. A prefix would send timm to a hub or a folder.
    check_name(arguments["model_name"])
    body = timm.create_model(pretrained=False, num_classes=0, **arguments)
    return _wrap(blueprint, body)


def _wrap(blueprint: Blueprint, body: Any) -> Backbone:
    backbone = Backbone(blueprint, body, _stages(body))
    if isinstance(body, timm.models.ResNet):
        pair_batch_norms(body)
    return backbone


def _stages(body: Any) -> list[str]:
    """None for transformers, whose blocks give tokens or put the channels last."""
    places = list(getattr(body, "feature_info", []))
    names = [place["module"] for place in places]
    if len({place["reduction"] for place in places}) < 3 or getattr(body, "output_fmt", "NCHW") != "NCHW":
        return []
    if isinstance(body, timm.models.ResNet):
        return ["maxpool", *names[1:]]
    return names if set(names) <= dict(body.named_modules()).keys() else []
