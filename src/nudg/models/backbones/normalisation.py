"""What a Transformers model expects of its pixels, found by showing flat colours to its image processor.

Processors rescale, shift, normalise and swap channels under many settings, so their output is the one
description that holds for all of them.
"""

import json
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import transformers
from numpy.typing import NDArray
from PIL import Image

from nudg.base.errors import UsageError, first_line
from nudg.base.progress import log
from nudg.models.backbones.backbone import IMAGENET_MEAN, IMAGENET_STD
from nudg.models.backbones.repository import PROCESSORS

# These are published with ImageNet's statistics, which are not the defaults of the processors they use.
_TRAINED_AS_ON_IMAGENET = {
    *("convnext", "convnextv2", "cvt", "deit", "dinov2", "dinov2_with_registers", "dinov3_convnext"),
    *("focalnet", "hiera", "regnet", "resnet", "swin", "swinv2", "vit_mae", "vit_msn"),
}
_PROBE = (40, 120, 220)


class Normalisation(NamedTuple):
    """`mean` and `std` are for RGB in [0, 1]. With `is_bgr` the channels are reversed afterwards."""

    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    is_bgr: bool = False


def find_normalisation(name: str, folder: Path, model_type: str, pretrained: bool) -> Normalisation:
    if model_type == "timm_wrapper" or _has_processor(folder):
        try:
            return _measure(transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False))
        except Exception as error:  # Processors raise whatever their arithmetic does.
            raise UsageError(
                f"Cannot follow the image processor of {name}: {first_line(error)} "
                f"Correct its {PROCESSORS[0]}, or choose another --backbone."
            ) from error
    usual = _usual(model_type)
    if not pretrained:  # Untrained weights expect nothing.
        return usual or Normalisation()
    if usual is None:
        raise UsageError(
            f"{name} has no {PROCESSORS[0]}, and a {model_type} model has no usual normalisation. "
            "Save the model's image processor beside its weights."
        )
    _warn_once(
        f"{name} has no {PROCESSORS[0]}, so images are normalised as is usual for {model_type}: "
        f"mean {usual.mean}, standard deviation {usual.std}."
    )
    return usual


def naive_normalisation(folder: Path) -> Normalisation:
    """The stated mean and standard deviation, whatever else the processor does, or else ImageNet's."""
    if not _has_processor(folder):
        return Normalisation()
    stated = transformers.ImageProcessingMixin.get_image_processor_dict(folder)[0]
    return Normalisation(
        tuple(stated.get("image_mean", IMAGENET_MEAN)), tuple(stated.get("image_std", IMAGENET_STD))
    )


def _has_processor(folder: Path) -> bool:
    own, shared = (folder / name for name in PROCESSORS)
    return own.is_file() or (shared.is_file() and "image_processor" in json.loads(shared.read_bytes()))


def _usual(model_type: str) -> Normalisation | None:
    if model_type in _TRAINED_AS_ON_IMAGENET:
        return Normalisation()
    whole = model_type.removesuffix("_vision_model")  # A vision tower takes what its whole model does.
    family = transformers.CONFIG_MAPPING[whole if whole in transformers.CONFIG_MAPPING else model_type]
    if family not in transformers.IMAGE_PROCESSOR_MAPPING:
        return None
    kinds = transformers.IMAGE_PROCESSOR_MAPPING[family]
    kinds = kinds.values() if isinstance(kinds, dict) else kinds  # A tuple in early versions.
    return _measure(next(filter(None, kinds))())


def _measure(processor: Any) -> Normalisation:
    black, white, probe = (_output(processor, colour) for colour in ((0, 0, 0), (255, 255, 255), _PROBE))
    for is_bgr in (False, True):
        order = slice(None, None, -1 if is_bgr else 1)
        std = 1 / (white - black)[order]
        mean = -black[order] * std
        if np.allclose(probe[order] * std + mean, np.divide(_PROBE, 255), atol=1e-3) and (std > 0).all():
            stated_mean, stated_std = (getattr(processor, key, None) for key in ("image_mean", "image_std"))
            return Normalisation(_tidy(mean, stated_mean), _tidy(std, stated_std), is_bgr)
    raise ValueError("It does more to colours than scale and shift them.")


def _output(processor: Any, colour: tuple[int, int, int]) -> NDArray[np.float64]:
    pixels = processor(Image.new("RGB", (64, 64), colour), return_tensors="pt")["pixel_values"][0].double()
    if pixels.ndim == 2:  # Rows of patches, with the channels last.
        return pixels[0, :3].numpy()
    return pixels[:, pixels.shape[1] // 2, pixels.shape[2] // 2].numpy()


def _tidy(measured: NDArray[np.float64], stated: Any) -> tuple[float, ...]:
    """Without float32's rounding, so that every machine stores the same numbers."""
    if stated is not None and np.allclose(measured, stated, rtol=0, atol=1e-5):
        return tuple(np.broadcast_to(stated, 3).astype(float).tolist())
    return tuple(float(f"{value + 0:.6g}") for value in measured)


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)
