"""The two default backbones in torch alone, for saved models that hold them frozen.

Importing Transformers takes longer than all the rest of labelling an image. These give the same features as
its DINOv2 and SigLIP do. Training, and every other architecture, uses the library.
"""

import math
import re
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, scaled_dot_product_attention

from nudg.models.backbones.backbone import Backbone, BackboneConfig
from nudg.models.backbones.weight_names import plain_name

_GELUS = {"gelu": "none", "gelu_pytorch_tanh": "tanh"}
# From a stored weight's plain name to ours.
_RENAMED = (
    (r"^embeddings\.patch_embeddings?(\.projection)?", "patches"),
    (r"^embeddings\.position_embedding.*", "positions"),
    (r"^embeddings\.cls_token", "class_token"),
    (r"^(post_)?layernorm", "norm"),
    (r"^head\.(in|out)_proj", r"head.attention.\1_proj"),
    (r"^(\d+)", r"blocks.\1"),
    (r"self_attn\.out_proj", "o_proj"),
    (r"self_attn\.|\.lambda1", ""),
    ("layer_norm1", "layernorm_before"),
    ("layer_norm2", "layernorm_after"),
)


def plain_transformer(backbone_config: BackboneConfig) -> Backbone | None:
    """Its weights are yet to be loaded. None for any variant that it does not know."""
    arguments = backbone_config.arguments
    if backbone_config.library != "transformers" or arguments.get("bgr"):
        return None
    config = arguments["config"].get("vision_config", arguments["config"])
    is_dinov2 = config["model_type"] == "dinov2" and config["qkv_bias"] and not config["use_swiglu_ffn"]
    is_siglip = config["model_type"] == "siglip_vision_model" and config.get("vision_use_head", True)
    is_square = all(isinstance(config.get(key), int) for key in ("image_size", "patch_size"))
    if not ((is_dinov2 or is_siglip) and is_square and config["hidden_act"] in _GELUS):
        return None
    with torch.device("meta"):
        body = _Dinov2(config, arguments["blocks"]) if is_dinov2 else _Siglip(config)
    # Unlike `to_empty`, this does not import torch's symbolic mathematics, which takes half a second.
    body.load_state_dict(
        {name: torch.empty(each.shape) for name, each in body.state_dict().items()}, assign=True
    )
    backbone = Backbone(backbone_config, body, [])
    backbone.width = body.width
    body.register_load_state_dict_pre_hook(_rename)
    return backbone


class _Block(nn.Module):
    def __init__(self, config: Mapping[str, Any], has_scales: bool) -> None:
        super().__init__()
        width, self.heads = config["hidden_size"], config["num_attention_heads"]
        self.layernorm_before, self.layernorm_after = _norm(config), _norm(config)
        self.q_proj, self.k_proj, self.v_proj, self.o_proj = (nn.Linear(width, width) for _ in range(4))
        self.mlp = _mlp(config)
        self.layer_scale1, self.layer_scale2 = (
            nn.Parameter(torch.empty(width)) if has_scales else None for _ in range(2)
        )

    def forward(self, tokens: Tensor) -> Tensor:
        normalised = self.layernorm_before(tokens)
        queries, keys, values = (
            project(normalised).unflatten(2, (self.heads, -1)).transpose(1, 2)
            for project in (self.q_proj, self.k_proj, self.v_proj)
        )
        attended = scaled_dot_product_attention(queries, keys, values).transpose(1, 2).flatten(2)
        tokens = _added(tokens, self.o_proj(attended), self.layer_scale1)
        return _added(tokens, self.mlp(self.layernorm_after(tokens)), self.layer_scale2)


class _Transformer(nn.Module):
    def __init__(self, config: Mapping[str, Any], has_scales: bool) -> None:
        super().__init__()
        self.width, patch = config["hidden_size"], config["patch_size"]
        self.cells = (config["image_size"] // patch) ** 2
        self.patches = nn.Conv2d(3, self.width, patch, patch)
        self.blocks = nn.ModuleList(_Block(config, has_scales) for _ in range(config["num_hidden_layers"]))
        self.norm = _norm(config)

    def embedded(self, images: Tensor, positions: Tensor) -> Tensor:
        """`positions` has a row for each patch of an image of the size that it was trained on."""
        maps, side = self.patches(images), math.isqrt(self.cells)
        grid = positions.T.reshape(1, -1, side, side)
        if maps.shape[2:] != grid.shape[2:]:
            grid = interpolate(grid, maps.shape[2:], mode="bicubic")
        return (maps + grid).flatten(2).transpose(1, 2)


class _Dinov2(_Transformer):
    """Gives what `TransformersBackbone` does, for so many `blocks`."""

    def __init__(self, config: Mapping[str, Any], blocks: int) -> None:
        super().__init__(config, has_scales=True)
        self.class_token = nn.Parameter(torch.empty(1, 1, self.width))
        self.positions = nn.Parameter(torch.empty(1, 1 + self.cells, self.width))
        self.blocks_read = blocks
        self.width *= min(blocks, len(self.blocks)) + (blocks > 1)

    def forward(self, images: Tensor) -> Tensor:
        first = (self.class_token + self.positions[:, :1]).expand(images.shape[0], -1, -1)
        tokens, class_tokens = torch.cat([first, self.embedded(images, self.positions[0, 1:])], 1), []
        for block in self.blocks:
            tokens = block(tokens)
            class_tokens.append(self.norm(tokens[:, 0]))
        patches = [self.norm(tokens[:, 1:]).mean(1)] if self.blocks_read > 1 else []
        return torch.cat([*class_tokens[-self.blocks_read :], *patches], 1)


class _Siglip(_Transformer):
    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__(config, has_scales=False)
        self.positions = nn.Parameter(torch.empty(self.cells, self.width))
        self.head = _AttentionPooling(config)

    def forward(self, images: Tensor) -> Tensor:
        tokens = self.embedded(images, self.positions)
        for block in self.blocks:
            tokens = block(tokens)
        return self.head(self.norm(tokens))


class _AttentionPooling(nn.Module):
    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__()
        width = config["hidden_size"]
        self.probe = nn.Parameter(torch.empty(1, 1, width))
        self.attention = nn.MultiheadAttention(width, config["num_attention_heads"], batch_first=True)
        self.layernorm, self.mlp = _norm(config), _mlp(config)

    def forward(self, tokens: Tensor) -> Tensor:
        pooled = self.attention(self.probe.repeat(tokens.shape[0], 1, 1), tokens, tokens)[0][:, 0]
        return pooled + self.mlp(self.layernorm(pooled))


def _norm(config: Mapping[str, Any]) -> nn.LayerNorm:
    return nn.LayerNorm(config["hidden_size"], config["layer_norm_eps"])


def _mlp(config: Mapping[str, Any]) -> nn.Module:
    width = config["hidden_size"]
    hidden = int(width * config["mlp_ratio"]) if "mlp_ratio" in config else config["intermediate_size"]
    gelu = nn.GELU(_GELUS[config["hidden_act"]])
    return nn.Sequential(OrderedDict(fc1=nn.Linear(width, hidden), gelu=gelu, fc2=nn.Linear(hidden, width)))


def _added(tokens: Tensor, change: Tensor, scale: Tensor | None) -> Tensor:
    return tokens + change if scale is None else torch.addcmul(tokens, change, scale)


def _rename(body: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    for key in [key for key in state if key.startswith(prefix)]:
        name, tensor = plain_name(key.removeprefix(prefix)), state.pop(key)
        for pattern, replacement in _RENAMED:
            name = re.sub(pattern, replacement, name)
        if not name.endswith("mask_token"):
            state[prefix + name] = tensor
