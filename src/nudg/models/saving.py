"""The model folder: weights, configuration and card. It loads offline, and holds no pickle."""

import dataclasses
import hashlib
import json
import os
import re
import textwrap
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from nudg.averaging.weights import forget_derived
from nudg.base.device import choose_compute
from nudg.base.errors import UsageError, first_line, unknown
from nudg.base.files import atomic_write, read_document, remove_partial_files, write_document, write_text
from nudg.base.seeds import digest
from nudg.data.form import IMAGES, Form
from nudg.models.array_classifier import ArrayClassifier
from nudg.models.backbones.backbone import Backbone, BackboneConfig, first_not_finite, placed
from nudg.models.backbones.lookup import canonical_name, rebuild_backbone
from nudg.models.backbones.own import LIBRARY, NetworkSource, OwnNetwork, find_own, is_file_name
from nudg.models.backbones.plain_transformer import plain_transformer
from nudg.models.backbones.repository import sha256
from nudg.models.classifier import Classifier
from nudg.models.fingerprint import fingerprint, has_fingerprint
from nudg.models.image_classifier import ImageClassifier
from nudg.models.model_config import ImagePreprocessing, ModelConfig, damaged, read_config, verify
from nudg.models.networks import NETWORKS
from nudg.models.scaling import Scaling
from nudg.models.tuning.tuning import find_tuning
from nudg.models.upgrade import require_same_layers, upgraded_reference
from nudg.monitoring.reference import Reference

WEIGHTS, CONFIG, CARD, REFERENCE = "model.safetensors", "config.json", "README.md", "reference.safetensors"
_PRECISIONS = ("auto", "float32", "bfloat16")


def save_model(model: Classifier, folder: Path, card: str) -> None:
    """One that was just trained, or one that was loaded, whatever has been done to it since."""
    tensors = {name: each.detach().cpu().contiguous() for name, each in _portable_state(model).items()}
    uses = Counter(each.untyped_storage().data_ptr() for each in tensors.values())
    # safetensors refuses weights that share their memory.
    tensors |= {name: it.clone() for name, it in tensors.items() if uses[it.untyped_storage().data_ptr()] > 1}
    remove_partial_files(folder)
    content = safetensors.torch.save(tensors)
    with ThreadPoolExecutor(1) as beside, atomic_write(folder / WEIGHTS) as file:
        checksum = beside.submit(hashlib.sha256, content)
        file.write(content)
    _write_reference(model.required_reference(), folder)
    write_text(folder / CARD, card)
    config: dict[str, Any] = {
        "backbone": dataclasses.asdict(model.backbone_config),
        "classes": model.classes,
        "preprocessing": model.preprocessing(),
        "network": {
            "kind": model.network.kind,
            "batch_size": model.network.batch_size,
            "tune": model.tuning.name,
            **model.tuning.shape(model.network.featurizer),
        },
        "temperature": model.temperature,
        "precision": model.precision,
        "sha256": {WEIGHTS: checksum.result().hexdigest(), REFERENCE: sha256(folder / REFERENCE)},
    }
    if model.frozen and model.backbone_identity:  # A backbone that trains may have gone on since.
        config["cached_as"] = {_seal(config["backbone"], config["sha256"]): model.backbone_identity}
    if model.backbone_config.library == LIBRARY:
        config["fingerprint"] = [response.model_dump() for response in fingerprint(model)]
    write_document(folder / CONFIG, config)


def add_reference(reference: Reference, folder: Path) -> None:
    """To a finished model. Its config.json changes only if that has the checksum of one that was lost."""
    config = read_document(folder / CONFIG)
    if config["sha256"].pop(REFERENCE, None):
        write_document(folder / CONFIG, config)
    _write_reference(reference, folder)


def _write_reference(reference: Reference, folder: Path) -> None:
    with atomic_write(folder / REFERENCE) as file:
        file.write(safetensors.torch.save({name: each.cpu() for name, each in reference.stored().items()}))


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


def refuse_to_replace(origin: Path, new: Path) -> None:
    """A model that goes on from another is written neither inside it nor around it."""
    if new.resolve().is_relative_to(origin) or origin.is_relative_to(new.resolve()):
        raise UsageError(f"{new.parent} is the old model's, which stays as it is. Choose another --out.")


def read_card(folder: Path) -> str:
    card = folder / CARD
    return card.read_text(encoding="utf-8", errors="replace") if card.exists() else ""


def earlier_card(folder: Path) -> str:
    """As a part of the card of a model that went on from this one."""
    return re.sub("^#", "##", read_card(folder), flags=re.MULTILINE)


def load(
    path: str | os.PathLike[str],
    device: str = "cpu",
    *,
    backbone: NetworkSource | str | None = None,
    precision: str = "float32",
) -> Classifier:
    """Open a model folder, or the run folder that holds one. The model is in evaluation mode.

    Args:
        backbone: For a model that was trained from a network of your own: that module, function or
            `FILE.py:NAME` again. The saved weights go into a copy. No code that the folder names is ever run.
        precision: Of the backbone. `auto` is `bfloat16` where that is fast, unless training forbade it.
    """
    if precision not in _PRECISIONS:
        raise unknown("precision", precision, _PRECISIONS)
    folder = find_model(path)
    compute = choose_compute(device)
    config = read_config(folder / CONFIG)
    weights = _read_weights(folder / WEIGHTS, config)
    own = _own_network(config, backbone)
    try:
        # Building draws initial weights, which must not shift the caller's random numbers.
        with torch.random.fork_rng([]):
            model = _build(config, own)
    except Exception as error:  # Each library has its own errors for arguments that it cannot use.
        if own and isinstance(error, UsageError):
            raise
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else first_line(error)
        raise UsageError(
            f"Cannot build the model that {folder / CONFIG} describes ({cause.rstrip('.')}). The file is "
            "damaged, or the backbone needs a newer version of its library."
        ) from error
    forget_derived(model)
    try:
        model.load_state_dict(weights)
    except (RuntimeError, KeyError) as error:
        cause = textwrap.shorten(str(error).split("\n", 1)[-1], 200)
        if own:
            raise UsageError(
                f"{own.name} is not the network that {folder} was trained with. {cause}"
            ) from error
        raise damaged(folder, f"{WEIGHTS} does not fit {CONFIG}: {cause}") from error
    if own and not config.fingerprint:
        require_same_layers(own, config, folder / CONFIG)
    elif own and not has_fingerprint(model, config.fingerprint):
        raise UsageError(
            f"{own.name} is not the network that {folder} was trained with. The weights fit, but it computes "
            "something else: its `forward`, a layer or an argument has changed. Give the network as it was "
            "then, or train again."
        )
    elif WEIGHTS in config.sha256:
        seal = _seal(dict(config.backbone), config.sha256)
        model.backbone_identity = config.cached_as.get(seal, seal)
    if (folder / REFERENCE).is_file():
        model.reference = _read_reference(folder / REFERENCE, config, model)
    model.folder, model.precision = folder.absolute(), config.precision
    placed(model, compute.device).compute_in(precision)
    return model.eval()


def load_with_cache(
    path: Path, device: str, backbone: NetworkSource | str | None, precision: str = "auto"
) -> Classifier:
    """For a command. `load` uses no cache, since a program may change the weights or the arithmetic."""
    model = load(path, device, backbone=backbone, precision=precision)
    if isinstance(model, ImageClassifier):
        model.use_cache(model.view)
    return model


def needs_own_network(path: Path) -> bool:
    return read_config(find_model(path) / CONFIG).backbone.library == LIBRARY


def _seal(backbone: dict[str, Any], checksums: dict[str, str]) -> str:
    """A model that was edited, or that does not say what it is cached as, shares features with no other."""
    described = json.dumps(json.loads(json.dumps(backbone)), sort_keys=True)
    return f"{digest(described + checksums[WEIGHTS]):016x}"


def _portable_state(model: Classifier) -> dict[str, torch.Tensor]:
    state = model.state_dict()
    for place, module in model.named_modules():
        if isinstance(module, Backbone):
            state = {name: tensor for name, tensor in state.items() if not name.startswith(f"{place}.")}
            state |= {f"{place}.{name}": tensor for name, tensor in module.portable_state().items()}
    return state


def _own_network(config: ModelConfig, given: NetworkSource | str | None) -> OwnNetwork | None:
    name = config.backbone.name
    if config.backbone.library != LIBRARY:
        if given is not None:
            raise UsageError(f"This model brings its own backbone, {name}. Open it without giving one.")
        return None
    if callable(given):
        return OwnNetwork.of(given)
    if given is None or not is_file_name(str(given)):
        raise UsageError(
            f"This model was trained from a network of your own, {name}, and holds only its weights. "
            "Give the network again: --backbone FILE.py:NAME, or nudg.load(path, backbone=...)."
        )
    return find_own(canonical_name(str(given)))


def _build(config: ModelConfig, own: OwnNetwork | None) -> Classifier:
    inputs = config.preprocessing
    if isinstance(inputs, ImagePreprocessing):
        form, image_size = IMAGES, inputs.image_size
    else:
        form, image_size = Form(inputs.kind, tuple(inputs.shape), inputs.dtype), 0
    backbone_config = BackboneConfig(**dict(config.backbone))
    tuning = find_tuning(config.network.tune)
    # The plain form gives features alone, without the stages and blocks that other tunings reach into.
    plain = plain_transformer(backbone_config) if tuning.takes_any_features else None
    backbone = plain or rebuild_backbone(backbone_config, form, image_size, own)
    featurizer = tuning.rebuild(backbone, config.network.model_dump())
    network = NETWORKS[config.network.kind](featurizer, len(config.classes), config.network.batch_size)
    network, frozen = tuning.for_users(network, backbone)
    rest: dict[str, Any] = {"tuning": tuning, "frozen": frozen, "temperature": config.temperature}
    if isinstance(inputs, ImagePreprocessing):
        return ImageClassifier(network, config.classes, **dict(inputs), **rest)
    scaling = Scaling(*form.shape) if inputs.is_scaled else None
    return ArrayClassifier(network, config.classes, form, scaling=scaling, **rest)


def _read_weights(file: Path, config: ModelConfig) -> dict[str, torch.Tensor]:
    verify(file, config)
    try:
        weights = safetensors.torch.load_file(file)
    except (OSError, safetensors.SafetensorError) as error:
        raise damaged(file, first_line(error)) from error
    if broken := first_not_finite(weights):
        raise damaged(file, f"{broken} holds numbers that are not finite")
    return weights


def _read_reference(file: Path, config: ModelConfig, model: Classifier) -> Reference:
    try:
        reference = Reference.from_stored(upgraded_reference(_read_weights(file, config)))
    except KeyError as error:
        raise damaged(file, f"it lacks {error}") from error
    widths = reference.training_data.centre.shape[0], reference.validation.mean_logits.shape[0]
    if widths != (model.network.width, len(model.classes)):
        raise damaged(file, "it belongs to another model")
    return reference
