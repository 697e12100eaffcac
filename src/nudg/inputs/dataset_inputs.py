"""The tensors of torch Datasets, passed on as they are."""

import itertools
from collections.abc import Iterable, Iterator

from torch import Tensor
from torch.utils.data import ConcatDataset

from nudg.base.device import Compute
from nudg.data.catalog import Catalog
from nudg.data.dataset_reader import DatasetReader, stacked_inputs
from nudg.data.listing import Rows
from nudg.data.sources.torch_datasets import workers_for
from nudg.data.spelling import some_of
from nudg.inputs.inputs import Inputs, Streams
from nudg.planning.plan import Plan


class DatasetInputs(Inputs):
    """Without streams they are plain where that can be had, and otherwise augmented alike every time."""

    def __init__(self, plan: Plan, catalog: Catalog, compute: Compute) -> None:
        datasets = plan.data.datasets
        assert datasets
        targets = plan.outline.members(plan.targets)
        sources = [*plan.sources, *targets] if plan.is_fold else plan.sources
        plain = datasets.plain_for(sources) if plan.settings.safeguards else {}
        workers = workers_for(datasets.joined, plan.settings.loader_workers)
        self._read, self._read_plain = (
            DatasetReader(ConcatDataset(each.values()), stacked_inputs, workers)
            for each in (datasets.domains, datasets.domains | plain)
        )
        self._places, self._compute = catalog.places, compute
        self.example_size = catalog.form.size(0)
        if augmented := {*sources, *targets} & datasets.random.keys() - plain.keys():
            self.notes = (
                f"The figures of {some_of(augmented)} are of randomly augmented examples, not of plain ones. "
                "Let each Dataset augment only while its attribute `training` is true, and nudg will turn "
                "that off to validate.",
            )

    def batches(self, rows: Iterable[Rows], streams: Streams = None) -> Iterator[Tensor]:
        seeds = itertools.repeat(0) if streams is None else (int(each.integers(2**32)) for each in streams)
        orders = zip((self._places[each] for each in rows), seeds, strict=False)
        return map(self._compute.send, (self._read_plain if streams is None else self._read)(orders))

    def close(self) -> None:
        self._read.close()
        self._read_plain.close()
