"""The tensors of torch Datasets, passed on as they are."""

import itertools
from collections.abc import Iterable, Iterator

from torch import Tensor

from nudg.base.device import Compute
from nudg.data.catalog import Catalog
from nudg.data.dataset_reader import DatasetReader, stacked_inputs
from nudg.data.listing import Rows
from nudg.data.sources.torch_datasets import workers_for
from nudg.inputs.inputs import Inputs, Streams


class DatasetInputs(Inputs):
    """A Dataset's own augmentation cannot be turned off, so without streams it is the same every time."""

    def __init__(self, catalog: Catalog, compute: Compute, workers: int | None) -> None:
        dataset = catalog.listing.examples
        self._read = DatasetReader(dataset, stacked_inputs, workers_for(dataset, workers))
        self._places, self._compute = catalog.places, compute
        self.example_size = catalog.form.size(0)

    def batches(self, rows: Iterable[Rows], streams: Streams = None) -> Iterator[Tensor]:
        seeds = itertools.repeat(0) if streams is None else (int(each.integers(2**32)) for each in streams)
        orders = zip((self._places[each] for each in rows), seeds, strict=False)
        return map(self._compute.send, self._read(orders))

    def close(self) -> None:
        self._read.close()
