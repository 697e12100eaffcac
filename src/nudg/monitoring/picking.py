"""Which inputs to label, so that the same labels both measure a model and mend it."""

import numpy as np
from scipy.cluster.hierarchy import leaves_list, linkage
from torch import Tensor
from torch.nn.functional import normalize

from nudg.data.listing import Rows

# Clustering takes the square of this in time and memory.
_MOST_CLUSTERED = 1500


def pick(features: Tensor, logits: Tensor, count: int, seed: int = 0) -> Rows:
    """A systematic sample, along an order in which like inputs are neighbours.

    Every input has the same chance, so the picks' plain accuracy is unbiased, and any part of the site gets
    its share of them. They are shuffled, so that the first few are a random sample too.
    """
    random = np.random.default_rng(seed)
    places = random.permutation(len(features))[: max(_MOST_CLUSTERED, count)]
    if not 0 < count < len(places):
        return places[:count]
    # Both are centred, since a new site moves all its inputs one way.
    looks, answers = normalize(features - features.mean(0)), (logits - logits.mean(0)).softmax(1)
    order = leaves_list(linkage(np.c_[looks[places], answers[places]], "ward"))
    steps = (np.arange(count) + random.random()) * len(order) / count
    return random.permutation(places[order[steps.astype(int)]])
