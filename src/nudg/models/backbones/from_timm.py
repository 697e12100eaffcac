"""Backbones from timm, by name, or from a folder or hub repository in timm's format."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import timm

from nudg.base.errors import UsageError, unknown
from nudg.models.backbones import repository
from nudg.models.backbones.backbone import Backbone, BackboneConfig, mismatched_weights


def check_name(name: str) -> None:
    architecture, _, tag = name.partition(".")
    if not timm.is_model(architecture):
        raise unknown("backbone", name, [*timm.list_models(), *timm.list_pretrained()])
    if tag and name not in (tagged := timm.list_pretrained(f"{architecture}.*")):
        raise unknown("backbone", name, tagged)


def identity(name: str, pretrained: bool) -> list[str]:
    """What decides the features of one of timm's own models."""
    check_name(name)
    facts = timm.get_pretrained_cfg(name)
    if facts is None:
        return [name]
    described = [name.partition(".")[0], repr((facts.mean, facts.std))]
    if not pretrained:
        return described
    # The few weights that are not on the hub are files of releases, whose addresses are never reused.
    file = _published_weights(name)
    return [*described, repository.content_digest(file) if file else str(facts.url)]


def fetch(name: str, folder: Path | None, image_size: int, pretrained: bool) -> Backbone:
    overlay = {}
    if folder:
        config = json.loads((folder / repository.CONFIG).read_bytes())
        if "architecture" not in config:
            raise UsageError(f"The config.json of {name} is neither timm's nor that of Transformers.")
        source, architecture = f"local-dir:{folder}", config["architecture"]
        arguments = {
            key: value for key, value in config.get("model_args", {}).items() if key != "num_classes"
        }
    else:
        check_name(name)
        source, architecture, arguments = name, name, {}
        if pretrained and (file := _published_weights(name)):
            overlay = {"hf_hub_id": f"{timm.get_pretrained_cfg(name).hf_hub_id}@{file.parent.name}"}
    if arguments.get("in_chans", 3) != 3:
        raise UsageError(f"{name} is not a model of RGB images. Choose another --backbone.")
    if getattr(timm.get_pretrained_cfg(architecture), "fixed_input_size", False):
        arguments = {**arguments, "img_size": image_size}
    body = timm.create_model(source, pretrained, pretrained_cfg_overlay=overlay, num_classes=0, **arguments)
    if folder and pretrained:
        _require_fit(name, folder, body)
    facts = body.pretrained_cfg
    mean, std = (tuple(np.broadcast_to(facts[key], 3).astype(float).tolist()) for key in ("mean", "std"))
    licence = facts.get("license") or ""
    if folder:  # timm copies that from the model which this one was made from.
        licence = repository.licence(folder) or (licence and f"not stated; its base model's is {licence}")
    backbone_config = BackboneConfig(
        name, "timm", {"model_name": architecture, **arguments}, mean, std, licence
    )
    return Backbone(backbone_config, body, _stages(body))


def rebuild(backbone_config: BackboneConfig) -> Backbone:
    arguments = dict(backbone_config.arguments)
    # A stored model names a plain architecture. A prefix would send timm to a hub or a folder.
    check_name(arguments["model_name"])
    body = timm.create_model(pretrained=False, num_classes=0, **arguments)
    return Backbone(backbone_config, body, _stages(body))


def _published_weights(name: str) -> Path | None:
    """The file that timm would take from the hub: the one that it names, or its twin in safetensors."""
    facts = timm.get_pretrained_cfg(name)
    if facts is None or not facts.hf_hub_id:
        return None
    named = facts.hf_hub_filename or repository.PICKLED_WEIGHTS
    twin = named.replace("pytorch_model.bin", "model.bin").replace(".bin", ".safetensors")
    return repository.first_on_hub(facts.hf_hub_id, (twin, named))


def _require_fit(name: str, folder: Path, body: Any) -> None:
    """Asked for a model without its head, timm loads whatever fits and leaves the rest random."""
    heads = body.pretrained_cfg.get("classifier") or ()
    ignored = [
        *(f"{head}." for head in ([heads] if isinstance(heads, str) else heads)),
        "num_batches_tracked",
    ]
    stored = {
        key for file in repository.weight_files(folder) for key in timm.models.load_state_dict(str(file))
    }
    differing = {key for key in stored ^ body.state_dict().keys() if not any(part in key for part in ignored)}
    if not differing:
        return
    try:  # The names may be ones that timm translates. With the head, it is strict.
        timm.create_model(f"local-dir:{folder}", pretrained=True)
    except RuntimeError as error:
        lacking = differing - stored
        raise mismatched_weights(name, "lack" if lacking else "also hold", lacking or differing) from error


def _stages(body: Any) -> list[str]:
    """None for transformers, whose blocks give tokens or put the channels last."""
    places = list(getattr(body, "feature_info", []))
    names = [place["module"] for place in places]
    if len({place["reduction"] for place in places}) < 3 or getattr(body, "output_fmt", "NCHW") != "NCHW":
        return []
    if isinstance(body, timm.models.ResNet):
        return ["maxpool", *names[1:]]
    return names if set(names) <= dict(body.named_modules()).keys() else []
