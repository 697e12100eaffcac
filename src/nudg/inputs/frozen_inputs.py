"""A frozen backbone's features of images, and of their altered views."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from nudg.base.device import Compute
from nudg.data.altered.view import AlteredView
from nudg.data.catalog import Catalog
from nudg.data.images.levels import Levels
from nudg.data.images.views import PlainView
from nudg.data.listing import Rows
from nudg.data.splits import Splits
from nudg.heads.nuisance import label_changing
from nudg.inputs.altered_rows import stress_views, training_views
from nudg.inputs.feature_inputs import BackboneFeatures, FeatureInputs
from nudg.inputs.feed import Feed, open_feed
from nudg.inputs.inputs import Streams
from nudg.models.featurizers import l2_normalise
from nudg.planning.plan import Plan

# How often one of its views stands in for an image in a training step.
_ALTERED_SHARE = 1 / 3


class FrozenInputs(FeatureInputs):
    def __init__(
        self, plan: Plan, catalog: Catalog, splits: Splits, compute: Compute, levels: Levels
    ) -> None:
        settings, rows, self._compute = plan.settings, splits.all_rows, compute
        self._features = BackboneFeatures(catalog, settings, compute, plan.own_backbone)
        read = self._features.reader(rows, PlainView(settings.image_size, settings.center_crop, levels))
        super().__init__(read, rows, compute, levels)
        # They are read at the run's end, when it may have only one thread, and puts off being stopped.
        for view, own in stress_views(settings, catalog, splits, levels):
            self._features.reader(own, view)
        if not (viewed := training_views(settings, catalog, splits, levels)):
            return
        owners = np.concatenate([own for _, own in viewed])
        views = np.concatenate([self._features.reader(own, view)(own) for view, own in viewed])
        order = np.argsort(owners, kind="stable")
        if settings.augment == "auto":
            made = [view.made_to(int(each)) for view, own in viewed for each in catalog.digests[own]]
            images = np.unique(owners)
            both = np.concatenate([owners, images])
            flags = {
                name: np.array([name in each for each in made] + [False] * len(images))
                for name in viewed[0][0].among
            }
            features = l2_normalise(torch.from_numpy(np.concatenate([views, read(images)])))
            labels = catalog.numbered("label", splits.classes)[both]
            if harmful := label_changing(features, labels, catalog.table["cluster"].to_numpy()[both], flags):
                order = order[~np.any([flags[name] for name in harmful], 0)[order]]
                self.notes = (
                    f"The altered views left out what seems to change the labels: {', '.join(harmful)}. "
                    "The model may not withstand such changes. --set augment=full makes every alteration.",
                )
        if len(order):
            self._owners = owners[order]
            self.pairs = compute.send(read(self._owners)), compute.send(views[order])

    def batches(self, rows: Iterable[Rows], streams: Streams = None) -> Iterator[Tensor]:
        if streams is None or self.pairs is None:
            return super().batches(rows)
        rows, ahead = itertools.tee(rows)
        return map(self._with_views, rows, super().batches(ahead), streams)

    def altered(self, rows: Rows, view: AlteredView) -> Feed:
        return open_feed(self._features.reader(rows, view), rows, self._compute)

    def _with_views(self, rows: Rows, features: Tensor, random: np.random.Generator) -> Tensor:
        assert self.pairs is not None
        first, end = (np.searchsorted(self._owners, rows, side) for side in ("left", "right"))
        places = np.flatnonzero((first < end) & (random.random(len(rows)) < _ALTERED_SHARE))
        picks = self._compute.send(random.integers(first[places], end[places]))
        return features.index_copy(0, self._compute.send(places), self.pairs[1].index_select(0, picks))
