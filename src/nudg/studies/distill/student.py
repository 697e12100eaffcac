"""Train a student on its lessons, and make a model of it."""

import copy
import dataclasses
import math
import time
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from nudg.base.device import Compute
from nudg.data.catalog import Catalog
from nudg.data.images.views import PlainView
from nudg.evaluation.outputs import Outputs
from nudg.inputs.sampling import Sampler
from nudg.methods.erm import ERM
from nudg.methods.method import Context, RunFacts
from nudg.methods.optimizers import make_optimizer
from nudg.models.backbones.backbone import Backbone
from nudg.models.featurizers import TunedBackbone
from nudg.models.image_classifier import ImageClassifier
from nudg.models.networks import Network
from nudg.models.tuning.all_weights import AllWeights
from nudg.monitoring.reference import Reference, rows_to_summarise
from nudg.nuclear import NuclearNormPenalty
from nudg.settings import RunSettings
from nudg.studies.distill.classroom import Classroom
from nudg.studies.distill.lessons import Lessons
from nudg.training.model_selection import FinalAverage
from nudg.training.trainer import Trainer

RECIPE = {
    "backbone": "mobilenetv3_large_100.ra_in1k",
    "image_size": 128,
    "freeze_bn": False,
    "batch_size": 32,
    "optimizer": "adamw",
    "lr": 1.5e-3,
    "weight_decay": 0.05,
    "lr_schedule": "cosine",
    "nu": 0.0,
    # Small convolutions gain little from bfloat16, and lose more of their accuracy.
    "precision": "float32",
}
FEWEST_STEPS, _ENOUGH_FOR_A_FEW, _MOST_PASSES = 20, 300, 60
_WARM_UP, _AVERAGED, _EVALUATIONS = 0.05, 0.25, 4
_UNTIMED_STEPS, _TIMED_STEPS = 2, 4
# Of the time that is left. The rest is for evaluations, checkpoints and saving.
_FOR_STEPS = 0.85
_ROWS_FOR_A_REFERENCE = 512


class Student:
    def __init__(
        self,
        teacher: ImageClassifier,
        backbone: Backbone,
        catalog: Catalog,
        lessons: Lessons,
        settings: RunSettings,
        compute: Compute,
    ) -> None:
        self._teacher, self._catalog, self._lessons = teacher, catalog, lessons
        self._settings, self._compute = settings, compute
        view = PlainView(settings.image_size, teacher.center_crop, teacher.levels)
        self._classroom = Classroom(lessons, catalog, teacher.view, view, backbone.config, compute)
        self._taught = np.flatnonzero(~lessons.is_held_back)
        featurizer = TunedBackbone(backbone, settings.dropout, settings.freeze_bn, compute.bfloat16)
        self._network = Network(featurizer, len(teacher.classes), settings.batch_size)
        # A random head's gradients would spoil the pretrained features.
        self._network.set_head(*map(torch.zeros_like, self._network.head.parameters()))

    def steps_until(self, deadline: float) -> int:
        """As many as fit, by the time of a few on a copy."""
        most = self._most_steps()
        if deadline == math.inf:
            return most
        trainer, times = self._trainer(copy.deepcopy(self._network), self._settings), []
        for batch in trainer.batches(range(_UNTIMED_STEPS + _TIMED_STEPS)):
            trainer.method.step(batch).item()
            times.append(time.monotonic())
        seconds = np.median(np.diff(times[_UNTIMED_STEPS - 1 :]))
        return min(most, max(FEWEST_STEPS, int(_FOR_STEPS * (deadline - times[-1]) / seconds)))

    def trainer(self, steps: int) -> Trainer:
        schedule = {
            "steps": steps,
            "lr_warmup_steps": math.ceil(_WARM_UP * steps),
            "sma_start": math.ceil((1 - _AVERAGED) * steps),
            "eval_every": math.ceil(steps / _EVALUATIONS),
        }
        trainer = self._trainer(self._network, self._settings.model_copy(update=schedule))
        trainer.selectors["final"] = FinalAverage(trainer.network, trainer.settings)
        return trainer

    def finish(self, trainer: Trainer) -> tuple[ImageClassifier, Outputs]:
        """The model, and its outputs on the held-back lessons, which had no say in it."""
        network, teacher, lessons = trainer.selectors["final"].chosen(), self._teacher, self._lessons
        places = np.flatnonzero(lessons.is_held_back)
        held = self._classroom.outputs(network, places, len(places))
        count = min(_ROWS_FOR_A_REFERENCE, rows_to_summarise(len(teacher.classes), network.width))
        plain = np.random.default_rng(0).permutation(self._taught[lessons.views[self._taught] == 0])
        taught = self._classroom.outputs(network, plain[:count], count)
        subjects = self._catalog.table["cluster"].to_numpy()[lessons.rows[taught.rows]]
        arrays = taught.features, subjects, held.features, held.logits, held.labels
        reference = Reference.of(*map(torch.from_numpy, arrays))
        # The teacher's answers are no labels, so no estimate of accuracy may rest on them.
        shares = (teacher.reference or reference).validation.label_shares
        reference.validation = dataclasses.replace(
            reference.validation, labelled=torch.tensor(0), label_shares=shares
        )
        seeing: dict[str, Any] = {"center_crop": teacher.center_crop, "levels": teacher.levels}
        model = ImageClassifier(
            network, teacher.classes, self._settings.image_size, tuning=AllWeights(), **seeing
        )
        model.reference = reference
        return model, held

    def _most_steps(self) -> int:
        images = np.count_nonzero(self._lessons.views[self._taught] == 0)
        return max(_ENOUGH_FOR_A_FEW, math.ceil(_MOST_PASSES * images / self._settings.batch_size))

    def _trainer(self, network: Network, settings: RunSettings) -> Trainer:
        facts = RunFacts(1, False, False, True, True, settings.batch_size, settings.steps)
        penalty = NuclearNormPenalty(settings.nu, settings.nu_delay, whole_batch=False)
        context = Context(facts, 0, settings.lr, 0.0, penalty, partial(make_optimizer, settings))
        # A small site, or a class that is rare at one, is drawn more often than its share.
        domains = self._catalog.table["domain"].to_numpy()[self._lessons.rows]
        kinds = pd.DataFrame({"domain": domains, "answer": self._lessons.logits.argmax(1)})
        strata = kinds.groupby(["domain", "answer"]).ngroup().to_numpy()
        sampler = Sampler([self._taught], strata, settings, np.float_power(np.bincount(strata), -0.5))
        method = ERM(network, ERM.Settings(), context)
        return Trainer(method, self._classroom, sampler, self._classroom, settings, self._compute)
