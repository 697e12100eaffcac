"""An image with alterations that follow from its content alone, so that every run can share it."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from nudg.base.seeds import digest, stream
from nudg.data.altered.alterations import ALTERATIONS
from nudg.data.altered.stresses import STRESSES
from nudg.data.checks.facts import identify
from nudg.data.images.decoding import Encoded, Pixels
from nudg.data.images.levels import Levels
from nudg.data.images.views import PlainView

_ALL = ALTERATIONS | {name: (1.0, stress) for name, stress in STRESSES.items()}
# Raise it when an alteration changes, since the cache knows a view by its name.
_VERSION = 1


@dataclass(frozen=True)
class AlteredView:
    """
    Attributes:
        among: The names of the alterations that it may make, or of one stress.
        number: Views that differ only in this draw differently.
    """

    plain: PlainView
    among: tuple[str, ...]
    number: int = 0

    @property
    def name(self) -> str:
        return f"{self.plain.name}, altered by {self.among} in view {self.number}, version {_VERSION}"

    @property
    def levels(self) -> Levels:
        return self.plain.levels

    def made_to(self, identity: int) -> list[str]:
        """The alterations that the image with this digest gets."""
        return [name for name in self.among if stream(identity, self.number, name).random() < _ALL[name][0]]

    def __call__(self, source: Encoded) -> Pixels:
        content, identity = identify(source)
        image = Image.fromarray(self.plain(content))
        for name in self.made_to(identity):
            image = _ALL[name][1](image, stream(identity, self.number, f"amount of {name}"))
        return np.asarray(image)


SquareView = PlainView | AlteredView


@dataclass(frozen=True)
class ResizedView:
    """What another view shows, for a network that takes smaller images."""

    view: SquareView
    side: int

    @property
    def name(self) -> str:
        return f"resized-{digest(f'{self.view.name}, {self.side}'):016x}"

    @property
    def levels(self) -> Levels:
        return self.view.levels

    def __call__(self, source: Encoded) -> Pixels:
        image = Image.fromarray(self.view(source))
        return np.asarray(image.resize((self.side, self.side), Image.Resampling.LANCZOS))
