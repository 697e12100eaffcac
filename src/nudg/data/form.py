"""What a data set's examples are."""

import math
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Form:
    """
    Attributes:
        kind: `images`, which nudg decodes and augments; `features`, the rows of a file; or `tensors`, which
            torch Datasets give.
        shape: Of one example that is no image. `dtype` is its type, as torch names it.
        is_embedding: Whether `nudg embed` made these features, so that they are what an adapter reads.
    """

    kind: Literal["images", "features", "tensors"] = "images"
    shape: tuple[int, ...] = ()
    dtype: str = "float32"
    is_embedding: bool = False

    def __str__(self) -> str:
        if self.kind == "tensors":
            return f"{self.dtype} tensors of shape {self.shape}"
        return "images" if self.is_images else f"rows of {self.shape[0]} features"

    @property
    def is_images(self) -> bool:
        return self.kind == "images"

    @property
    def is_vectors(self) -> bool:
        return len(self.shape) == 1 and "float" in self.dtype

    @property
    def is_pictures(self) -> bool:
        """Whether a network for images can take them."""
        return self.is_images or (len(self.shape) == 3 and self.shape[0] == 3)

    @property
    def noun(self) -> str:
        return "image" if self.is_images else "example"

    def size(self, image_size: int) -> int:
        """An example's pixels, or else its numbers."""
        if self.is_images:
            return image_size**2
        return math.prod(self.shape[1:] if self.is_pictures else self.shape)


IMAGES = Form()
