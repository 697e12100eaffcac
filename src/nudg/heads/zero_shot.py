"""A head from the classes' names alone."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

# The L2 norm of the features that a fitted or zero-shot head reads.
FEATURE_NORM = 10.0


def zero_shot_weights(text_vectors: NDArray[np.float32]) -> Tensor:
    """K×d weights whose logits are 100 times the cosine, as in CLIP."""
    return 100 / FEATURE_NORM * torch.from_numpy(text_vectors)
