"""Backbones from Hugging Face Transformers, from the hub or a local folder."""

import inspect
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

from nudg.base.errors import UsageError
from nudg.base.progress import log
from nudg.base.upgrade import transformers_arguments
from nudg.models.backbones import weight_names
from nudg.models.backbones.backbone import Backbone, BackboneConfig, mismatched_weights
from nudg.models.backbones.normalisation import find_normalisation, naive_normalisation
from nudg.models.backbones.repository import licence

# The types whose first token sums up the image, with the name of their last normalising layer.
_WITH_CLASS_TOKEN = {
    **dict.fromkeys(("dinov2", "dinov2_with_registers", "vit", "deit", "vit_mae", "vit_msn"), "layernorm"),
    "dinov3_vit": "norm",
}


class TransformersBackbone(Backbone):
    """With `blocks` above 1, a vision transformer gives the class tokens of that many last blocks and
    the mean patch token, side by side, as in DINOv2's own linear evaluation."""

    def __init__(self, backbone_config: BackboneConfig, model: Any) -> None:
        body, arguments = _vision_tower(backbone_config.name, model), backbone_config.arguments
        kind, parameters = body.config.model_type, inspect.signature(body.forward).parameters
        depths = body.config.depths if kind == "resnet" else []
        stages = [f"encoder.stages.{index}" for index in range(len(depths))]
        super().__init__(backbone_config, body, ["embedder", *stages] if stages else [])
        self._has_class_token = arguments["class_token"]
        self._blocks = arguments["blocks"] if self._has_class_token else 1
        self._first_patch = 1 + getattr(body.config, "num_register_tokens", kind == "deit")
        self._is_bgr = arguments["bgr"]
        self._takes_patches = "spatial_shapes" in parameters
        self._shuffles = kind == "vit_mae" and self._has_class_token
        self._options = {"interpolate_pos_encoding": True} if "interpolate_pos_encoding" in parameters else {}
        if (self._has_class_token or not arguments["pooler"]) and hasattr(body, "pooler"):
            body.pooler = None  # Many checkpoints leave it untrained.
        for name, parameter in body.named_parameters():
            parameter.requires_grad_(not name.endswith("mask_token"))
        self.register_load_state_dict_pre_hook(_accept_any_version)

    def forward(self, images: Tensor) -> Tensor:
        output = self._run(images)
        tokens = output.last_hidden_state
        if self._blocks > 1:
            config: Any = self.body.config
            normalise = self.body.get_submodule(_WITH_CLASS_TOKEN[config.model_type])
            earlier = [normalise(states[:, 0]) for states in output.hidden_states[1:][-self._blocks : -1]]
            return torch.cat([*earlier, tokens[:, 0], tokens[:, self._first_patch :].mean(1)], 1)
        if self._has_class_token:
            return tokens[:, 0]
        if getattr(output, "pooler_output", None) is not None:
            return output.pooler_output.flatten(1)
        return tokens.mean(1) if tokens.ndim == 3 else tokens.mean((2, 3))

    def portable_state(self) -> dict[str, Tensor]:
        stored = weight_names.to_checkpoint(self.body.state_dict(), self.config.arguments["config"])
        return {f"body.{name}": tensor for name, tensor in stored.items()}

    def _run(self, images: Tensor) -> Any:
        config: Any = self.body.config
        options = {"output_hidden_states": self._blocks > 1, **self._options}
        if self._is_bgr:  # ARM adds a fourth channel, which stays last.
            images = torch.cat([images[:, :3].flip(1), images[:, 3:]], 1)
        if self._takes_patches:
            return self.body(*_as_patches(images, config.patch_size), **options)
        if self._shuffles:  # It sorts its patches by this noise, even when it masks none.
            count = (images.shape[2] // config.patch_size) * (images.shape[3] // config.patch_size)
            noise = torch.arange(count, dtype=torch.float32, device=images.device).expand(images.shape[0], -1)
            return self.body(pixel_values=images, noise=noise, **options)
        return self.body(pixel_values=images, **options)


def fetch(name: str, folder: Path, blocks: int, pretrained: bool, is_naive: bool) -> Backbone:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    if config.model_type == "vit_mae" and not is_naive:
        config.mask_ratio = 0.0
    model, missing = _load(name, folder, config) if pretrained else (weight_names.build(config.to_dict()), [])
    arguments = {
        "config": model.config.to_dict() | {"_name_or_path": name.removeprefix("hf:")},
        "blocks": blocks,
    }
    if is_naive:
        normalisation, arguments = naive_normalisation(folder), transformers_arguments(arguments)
    else:
        normalisation = find_normalisation(name, folder, config.model_type, pretrained)
        arguments |= {
            "class_token": _vision_tower(name, model).config.model_type in _WITH_CLASS_TOKEN,
            "pooler": not any(key.startswith("pooler.") for key in missing),
            "bgr": normalisation.is_bgr,
        }
    backbone_config = BackboneConfig(
        name, "transformers", arguments, normalisation.mean, normalisation.std, licence(folder)
    )
    backbone = TransformersBackbone(backbone_config, model)
    used = {key for key, _ in backbone.body.named_parameters() if not key.endswith("mask_token")}
    used |= {key for key, buffer in backbone.body.named_buffers() if buffer.is_floating_point()}
    if lacking := used.intersection(missing):
        raise mismatched_weights(name, "lack", lacking)
    return backbone


def rebuild(backbone_config: BackboneConfig) -> Backbone:
    config = backbone_config.arguments["config"]
    if config["model_type"] == "vit_mae" and config["mask_ratio"]:
        log.warning("This model hides patches at random, so its answers vary. Train it again to mend that.")
    return TransformersBackbone(backbone_config, weight_names.build(config))


def load_pretrained(folder: Path, **options: Any) -> Any:
    """The model, and the library's report on its weights. Neither pickle nor the repository's code is run."""
    options |= {"use_safetensors": True, "trust_remote_code": False, "dtype": torch.float32}
    return transformers.AutoModel.from_pretrained(folder, output_loading_info=True, **options)


def _load(name: str, folder: Path, config: Any) -> tuple[Any, list[str]]:
    """The model, and the vision tower's tensors that the checkpoint lacks, which the library made up."""
    model, report = load_pretrained(folder, config=config, ignore_mismatched_sizes=True)  # Refused below.
    tower = _vision_tower(name, model)
    prefix = "" if tower is model else weight_names.TOWER

    def in_tower(keys: Iterable[str]) -> list[str]:
        own = (key if prefix else key.removeprefix(f"{model.base_model_prefix}.") for key in keys)
        return [key.removeprefix(prefix) for key in own if key.startswith(prefix)]

    if misshapen := in_tower(key for key, *_ in report["mismatched_keys"]):
        raise mismatched_weights(name, "have another shape for", misshapen)
    # A task's head is left over as a rule. A further block or bias means that the configuration is wrong.
    roles = {_role(key) for key in tower.state_dict()}
    if surplus := [key for key in in_tower(report["unexpected_keys"]) if _role(key) in roles]:
        raise mismatched_weights(name, "also hold", surplus)
    return model, in_tower(report["missing_keys"])


def _role(key: str) -> str:
    return re.sub(r"\.\d+\.|\.(weight|bias)$", ".", key)


def _vision_tower(name: str, model: Any) -> Any:
    tower = getattr(model, "vision_model", model)
    if "pixel_values" not in inspect.signature(tower.forward).parameters:
        raise UsageError(f"{name} is not a model of images. Choose another --backbone.")
    if getattr(tower.config, "num_channels", 3) != 3:
        raise UsageError(f"{name} is not a model of RGB images. Choose another --backbone.")
    return tower


def _as_patches(images: Tensor, side: int) -> tuple[Tensor, Tensor, Tensor]:
    """SigLIP 2's input: rows of patches with the channels last, which of them are real, and their grid."""
    grid = images.unfold(2, side, side).unfold(3, side, side)
    patches = grid.permute(0, 2, 3, 4, 5, 1).flatten(3).flatten(1, 2)
    shapes = torch.tensor([grid.shape[2:4]]).expand(images.shape[0], 2)
    return patches, patches.new_ones(patches.shape[:2], dtype=torch.int32), shapes


def _accept_any_version(
    backbone: Backbone, state: dict[str, Tensor], prefix: str, metadata: Mapping[str, Any], *_: Any
) -> None:
    prefix += "body."
    stored = {key.removeprefix(prefix): state.pop(key) for key in list(state) if key.startswith(prefix)}
    live = backbone.body.state_dict()
    installed = weight_names.to_installed(stored, live, backbone.config.arguments["config"])
    state.update({prefix + key: tensor for key, tensor in installed.items()})
    # A training checkpoint, unlike a saved model, has modules' metadata. Its optimizer and averages go by
    # the parameters' order.
    parameters = dict(backbone.body.named_parameters())
    order = [key for key in installed if key in parameters]
    if "version" in metadata and len(order) == len(parameters) and order != list(parameters):
        raise UsageError(
            "This checkpoint was written under a version of Transformers that arranges the layers of "
            f"{backbone.config.name} differently. Finish the run under that version, or start it anew."
        )
