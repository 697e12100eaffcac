"""Backbones from Hugging Face Transformers, from the hub or a local folder."""

import inspect
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
import transformers
from torch import Tensor

from nudg.base.errors import UsageError
from nudg.models.backbone import IMAGENET_MEAN, IMAGENET_STD, Backbone, Blueprint
from nudg.models.fast_layers import pair_batch_norms

_WITH_CLASS_TOKEN = {"dinov2", "dinov2_with_registers", "vit", "deit"}


class TransformersBackbone(Backbone):
    """With `blocks` above 1, a vision transformer gives the class tokens of that many last blocks and
    the mean patch token, side by side, as in DINOv2's own linear evaluation."""

    def __init__(self, blueprint: Blueprint, model: Any) -> None:
        body = getattr(model, "vision_model", model)
        parameters = inspect.signature(body.forward).parameters
        if "pixel_values" not in parameters:
            raise UsageError(f"{blueprint.name} is not a model of images. Choose another --backbone.")
        is_resnet = body.config.model_type == "resnet"
        stages = (
            ["embedder", *(f"encoder.stages.{i}" for i in range(len(body.config.depths)))]
            if is_resnet
            else []
        )
        super().__init__(blueprint, body, stages)
        if is_resnet:
            pair_batch_norms(body)
        self._has_class_token = body.config.model_type in _WITH_CLASS_TOKEN
        self._blocks = blueprint.arguments["blocks"] if self._has_class_token else 1
        self._first_patch = 1 + getattr(body.config, "num_register_tokens", body.config.model_type == "deit")
        self._options = {"interpolate_pos_encoding": True} if "interpolate_pos_encoding" in parameters else {}
        if self._has_class_token and hasattr(body, "pooler"):
            body.pooler = None  # Classification checkpoints leave it untrained.
        for name, parameter in body.named_parameters():
            parameter.requires_grad_(not name.endswith("mask_token"))

    def forward(self, images: Tensor) -> Tensor:
        output = self.body(pixel_values=images, output_hidden_states=self._blocks > 1, **self._options)
        tokens = output.last_hidden_state
        if self._blocks > 1:
            normalise: Any = self.body.layernorm
            earlier = [normalise(states[:, 0]) for states in output.hidden_states[1:][-self._blocks : -1]]
            return torch.cat([*earlier, tokens[:, 0], tokens[:, self._first_patch :].mean(1)], 1)
        if self._has_class_token:
            return tokens[:, 0]
        if getattr(output, "pooler_output", None) is not None:
            return output.pooler_output.flatten(1)
        return tokens.mean(1) if tokens.ndim == 3 else tokens.mean((2, 3))


def fetch(name: str, blocks: int, pretrained: bool) -> Backbone:
    source = name.removeprefix("hf:")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if pretrained:
        model = transformers.AutoModel.from_pretrained(
            source, use_safetensors=True, trust_remote_code=False, dtype=torch.float32
        )
    else:
        config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
        model = transformers.AutoModel.from_config(config, trust_remote_code=False)
    try:
        processing, _ = transformers.ImageProcessingMixin.get_image_processor_dict(source)
    except OSError:
        processing = {}
    blueprint = Blueprint(
        name,
        "transformers",
        {"config": model.config.to_dict(), "blocks": blocks},
        tuple(processing.get("image_mean", IMAGENET_MEAN)),
        tuple(processing.get("image_std", IMAGENET_STD)),
        _licence(source),
    )
    return TransformersBackbone(blueprint, model)


def rebuild(blueprint: Blueprint) -> Backbone:
    config = transformers.AutoConfig.for_model(**blueprint.arguments["config"])
    return TransformersBackbone(
        blueprint, transformers.AutoModel.from_config(config, trust_remote_code=False)
    )


def _licence(source: str) -> str:
    """From the model's card, if it has one. The card of our model says so when this finds none."""
    try:
        is_local = Path(source).is_dir()
        card = Path(source, "README.md") if is_local else huggingface_hub.hf_hub_download(source, "README.md")
        return str((huggingface_hub.metadata_load(card) or {}).get("license", ""))
    except (OSError, ValueError):
        return ""
