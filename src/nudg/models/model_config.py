"""What a saved model's config.json holds."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from nudg.base.errors import DamagedError
from nudg.base.files import read_document

_Count = Annotated[int, Field(gt=0)]
_Positive = Annotated[float, Field(gt=0)]


def _black_then_white(levels: list[float]) -> list[float]:
    if len(levels) != 2 or levels[0] >= levels[1]:
        raise ValueError("it should be a black level and a higher white one")
    return levels


class _Part(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False)


class _Backbone(_Part):
    name: str
    library: Literal["timm", "transformers", "nudg", "user"]
    arguments: dict[str, Any]
    mean: list[float] = Field(min_length=3, max_length=3)
    std: list[_Positive] = Field(min_length=3, max_length=3)
    licence: str | None


class ImagePreprocessing(_Part):
    image_size: _Count
    center_crop: float = Field(gt=0, le=1)
    levels: dict[str, Annotated[list[float], AfterValidator(_black_then_white)]] | None = None


class ArrayPreprocessing(_Part):
    kind: Literal["features", "tensors"]
    shape: list[_Count]
    dtype: str = Field(pattern=r"^(bool|(u?int|b?float|complex)\d+)$")
    is_scaled: bool


def _preprocessing(stored: Any) -> Any:
    """Choose by hand, so that an error names the key that is wrong, and not every alternative."""
    is_arrays = isinstance(stored, dict) and "kind" in stored
    return (ArrayPreprocessing if is_arrays else ImagePreprocessing).model_validate(stored)


class _Network(_Part, extra="allow"):
    """A way of tuning adds its own keys. Format 1 names none, but has a width only for an adapter."""

    kind: str
    tune: str | None = None
    adapter_width: _Count | None = None
    batch_size: _Count


class Response(_Part):
    """To synthetic inputs from `low` to `high`. The same network's lies within `tolerance` of `values`."""

    low: int
    high: int
    values: list[float]
    tolerance: float


class ModelConfig(_Part):
    """
    Attributes:
        sha256: The checksum of each binary file, by name. Format 1 has none.
        cached_as: The frozen backbone's name in the feature cache, under a digest of this very model.
        fingerprint: Of a user's own network. Formats 1 and 2 have none.
    """

    backbone: _Backbone
    classes: list[str] = Field(min_length=1)
    preprocessing: Annotated[ImagePreprocessing | ArrayPreprocessing, BeforeValidator(_preprocessing)]
    network: _Network
    temperature: _Positive
    sha256: dict[str, str] = {}
    fingerprint: list[Response] = []
    cached_as: dict[str, str] = {}


def read_config(path: Path) -> ModelConfig:
    return ModelConfig.model_validate(read_document(path, ModelConfig))


def damaged(path: Path, cause: str) -> DamagedError:
    return DamagedError(f"{path} is damaged ({cause.rstrip('.')}). Restore it from a copy, or train again.")
