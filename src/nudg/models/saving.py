"""The model folder: weights, configuration and card. It loads offline, and holds no pickle."""

import dataclasses
import os
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from nudg.base.device import choose_compute
from nudg.base.errors import UsageError, first_line
from nudg.base.files import atomic_write, read_document, remove_partial_files, write_document, write_text
from nudg.data.store import Keys
from nudg.models.backbone import Blueprint
from nudg.models.backbones import rebuild_backbone
from nudg.models.classifier import Classifier
from nudg.models.featurizers import Adapter, TunedBackbone
from nudg.models.networks import NETWORKS

WEIGHTS, CONFIG, CARD, SEEN = "model.safetensors", "config.json", "README.md", "seen.npy"


def save_model(model: Classifier, folder: Path, card: str, seen: Keys) -> None:
    """`seen` are the digests of the images that trained or chose the model."""
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in model.state_dict().items()}
    remove_partial_files(folder)
    with atomic_write(folder / WEIGHTS) as file:
        file.write(safetensors.torch.save(tensors))
    with atomic_write(folder / SEEN) as file:
        np.save(file, np.unique(seen))
    write_text(folder / CARD, card)
    config = {
        "backbone": dataclasses.asdict(model.blueprint),
        "classes": model.classes,
        "preprocessing": {"image_size": model.image_size, "center_crop": model.center_crop},
        "network": {
            "kind": model.network.kind,
            "adapter_width": None if model.frozen is None else model.network.featurizer.width,
            "batch_size": model.network.batch_size,
        },
        "temperature": model.temperature,
    }
    write_document(folder / CONFIG, config)


def find_model(path: str | os.PathLike[str]) -> Path:
    """The model folder, given it or the run folder that holds it."""
    folder = Path(path).expanduser()
    for candidate in (folder, folder / "model"):
        if (candidate / CONFIG).is_file():
            return candidate
    if (folder / "result.json").is_file():
        raise UsageError(f"The run in {folder} kept no model. `nudg compare` keeps them with --keep-models.")
    if (folder / "settings.json").is_file():
        raise UsageError(f"The run in {folder} is unfinished. Repeat its command to finish it.")
    raise UsageError(f"There is no model in {folder}. Give the folder that `nudg train` wrote.")


def load(path: str | os.PathLike[str], device: str = "cpu") -> Classifier:
    """Open a model folder, or the run folder that holds one. The model is in evaluation mode."""
    folder = find_model(path)
    compute = choose_compute(device)
    config = read_document(folder / CONFIG)
    try:
        shape, preprocessing = config["network"], config["preprocessing"]
        # Building draws initial weights, which must not shift the caller's random numbers.
        with torch.random.fork_rng([]):
            backbone = rebuild_backbone(Blueprint(**config["backbone"]), preprocessing["image_size"])
            width = shape["adapter_width"]
            featurizer = Adapter(backbone.width, width) if width else TunedBackbone(backbone)
            network = NETWORKS[shape["kind"]](featurizer, len(config["classes"]), shape["batch_size"])
        frozen = backbone if width else None
        model = Classifier(
            network, config["classes"], frozen=frozen, temperature=config["temperature"], **preprocessing
        )
        model.load_state_dict(safetensors.torch.load_file(folder / WEIGHTS))
    except (OSError, KeyError, TypeError, RuntimeError, safetensors.SafetensorError) as error:
        raise UsageError(f"The model in {folder} is damaged or incomplete: {first_line(error)}") from error
    return model.to(compute.device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]


def seen_images(path: str | os.PathLike[str]) -> Keys:
    file = find_model(path) / SEEN
    return np.load(file, allow_pickle=False) if file.is_file() else np.empty(0, np.uint64)
