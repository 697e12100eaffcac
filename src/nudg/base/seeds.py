"""Hashes, and seeds that derive from what they are for, so that no generator state is ever stored."""

import hashlib

import numpy as np


def seed_hash(*parts: object) -> int:
    """DomainBed's seed function. Pass plain Python values: NumPy scalars print differently.

    >>> seed_hash(0, 0)
    894182419
    """
    digest = hashlib.md5(str(parts).encode(), usedforsecurity=False).digest()
    return int.from_bytes(digest, "big") % 2**31


def stream(seed: int, step: int, purpose: str) -> np.random.Generator:
    """The random stream of one purpose at one step. Drawing from it shifts no other."""
    return np.random.default_rng([seed, step, seed_hash(purpose)])


def digest(content: bytes | str) -> int:
    """A 64-bit name for some content."""
    data = content.encode(errors="surrogatepass") if isinstance(content, str) else content
    return int.from_bytes(hashlib.sha1(data, usedforsecurity=False).digest()[:8], "little")
