"""What models of formats 1 and 2 have in place of today's binary files and checks. See `base/upgrade.py`."""

import importlib.metadata
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from nudg.base.errors import UsageError
from nudg.base.files import read_document
from nudg.base.progress import log
from nudg.data.cache.store import Keys
from nudg.models.backbones.own import LAYERS, OwnNetwork
from nudg.models.model_config import ModelConfig, damaged, verify
from nudg.monitoring.validation import confidence_threshold


def upgraded_reference(stored: dict[str, Tensor]) -> dict[str, Tensor]:
    """Format 2's has every validation example's values, and does not say how far away its checks lay."""
    if "right" not in stored:
        return stored
    right, errors = stored["right"], stored["errors"]
    return stored | {
        "count": torch.tensor(len(right)),
        "labelled": torch.tensor(len(right)),
        "support": torch.tensor([len(right)]),
        "accuracy": right.mean(),
        "threshold": confidence_threshold(stored["confidences"], right),
        "answer_shares": stored["class_shares"],
        "label_shares": stored["class_shares"],
        "spacing": torch.tensor(0.0),
        "checks": torch.stack([torch.ones_like(errors), torch.ones_like(errors), errors], 1),
    }


def listed_digests(folder: Path, config: ModelConfig) -> Keys | None:
    """Of the examples that trained or chose the model, unless its owner has deleted them."""
    if not (file := folder / "seen.npy").is_file():
        return None
    verify(file, config)
    try:
        seen = np.load(file, allow_pickle=False)
    except Exception as error:  # A broken header reaches Python's parser, which has errors of its own.
        raise damaged(file, "it is not a whole NumPy array") from error
    if seen.dtype != np.uint64 or not np.array_equal(seen, np.unique(seen)):
        raise damaged(file, "it is not a sorted list of digests")
    return seen


def require_same_layers(own: OwnNetwork, config: ModelConfig, file: Path) -> None:
    """Format 2 has no fingerprint, but a digest of the layers as they print, which changes with torch."""
    if config.backbone.arguments.get(LAYERS, own.layers) == own.layers:
        return
    run = file.parent.parent / "settings.json"
    versions = read_document(run).get("versions", {}) if run.is_file() else {}
    if versions.get("torch") == importlib.metadata.version("torch"):
        raise UsageError(
            f"{own.name} is not the network that {file.parent} was trained with. The weights fit, but its "
            "layers, their names or their arguments differ. Give the network as it was then. If only a name "
            f'has changed, delete "{LAYERS}" from {file}.'
        )
    log.warning(
        "Either %s or the version of torch has changed since %s was trained, and a model of its format "
        "cannot tell which. Check it with `nudg evaluate`.",
        own.name,
        file.parent,
    )
