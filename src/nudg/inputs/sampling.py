"""Which images each step trains on. A step's rows follow from the seed and the step alone."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from nudg.base.seeds import stream
from nudg.data.listing import Rows
from nudg.settings import RunSettings


class Sampler:
    """`batch_size` rows from each domain, one domain after another.

    Args:
        class_weights: How much likelier an example of each class is to be drawn, unless `class_balanced`.
    """

    def __init__(
        self,
        domains: Sequence[Rows],
        labels: Rows,
        settings: RunSettings,
        class_weights: NDArray[np.float64] | None = None,
    ) -> None:
        self.domains, self._settings = domains, settings
        self._shuffled = lru_cache(2 * len(domains))(self._shuffle)
        self._cumulative = []
        for own in (labels[rows] for rows in domains):
            weights = np.ones(len(own)) if class_weights is None else class_weights[own]
            self._cumulative += [np.cumsum(1 / np.bincount(own)[own] if settings.class_balanced else weights)]

    def __call__(self, step: int) -> Rows:
        size = self._settings.batch_size
        if self._settings.sampling == "passes":
            places = np.arange(step * size, (step + 1) * size)
            return np.concatenate([self._in_passes(domain, places) for domain in range(len(self.domains))])
        uniform = stream(self._settings.seed, step, "batches").random((len(self.domains), size))
        by_domain = zip(self.domains, self._cumulative, uniform, strict=True)
        return np.concatenate([rows[np.searchsorted(own, draws * own[-1])] for rows, own, draws in by_domain])

    def _in_passes(self, domain: int, places: Rows) -> Rows:
        passes, offsets = np.divmod(places, len(self.domains[domain]))
        return np.concatenate(
            [self._shuffled(domain, int(lap))[offsets[passes == lap]] for lap in np.unique(passes)]
        )

    def _shuffle(self, domain: int, lap: int) -> Rows:
        return stream(self._settings.seed, lap, f"pass over domain {domain}").permutation(
            self.domains[domain]
        )
