"""The text half of CLIP, SigLIP and SigLIP 2. It is used before training, and never saved."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from torch.nn.functional import normalize

from nudg.base.errors import UsageError
from nudg.models.backbones.backbone import mismatched_weights
from nudg.models.backbones.from_transformers import load_pretrained


def text_vectors(name: str, folder: Path, texts: Sequence[Sequence[str]]) -> Iterator[NDArray[np.float32]]:
    """For each class's texts, the vector whose product with unit features is the cosine to their mean.

    CLIP projects those features first. That is folded into the vector, up to a factor for each image.
    """
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    with torch.random.fork_rng([]):
        model, report = load_pretrained(folder)
    if lacking := [key for key in report["missing_keys"] if key.startswith(("text_", "visual_"))]:
        raise UsageError(
            f"{mismatched_weights(name, 'lack', lacking)} Or leave the names out: --set prior=0."
        )
    length = model.config.text_config.max_position_embeddings
    for own in texts:
        # SigLIP was trained on lower case, padded to its full length and without a mask.
        tokens = tokenizer([*map(str.lower, own)], padding="max_length", max_length=length, truncation=True)
        with torch.inference_mode():
            vectors = model.text_model(input_ids=torch.tensor(tokens["input_ids"])).pooler_output
            is_projected = hasattr(model, "visual_projection")
            vector = normalize(
                normalize(model.text_projection(vectors) if is_projected else vectors).mean(0), dim=0
            )
            if is_projected:
                projection = model.visual_projection.weight
                vector = vector @ projection * projection.shape[1] ** 0.5 / projection.norm()
        yield vector.numpy()
