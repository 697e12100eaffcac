"""All that training and evaluation know of what a network is fed."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

import numpy as np
from torch import Tensor

from nudg.data.altered.view import AlteredView
from nudg.data.images.levels import Levels
from nudg.data.listing import Rows
from nudg.inputs.feed import Feed
from nudg.models.scaling import Scaling

Streams = Iterable[np.random.Generator] | None


class Inputs(ABC):
    """Turns rows of the catalog into tensors on the device.

    Attributes:
        example_size: The pixels of one input, which decide how many are evaluated at once.
        levels: Black and white of high-bit-depth images, which the saved model must decode by.
        scaling: What was done to features, which the saved model must do too.
        notes: What the run's result must say about its inputs.
        pairs: Some training inputs, and row for row an altered view of each.
    """

    example_size: int = 1
    levels: Levels = None
    scaling: Scaling | None = None
    notes: tuple[str, ...] = ()
    pairs: tuple[Tensor, Tensor] | None = None

    @abstractmethod
    def batches(self, rows: Iterable[Rows], streams: Streams = None) -> Iterator[Tensor]:
        """A tensor for each set of rows, augmented if each has a random stream. It may read ahead."""

    def altered(self, rows: Rows, view: AlteredView) -> Feed:
        """Gives any of these sorted rows in that view. Only images have views."""
        raise NotImplementedError

    def include(self, rows: Rows) -> None:  # noqa: B027
        """Make ready to give these rows without augmentation, as validation and target rows always are."""

    def close(self) -> None:  # noqa: B027
        """End any processes that it started."""
