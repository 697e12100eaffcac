"""The lessons as the trainer takes them: their pixels, their targets, and a score against the teacher."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
from scipy.special import softmax
from torch import Tensor

from nudg.base.device import Compute
from nudg.data.altered.view import ResizedView
from nudg.data.catalog import Catalog
from nudg.data.images.augment import augment
from nudg.data.images.decoding import Pixels
from nudg.data.images.draws import draw
from nudg.data.images.views import PlainView, cached_pixels
from nudg.data.listing import Rows
from nudg.evaluation.outputs import Outputs, compute_outputs
from nudg.inputs.feed import open_feed
from nudg.inputs.inputs import Inputs, Streams
from nudg.models.backbones.backbone import BackboneConfig, Normalise, unit_images
from nudg.models.inference import inference_batch
from nudg.models.networks import Network
from nudg.runs.documents import Record
from nudg.studies.distill.lessons import Lessons, numbered_view

# The teacher never sees these, so they must be too slight to change its answer. A mirror is not.
_SLIGHT = ("crop",)
# So that a crop loses no resolution.
_STORED_LARGER = 1.25
_LOGGED_SAMPLE = 128


class Classroom(Inputs):
    """Its rows are places among the lessons.

    Attributes:
        labels: The teacher's probabilities, which are the targets.
    """

    def __init__(
        self,
        lessons: Lessons,
        catalog: Catalog,
        teachers: PlainView,
        students: PlainView,
        backbone_config: BackboneConfig,
        compute: Compute,
    ) -> None:
        self._lessons, self._catalog, self._view, self._compute = lessons, catalog, students, compute
        self._normalise = Normalise(backbone_config).to(compute.device)
        self.labels, self.groups = softmax(lessons.logits, axis=1), np.full(len(lessons.rows), -1)
        self._side = min(teachers.side, math.ceil(_STORED_LARGER * students.side))
        taught = np.flatnonzero(~lessons.is_held_back)
        self._readers = {
            number: cached_pixels(
                catalog,
                lessons.rows[taught[lessons.views[taught] == number]],
                ResizedView(numbered_view(teachers, number), self._side),
            )
            for number in np.unique(lessons.views[taught]).tolist()
        }
        self._feed = open_feed(self._read, taught, compute)

    def batches(self, rows: Iterable[Rows], streams: Streams = None) -> Iterator[Tensor]:
        assert streams is not None
        return map(self._augmented, self._feed(rows), streams)

    def outputs(self, network: Network, places: Rows, sample: int = 0) -> Outputs:
        """On unaltered lessons, as `predict` would read them. Their labels are the teacher's answers."""
        images = self._lessons.rows
        read = cached_pixels(self._catalog, images[places], self._view)

        def feed(batches: list[Rows]) -> Iterator[Tensor]:
            return (self._normalise(unit_images(self._compute.send(read(images[own])))) for own in batches)

        batch = inference_batch(Network, self._view.side**2, self._compute.device)
        answers = self._lessons.logits.argmax(1)
        return compute_outputs(network.eval(), feed, places, answers, self.groups, batch=batch, sample=sample)

    def validate(self, network: Network, step: int) -> Record:
        outputs = self.outputs(network, np.flatnonzero(self._lessons.is_held_back)[:_LOGGED_SAMPLE])
        return {"validation_loss": float(outputs.losses.mean()), "validation_accuracy": outputs.accuracy}

    def _read(self, places: Rows) -> Pixels:
        pixels = np.empty((len(places), self._side, self._side, 3), np.uint8)
        for number, read in self._readers.items():
            if (is_own := self._lessons.views[places] == number).any():
                pixels[is_own] = read(self._lessons.rows[places[is_own]])
        return pixels

    def _augmented(self, pixels: Tensor, random: np.random.Generator) -> Tensor:
        sizes = np.full((len(pixels), 2), self._side)
        draws = draw(sizes, random, _SLIGHT)
        return self._normalise(augment(pixels, sizes, draws, self._view.side, self._compute, colours=False))
