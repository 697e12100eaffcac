"""What a saved model's config.json holds."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from nudg.base.errors import DamagedError, UsageError
from nudg.base.files import read_document
from nudg.models.backbones.repository import sha256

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
    levels: dict[str, Annotated[list[float], AfterValidator(_black_then_white)]] | None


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
    """A way of tuning adds its own keys."""

    kind: str
    tune: str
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
        precision: What `auto` means for it.
        sha256: The checksum of each binary file, by name.
        cached_as: The frozen backbone's name in the feature cache, under a digest of this very model.
        fingerprint: Of a user's own network.
    """

    backbone: _Backbone
    classes: list[str] = Field(min_length=1)
    preprocessing: Annotated[ImagePreprocessing | ArrayPreprocessing, BeforeValidator(_preprocessing)]
    network: _Network
    temperature: _Positive
    precision: Literal["auto", "float32"]
    sha256: dict[str, str]
    fingerprint: list[Response] = []
    cached_as: dict[str, str] = {}


def read_config(path: Path) -> ModelConfig:
    return ModelConfig.model_validate(read_document(path, ModelConfig))


def verify(file: Path, config: ModelConfig) -> None:
    if not file.is_file():
        raise UsageError(f"The model in {file.parent} is damaged or incomplete: it has no {file.name}.")
    if file.name in config.sha256 and sha256(file) != config.sha256[file.name]:
        raise damaged(file, "its checksum is not the one in config.json")


def damaged(path: Path, cause: str) -> DamagedError:
    return DamagedError(f"{path} is damaged ({cause.rstrip('.')}). Restore it from a copy, or train again.")
