"""Build the parts of a run from its plan."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from nudg.base.device import Compute, memory_format
from nudg.base.errors import UsageError
from nudg.base.seeds import seed_hash, stream
from nudg.data.catalog import Catalog
from nudg.data.splits import Splits, split_catalog, union
from nudg.methods.method import Batch, Context, Method
from nudg.methods.warm_start import WarmStart
from nudg.models.backbone import Backbone
from nudg.models.backbones import fetch_backbone
from nudg.models.featurizers import Adapter, Featurizer, TunedBackbone
from nudg.nuclear import NuclearNormPenalty
from nudg.training.compiling import should_compile
from nudg.training.examiner import Examiner
from nudg.training.feed import STEPS_AHEAD, StreamedFeed
from nudg.training.inputs import FeatureInputs, ImageInputs, Inputs
from nudg.training.plan import Plan
from nudg.training.sampling import Sampler
from nudg.training.settings import RunSettings

_STANDARDISING_SAMPLE = 8192
_FEWEST_STAGES = 4


def split_for(plan: Plan, catalog: Catalog) -> Splits:
    settings = plan.settings
    return split_catalog(
        catalog,
        plan.targets,
        plan.sources,
        trial=plan.trial,
        holdout_fraction=settings.holdout_fraction,
        stratified=settings.protocol == "nudg",
        is_rehearsal=plan.is_rehearsal,
    )


def tuned_backbone(plan: Plan) -> Backbone:
    settings = plan.settings
    backbone = fetch_backbone(settings.backbone, settings.image_size, pretrained=settings.pretrained)
    require_stages(plan, backbone)
    return backbone


def require_stages(plan: Plan, backbone: Backbone) -> None:
    if "stages" in plan.method_type.needs and len(backbone.stages) < _FEWEST_STAGES:
        raise UsageError(
            f"{plan.method.base} needs a backbone with convolutional stages, and "
            f"{plan.settings.backbone} has none. Use a ResNet, such as --backbone resnet50.a1_in1k."
        )


class Assembly:
    """The data, the network and the method of one training, at step 0."""

    def __init__(self, plan: Plan, catalog: Catalog, splits: Splits, compute: Compute) -> None:
        self.plan, self.catalog, self.splits, self.compute = plan, catalog, splits, compute
        settings = self.settings = plan.settings
        self._init_seed = settings.seed if settings.init_seed is None else settings.init_seed
        featurizer, self.inputs = self._featurizer_and_inputs()
        self.examiner = Examiner(catalog, splits, self.inputs, settings)
        self._sampler = Sampler(list(splits.train.values()), self.examiner.labels, settings)

        # Helper networks are drawn last, so that the methods of a trial start from the same weights.
        compute.seed(seed_hash(self._init_seed, "head"))
        method_type = plan.method_type
        self.network = method_type.network_type(featurizer, len(splits.classes), settings.batch_size)
        penalty = NuclearNormPenalty(settings.nu, settings.nu_delay)
        context = Context(
            plan.situation,
            len(catalog.groups),
            settings.lr,
            settings.weight_decay,
            penalty,
            OptimizerMaker(settings),
        )
        self.method: Method = method_type(self.network, method_type.Settings.checked(plan.own), context)
        self.method.to(compute.device, memory_format=memory_format(compute.device)).train()  # type: ignore[call-overload]
        probing = OptimizerMaker(settings.model_copy(update={"lr": settings.warm_start_lr or settings.lr}))
        self.warm_start = WarmStart(self.network, None, dataclasses.replace(context, make_optimizer=probing))

    def batch(self, step: int) -> Batch:
        rows, seed, send = self._sampler(step), self.settings.seed, self.compute.send
        if isinstance(feed := self.inputs.training_feed, StreamedFeed):
            feed.expect(self._sampler(step + STEPS_AHEAD))
        inputs = self.inputs(rows, stream(seed, step, "augmentation"))
        labels, groups = send(self.examiner.labels[rows]), send(self.examiner.groups[rows])
        return Batch(inputs, labels, groups, len(self.splits.train), step, stream(seed, step, "method"))

    def training_inputs(self) -> Iterator[Tensor]:
        return (self.batch(step).inputs for step in itertools.count())

    def _featurizer_and_inputs(self) -> tuple[Featurizer, Inputs]:
        settings, compute = self.settings, self.compute
        if settings.tune == "all":
            compute.seed(seed_hash(self._init_seed, "featurizer"))
            backbone = tuned_backbone(self.plan)
            tuned = TunedBackbone(backbone, settings.dropout, settings.freeze_bn, compute.bfloat16)
            tuned.compiles = should_compile(
                settings, self.plan.method_type, len(self.splits.train), compute.device
            )
            return tuned, ImageInputs(self.catalog, self.splits, settings, compute, backbone.blueprint)
        inputs = FeatureInputs(self.catalog, self.splits, settings, compute)
        rows = union(self.splits.train)
        sample = inputs(np.random.default_rng(0).permutation(rows)[:_STANDARDISING_SAMPLE]).cpu()
        compute.seed(seed_hash(self._init_seed, "featurizer"))
        adapter = Adapter(sample.shape[1], settings.adapter_width, settings.adapter_dropout, settings.dropout)
        adapter.standardise_like(sample)
        return adapter, inputs


@dataclasses.dataclass(frozen=True)
class OptimizerMaker:
    """The run's optimizer, fused. An override of None keeps the run's value."""

    settings: RunSettings

    def __call__(self, parameters: Iterable[Tensor], **overrides: Any) -> Optimizer:
        options: dict[str, Any] = {
            "lr": self.settings.lr,
            "weight_decay": self.settings.weight_decay,
            "fused": True,
        }
        options |= {name: value for name, value in overrides.items() if value is not None}
        trainable = [parameter for parameter in parameters if parameter.requires_grad]
        if self.settings.optimizer == "adam":
            return torch.optim.Adam(trainable, **options)
        momentum, _ = options.pop("betas", (0.9, None))
        return torch.optim.SGD(trainable, momentum=momentum, **options)
