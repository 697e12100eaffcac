"""What a way of tuning decides: which part of a backbone is frozen and cached, and what is trained."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, ClassVar

from torch import Tensor

from nudg.base.discovery import named_beside
from nudg.base.errors import unknown
from nudg.data.form import IMAGES, Form
from nudg.models.backbones.backbone import Backbone
from nudg.models.backbones.lookup import fetch_backbone, fetch_own
from nudg.models.backbones.own import OwnNetwork
from nudg.models.featurizers import Featurizer
from nudg.models.networks import Network
from nudg.settings import RunSettings


class Tuning(ABC):
    """A subclass with a `name`, in any file of this folder, is a choice for `--tune`.

    Attributes:
        description: For the model card.
        defaults: Its settings under the nudg protocol.
        trains_backbone: Whether the featurizer takes the examples themselves, augmented. If not, it takes
            the cached output of `frozen_part`, and cannot serve methods that need images or feature maps.
        takes_any_features: Whether it can do without a backbone, on a file of features.
        is_light: Whether a step is so small that it trains on one thread, and many jobs share a device.
    """

    name: ClassVar[str]
    description: ClassVar[str]
    defaults: ClassVar[Mapping[str, Any]]
    trains_backbone: ClassVar[bool]
    takes_any_features: ClassVar[bool] = False
    is_light: ClassVar[bool] = False

    def load_backbone(
        self, settings: RunSettings, form: Form = IMAGES, own: OwnNetwork | None = None
    ) -> Backbone:
        options = self.backbone_options(settings)
        if own:
            return fetch_own(own, form, settings.image_size, options.get("seed", 0))
        options |= {"pretrained": settings.pretrained, "is_naive": settings.naive_preprocessing}
        return fetch_backbone(settings.backbone, settings.image_size, form=form, **options)

    def backbone_options(self, settings: RunSettings) -> dict[str, Any]:
        """For `fetch_backbone`. Without a `seed`, an untrained backbone is the same in every run."""
        return {}

    def frozen_part(self, settings: RunSettings, backbone: Backbone) -> Backbone:
        """What is run once for each image, unless it `trains_backbone`."""
        return backbone

    def for_users(self, network: Network, backbone: Backbone) -> tuple[Network, Backbone | None]:
        """A trained network as it is saved, and any frozen backbone that goes before it."""
        return network, None if self.trains_backbone else backbone

    def for_inputs(self, saved: Network, fresh: Network) -> Network:
        """A saved network in the form that takes a run's inputs, as the run's `fresh` one does."""
        return saved

    def cache_key(self, settings: RunSettings) -> object:
        """Whatever changes the frozen part's output, beside the weights, the images and the precision."""
        rules = 1 if settings.naive_preprocessing else 2  # Raise the latter when the features change.
        return self.name, self.backbone_options(settings), settings.pretrained, rules

    @abstractmethod
    def featurizer(
        self, settings: RunSettings, backbone: Callable[[], Backbone], sample: Callable[[], Tensor]
    ) -> Featurizer:
        """The part to train. `sample` gives some training inputs. Each takes seconds, and may be left."""

    def shape(self, featurizer: Featurizer) -> dict[str, Any]:
        """What a saved model must hold for `rebuild`."""
        return {}

    @abstractmethod
    def rebuild(self, backbone: Backbone, shape: Mapping[str, Any]) -> Featurizer:
        """The featurizer of a saved model, whose weights are yet to be loaded."""


@cache
def find_tuning(name: str) -> Tuning:
    if name not in (tunings := named_beside(Tuning)):
        raise unknown("way of tuning", name, tunings)
    return tunings[name]()
