"""Whether a run's backbone goes through torch.compile."""

import importlib.util
import os
import shutil
import sysconfig
from pathlib import Path

import torch

from nudg.base.errors import UsageError
from nudg.methods.method import Method
from nudg.models.featurizers import Compiling
from nudg.models.tuning.tuning import find_tuning
from nudg.settings import RunSettings

# Pixels in a run: a little under the paper's 5,001 steps of 96 images. By estimate, compiling saves such a
# run about as long as it takes, and later runs reuse the compiled kernels.
_WORTH_COMPILING = 2 * 10**10


def check_compilable(settings: RunSettings, method: type[Method]) -> None:
    if settings.compile == "on" and not _is_compilable(settings, method):
        raise UsageError(
            f"{method.name} with --tune {settings.tune} cannot be compiled: that needs --tune all, and a "
            "method that makes one plain pass through the backbone. Drop --set compile=on."
        )


def should_compile(
    settings: RunSettings, method: type[Method], domains: int, device: torch.device
) -> Compiling:
    """It goes by the whole run's length, so that a resumed run decides as it did at first."""
    if settings.compile == "on" and not _has_compiler(device):
        raise UsageError(
            "compile=on needs a C++ compiler and Python's headers, and on a GPU Triton too. Install them, "
            "or drop the setting."
        )
    if settings.compile != "auto":
        return "or fail" if settings.compile == "on" else False
    pixels = settings.steps * domains * settings.batch_size * settings.image_size**2
    return (
        device.type == "cuda"  # A CPU's time goes to convolutions, which compiling leaves as they are.
        and pixels >= _WORTH_COMPILING
        and _is_compilable(settings, method)
        and not method.plugin_code  # It may take gradients in ways that a compiled graph cannot.
        and _has_compiler(device)
    )


def _is_compilable(settings: RunSettings, method: type[Method]) -> bool:
    """A compiled graph runs no hooks that come later, and can be differentiated only once."""
    has_backbone = find_tuning(settings.tune).trains_backbone
    return has_backbone and method.step is Method.step and "stages" not in method.needs


def _has_compiler(device: torch.device) -> bool:
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        return False
    if device.type == "cuda":
        has_triton = importlib.util.find_spec("triton") is not None
        is_supported = torch.cuda.get_device_capability(device)[0] >= 7
        return has_triton and is_supported and bool(shutil.which(os.environ.get("CC", "gcc")))
    return bool(shutil.which(os.environ.get("CXX", "g++")))
