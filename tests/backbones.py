"""Small untrained backbones of each kind, saved as users' local folders are."""

from pathlib import Path

import timm
import tokenizers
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
_TEXT = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
_TWO_TOWERS = {"vision_config": TRANSFORMER, "text_config": _TEXT | {"vocab_size": 8}}
_OWN_SETTINGS = {
    "vit": TRANSFORMER | {"image_size": 32},
    "resnet": {"embedding_size": 8, "hidden_sizes": [8, 8, 16, 16], "depths": [1] * 4},
    "dinov3_vit": TRANSFORMER | {"num_register_tokens": 2},
    "swin": {"image_size": 16, "embed_dim": 8, "depths": [1, 1], "num_heads": [1, 2], "window_size": 2},
    "mobilevit": {"hidden_sizes": [8, 8, 8], "neck_hidden_sizes": [8] * 7},
    "levit": {"image_size": 64, "hidden_sizes": [16] * 3, "num_attention_heads": [1] * 3, "depths": [1] * 3},
    "clip": _TWO_TOWERS,
    "siglip": _TWO_TOWERS,
    "siglip2": _TWO_TOWERS | {"vision_config": TRANSFORMER | {"num_patches": 9}},
}


def tiny_config(kind, **changes):
    return transformers.AutoConfig.for_model(kind, **_OWN_SETTINGS.get(kind, TRANSFORMER) | changes)


def local_backbone(kind, **changes):
    """`kind` is `timm` or a model type of Transformers."""
    torch.manual_seed(0)
    if kind == "timm":
        timm.models.save_for_hf(
            timm.create_model("test_resnet.r160_in1k"), "backbone", safe_serialization=True
        )
    else:
        transformers.AutoModel.from_config(tiny_config(kind, **changes)).save_pretrained("backbone")
    return str(Path("backbone").resolve())


def image_text_backbone(kind):
    """With a tokenizer of a few words."""
    words = ["<pad>", "<unk>", "a", "photo", "cup", "mug", "pot", "vase", "red", "<end>"]
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: at for at, word in enumerate(words)}, "<unk>")
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "$A <end>", special_tokens=[("<end>", 9)]
    )
    text = _TEXT | {
        "vocab_size": 10,
        "max_position_embeddings": 12,
        "eos_token_id": 9,
        "bos_token_id": 0,
        "pad_token_id": 0,
    }
    folder = local_backbone(kind, text_config=text)
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>").save_pretrained(
        folder
    )
    return folder
