"""Pairs of domains, for Mixup and MLDG."""

import numpy as np


def ring_pairs(domains: int, random: np.random.Generator) -> list[tuple[int, int]]:
    """Shuffle the domains into a ring, and pair each with the next."""
    order = random.permutation(domains).tolist()
    return list(zip(order, order[1:] + order[:1], strict=True))
