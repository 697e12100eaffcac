"""Small untrained backbones of each kind, saved as users' local folders are."""

from pathlib import Path

import timm
import torch
import transformers

TRANSFORMER = {
    "hidden_size": 16,
    "num_hidden_layers": 5,
    "num_attention_heads": 2,
    "intermediate_size": 32,
    "image_size": 16,
    "patch_size": 4,
}


def local_backbone(kind):
    torch.manual_seed(0)
    if kind == "timm":
        timm.models.save_for_hf(
            timm.create_model("test_resnet.r160_in1k"), "backbone", safe_serialization=True
        )
    else:
        config = {
            "dinov2": lambda: transformers.Dinov2Config(**TRANSFORMER),
            "vit": lambda: transformers.ViTConfig(**TRANSFORMER | {"image_size": 32}),
            "resnet": lambda: transformers.ResNetConfig(
                embedding_size=8, hidden_sizes=[8, 8, 16, 16], depths=[1] * 4
            ),
        }[kind]()
        transformers.AutoModel.from_config(config).save_pretrained("backbone")
    return str(Path("backbone").resolve())
