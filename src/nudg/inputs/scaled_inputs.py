"""Features of unknown units, scaled by what the training examples alone show."""

from collections.abc import Iterable, Iterator

import numpy as np
from torch import Tensor

from nudg.data.listing import Rows
from nudg.inputs.inputs import Inputs, Streams
from nudg.models.scaling import Scaling

_SAMPLE, _MOST_UNEVEN = 20_000, 20


class ScaledInputs(Inputs):
    """
    Attributes:
        share_units: Whether no feature varies very much more than a typical one, as in an embedding.
    """

    scaling: Scaling

    def __init__(self, raw: Inputs, training: Rows) -> None:
        self._raw, self.example_size, self.notes = raw, raw.example_size, raw.notes
        (sample,) = raw.batches([np.random.default_rng(0).permutation(training)[:_SAMPLE]])
        self.scaling = Scaling(sample.shape[1]).to(sample.device)
        self.scaling.learn_from(sample)
        spreads, size = sample.std(0, correction=0).cpu(), sample.mean(0).abs().max().cpu()
        self.share_units = bool(max(spreads.max(), size / 10) <= _MOST_UNEVEN * spreads.median())

    def batches(self, rows: Iterable[Rows], streams: Streams = None) -> Iterator[Tensor]:
        return map(self.scaling, self._raw.batches(rows, streams))

    def close(self) -> None:
        self._raw.close()
