"""Transformers renames its layers between versions, and keeps the names in its checkpoint files fixed.

So a saved model holds the checkpoint's names, and they are turned into the installed version's on loading.
"""

import json
import re
import tempfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from nudg.models.backbones.repository import WEIGHTS

TOWER = "vision_model."

# Training checkpoints and the oldest models hold the layers' own names, and a library cannot know those of
# its successors. These bring the spellings from 5.0 to 5.27 together. Saved models need no new entries.
_SYNONYMS = (
    (r"\bquery\b", "q_proj"),
    (r"\bkey\b", "k_proj"),
    (r"\bvalue\b", "v_proj"),
    (r"attention\.output\.dense", "o_proj"),
    (r"intermediate\.dense|mlp\.dense1", "mlp.fc1"),
    (r"output\.dense|mlp\.dense2", "mlp.fc2"),
    (r"weights_out", "down_proj"),
    (r"\b(norm1|layer_norm_1)\b", "layernorm_before"),
    (r"\b(norm2|layer_norm_2)\b", "layernorm_after"),
    (r"^encoder\.(patch_embeddings|layer_norm)\.(\d+)", r"stages.\2.\1"),
    (r"^encoder\.block\.(\d+)", r"stages.\1.blocks"),
    (r"\b(encoder|model|layers?|attention|self|sr|sequence_reduction)\.", ""),
    (r"\b(interpolation|relative_position_bias|shared_position_bias)\.", ""),
)


def to_checkpoint(state: Mapping[str, Tensor], config: Mapping[str, Any]) -> dict[str, Tensor]:
    """A vision model's tensors, as `save_pretrained` would store them."""
    stored = dict(state)
    for name, parts in _layout(json.dumps(config)).items():
        if all(part in state for part in parts):
            tensors = [stored.pop(part) for part in parts]
            stored[name] = torch.cat(tensors) if len(tensors) > 1 else tensors[0]
    return stored


def to_installed(
    stored: Mapping[str, Tensor], live: Mapping[str, Tensor], config: Mapping[str, Any]
) -> dict[str, Tensor]:
    """Tensors from any version under the names of `live`, in the order they came. Strangers stay as such."""
    if stored.keys() == live.keys():
        return dict(stored)
    places: dict[str, tuple[str, ...]] = {plain_name(name): (name,) for name in live}
    places |= {plain_name(name): parts for name, parts in _layout(json.dumps(config)).items()}
    state: dict[str, Tensor] = {}
    for name, tensor in stored.items():
        # The two halves of SwiGLU were one layer.
        if ".gate_proj." in name and plain_name(name) not in places:
            tensor = torch.cat([tensor, stored[name.replace("gate_proj", "up_proj")]])
            name = name.replace("gate_proj", "weights_in")
        elif ".up_proj." in name and plain_name(name) not in places:
            continue
        parts = places.get(plain_name(name), (name,))
        pieces = tensor.split([len(live[part]) for part in parts]) if len(parts) > 1 else [tensor]
        state.update(zip(parts, pieces, strict=True))
    # Tables of indices follow from the architecture, and only some versions store them.
    state = {name: tensor for name, tensor in state.items() if name in live or tensor.is_floating_point()}
    return state | {name: t for name, t in live.items() if name not in state and not t.is_floating_point()}


def build(config: Mapping[str, Any]) -> Any:
    import transformers  # It takes seconds, and `plain_name` serves models that do without it.

    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # It would find fault with SigLIP's unused text settings.
    try:
        return transformers.AutoModel.from_config(
            transformers.AutoConfig.for_model(**config), trust_remote_code=False, dtype=torch.float32
        )
    finally:
        transformers.logging.set_verbosity(verbosity)


@cache
def _layout(config: str) -> dict[str, tuple[str, ...]]:
    """Each name in a checkpoint, with the layers' tensors that are stacked under it.

    The library shows it by saving a model in which each tensor is only its own number.
    """
    import transformers

    with torch.random.fork_rng([]), torch.device("meta"):
        model = build(json.loads(config))
    prefix = TOWER if hasattr(model, "vision_model") else ""
    shapes = {name: tensor.shape for name, tensor in model.state_dict().items() if name.startswith(prefix)}
    names = [name.removeprefix(prefix) for name in shapes]
    numbered = {
        name: torch.full([1] * len(shape), float(number))
        for number, (name, shape) in enumerate(shapes.items())
    }
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder, state_dict=numbered)
        saved = safetensors.torch.load(Path(folder, WEIGHTS).read_bytes())
    return {
        name.removeprefix(TOWER): tuple(names[int(number)] for number in numbers.flatten())
        for name, numbers in saved.items()
    }


def plain_name(name: str) -> str:
    """The same under every version."""
    for pattern, replacement in _SYNONYMS:
        name = re.sub(pattern, replacement, name)
    return name
