"""What `compile=on` needs of a run and of its machine."""

import importlib.util
import os
import shutil
import sysconfig
from pathlib import Path

import torch

from nudg.base.errors import UsageError
from nudg.methods.method import Method
from nudg.models.tuning.tuning import find_tuning
from nudg.settings import RunSettings


def check_compilable(settings: RunSettings, method: type[Method]) -> None:
    """A compiled graph runs no hooks that come later, and can be differentiated only once."""
    is_plain = method.step is Method.step and "stages" not in method.needs
    if settings.compile == "on" and not (is_plain and find_tuning(settings.tune).trains_backbone):
        raise UsageError(
            f"{method.name} with --tune {settings.tune} cannot be compiled: that needs --tune all, and a "
            "method that makes one plain pass through the backbone. Drop --set compile=on."
        )


def should_compile(settings: RunSettings, device: torch.device) -> bool:
    if settings.compile == "on" and not _has_compiler(device):
        raise UsageError(
            "compile=on needs a C++ compiler and Python's headers, and on a GPU Triton too. Install them, "
            "or drop the setting."
        )
    return settings.compile == "on"


def _has_compiler(device: torch.device) -> bool:
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        return False
    if device.type == "cuda":
        has_triton = importlib.util.find_spec("triton") is not None
        is_supported = torch.cuda.get_device_capability(device)[0] >= 7
        return has_triton and is_supported and bool(shutil.which(os.environ.get("CC", "gcc")))
    return bool(shutil.which(os.environ.get("CXX", "g++")))
