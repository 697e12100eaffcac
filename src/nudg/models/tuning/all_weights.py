"""`--tune all`: the whole backbone is trained, on augmented images."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from torch import Tensor

from nudg.models.backbones.backbone import Backbone
from nudg.models.backbones.small_maps import use_small_map_convolutions
from nudg.models.featurizers import Featurizer, TunedBackbone
from nudg.models.tuning.tuning import Tuning
from nudg.settings import RunSettings


class AllWeights(Tuning):
    name = "all"
    description = "all weights tuned"
    defaults: ClassVar = {"backbone": "resnet50.a1_in1k", "steps": 2001, "eval_every": 100, "augment": "auto"}
    trains_backbone = True

    def backbone_options(self, settings: RunSettings) -> dict[str, Any]:
        return {"seed": settings.weight_seed("featurizer")}

    def featurizer(
        self, settings: RunSettings, backbone: Callable[[], Backbone], sample: Callable[[], Tensor]
    ) -> Featurizer:
        if backbone().takes_channels_last:
            use_small_map_convolutions(backbone())
        return TunedBackbone(
            backbone(), settings.dropout, settings.freeze_bn, settings.precision == "bfloat16"
        )

    def rebuild(self, backbone: Backbone, shape: Mapping[str, Any]) -> Featurizer:
        return TunedBackbone(backbone)
