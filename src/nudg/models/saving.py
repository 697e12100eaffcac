"""The model folder: weights, configuration and card. It loads offline, and holds no pickle."""

import dataclasses
import os
import textwrap
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from nudg.base.device import choose_compute, memory_format
from nudg.base.errors import UsageError, first_line
from nudg.base.files import atomic_write, remove_partial_files, write_document, write_text
from nudg.data.cache.store import Keys
from nudg.models.backbones.backbone import Backbone, Blueprint, first_not_finite
from nudg.models.backbones.lookup import rebuild_backbone
from nudg.models.backbones.repository import sha256
from nudg.models.classifier import Classifier
from nudg.models.model_config import ModelConfig, damaged, read_config
from nudg.models.networks import NETWORKS
from nudg.models.tuning.tuning import Tuning, find_tuning

WEIGHTS, CONFIG, CARD, SEEN = "model.safetensors", "config.json", "README.md", "seen.npy"


def save_model(model: Classifier, tuning: Tuning, folder: Path, card: str, seen: Keys) -> None:
    """`seen` are the digests of the images that trained or chose the model."""
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in _lasting_state(model).items()}
    remove_partial_files(folder)
    with atomic_write(folder / WEIGHTS) as file:
        file.write(safetensors.torch.save(tensors))
    with atomic_write(folder / SEEN) as file:
        np.save(file, np.unique(seen))
    write_text(folder / CARD, card)
    config = {
        "backbone": dataclasses.asdict(model.blueprint),
        "classes": model.classes,
        "preprocessing": {
            "image_size": model.image_size,
            "center_crop": model.center_crop,
            "levels": model.levels,
        },
        "network": {
            "kind": model.network.kind,
            "batch_size": model.network.batch_size,
            "tune": tuning.name,
            "adapter_width": None,
            **tuning.shape(model.network.featurizer),
        },
        "temperature": model.temperature,
        "sha256": {name: sha256(folder / name) for name in (WEIGHTS, SEEN)},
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
    config = read_config(folder / CONFIG)
    weights = _read_weights(folder / WEIGHTS, config)
    try:
        # Building draws initial weights, which must not shift the caller's random numbers.
        with torch.random.fork_rng([]):
            model = _build(config)
    except Exception as error:  # Each library has its own errors for arguments that it cannot use.
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else first_line(error)
        raise UsageError(
            f"Cannot build the model that {folder / CONFIG} describes ({cause.rstrip('.')}). The file is "
            "damaged, or the backbone needs a newer version of its library."
        ) from error
    try:
        model.load_state_dict(weights)
    except (RuntimeError, KeyError) as error:
        cause = textwrap.shorten(str(error).split("\n", 1)[-1], 200)
        raise UsageError(
            f"The model in {folder} is damaged: {WEIGHTS} does not fit {CONFIG}. {cause}"
        ) from error
    layout = memory_format(compute.device)
    return model.to(compute.device, memory_format=layout).eval()  # type: ignore[call-overload]


def seen_images(path: str | os.PathLike[str]) -> Keys:
    file = find_model(path) / SEEN
    config = read_config(file.with_name(CONFIG))
    if not file.is_file() and SEEN not in config.sha256:
        return np.empty(0, np.uint64)
    _verify(file, config)
    try:
        seen = np.load(file, allow_pickle=False)
    except Exception as error:  # A broken header reaches Python's parser, which has errors of its own.
        raise damaged(file, "it is not a whole NumPy array") from error
    if seen.dtype != np.uint64 or not np.array_equal(seen, np.unique(seen)):
        raise damaged(file, "it is not a sorted list of digests")
    return seen


def _lasting_state(model: Classifier) -> dict[str, torch.Tensor]:
    state = model.state_dict()
    for place, module in model.named_modules():
        if isinstance(module, Backbone):
            state = {name: tensor for name, tensor in state.items() if not name.startswith(f"{place}.")}
            state |= {f"{place}.{name}": tensor for name, tensor in module.lasting_state().items()}
    return state


def _build(config: ModelConfig) -> Classifier:
    backbone = rebuild_backbone(Blueprint(**dict(config.backbone)), config.preprocessing.image_size)
    tuning = find_tuning(config.network.tune or ("adapter" if config.network.adapter_width else "all"))
    featurizer = tuning.rebuild(backbone, config.network.model_dump())
    network = NETWORKS[config.network.kind](featurizer, len(config.classes), config.network.batch_size)
    frozen = tuning.frozen_part(backbone)
    return Classifier(
        network, config.classes, frozen=frozen, temperature=config.temperature, **dict(config.preprocessing)
    )


def _read_weights(file: Path, config: ModelConfig) -> dict[str, torch.Tensor]:
    _verify(file, config)
    try:
        weights = safetensors.torch.load_file(file)
    except (OSError, safetensors.SafetensorError) as error:
        raise damaged(file, first_line(error)) from error
    if broken := first_not_finite(weights):
        raise damaged(file, f"{broken} holds numbers that are not finite")
    return weights


def _verify(file: Path, config: ModelConfig) -> None:
    if not file.is_file():
        raise UsageError(f"The model in {file.parent} is damaged or incomplete: it has no {file.name}.")
    if file.name in config.sha256 and sha256(file) != config.sha256[file.name]:
        raise damaged(file, f"its checksum is not the one in {CONFIG}")
