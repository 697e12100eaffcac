"""The files that make up a published backbone, in a local folder or on the Hugging Face hub."""

import hashlib
import json
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import huggingface_hub
from huggingface_hub.errors import EntryNotFoundError

CONFIG, CARD = "config.json", "README.md"
PROCESSORS = ("preprocessor_config.json", "processor_config.json")
WEIGHTS, PICKLED_WEIGHTS = "model.safetensors", "pytorch_model.bin"
_SHARD_INDEX = "model.safetensors.index.json"
_TIMM_SUFFIXES = (".safetensors", ".pth", ".pth.tar", ".bin")
_LARGE_FILE = 2**20
_IMAGE_TEXT_TYPES = ("clip", "siglip", "siglip2")
_VOCABULARIES = ("tokenizer.json", "spiece.model", "tokenizer.model", "vocab.json")
_TOKENIZER = (*_VOCABULARIES, "merges.txt", "tokenizer_config.json", "special_tokens_map.json")

# The default backbones: the better one, which also reads class names, and one of a third of its cost.
SIGLIP, DINOV2 = "hf:google/siglip-base-patch16-224", "hf:facebook/dinov2-small"


def is_repository(name: str) -> bool:
    return name.startswith("hf:") or Path(name).is_absolute()


def local_folder(name: str, pretrained: bool) -> Path:
    """Where a backbone's files are. Those from the hub are all of one revision."""
    if not name.startswith("hf:"):
        return Path(name)
    repository = name.removeprefix("hf:")
    folder = first_on_hub(repository, (CONFIG,)).parent
    revision, is_timm = folder.name, is_timm_folder(folder)
    for file in (CARD,) if is_timm else (CARD, *PROCESSORS):
        _download(repository, file, revision)
    if pretrained:
        for file in _TOKENIZER if is_image_text(folder) else ():
            _download(repository, file, revision)
        weights = first_on_hub(repository, (WEIGHTS, PICKLED_WEIGHTS if is_timm else _SHARD_INDEX), revision)
        if weights.name == _SHARD_INDEX:
            for shard in _shards(weights):
                first_on_hub(repository, (shard,), revision)
    return folder


def is_fetched(name: str) -> bool:
    """Whether a hub repository's weights are on this machine. It asks no server."""
    return isinstance(huggingface_hub.try_to_load_from_cache(name.removeprefix("hf:"), WEIGHTS), str)


def is_image_text(folder: Path) -> bool:
    return json.loads((folder / CONFIG).read_bytes()).get("model_type") in _IMAGE_TEXT_TYPES


def tokenizer_files(folder: Path) -> list[Path]:
    """None at all without a vocabulary: Transformers would make up an empty one."""
    has_vocabulary = any((folder / name).is_file() for name in _VOCABULARIES)
    return [folder / name for name in _TOKENIZER if has_vocabulary and (folder / name).is_file()]


def is_timm_folder(folder: Path) -> bool:
    return "model_type" not in json.loads((folder / CONFIG).read_bytes())


def weight_files(folder: Path) -> list[Path]:
    """The files that a library would read. A trainer's folder holds others, such as its optimizer."""
    if (folder / WEIGHTS).is_file():
        return [folder / WEIGHTS]
    if (folder / _SHARD_INDEX).is_file():
        return [folder / shard for shard in _shards(folder / _SHARD_INDEX)]
    return sorted(file for file in folder.iterdir() if file.name.endswith(_TIMM_SUFFIXES))


def description_files(folder: Path) -> list[Path]:
    names = (CONFIG,) if is_timm_folder(folder) else (CONFIG, *PROCESSORS)
    return [folder / name for name in names if (folder / name).is_file()]


def licence(folder: Path) -> str:
    """From the model's card, if it has one. The card of our model says so when this finds none."""
    try:
        return str((huggingface_hub.metadata_load(folder / CARD) or {}).get("license", ""))
    except (OSError, ValueError):
        return ""


def first_on_hub(repository: str, names: Iterable[str], revision: str | None = None) -> Path:
    """The first of these files that the repository has, in the hub's cache, in its revision's folder."""
    for name in names:
        if file := _download(repository, name, revision):
            return file
    raise FileNotFoundError(f"Neither the hub nor its cache has {' or '.join(names)} for {repository}.")


def content_digest(file: Path) -> str:
    """A large file is read again only if it may have changed."""
    about = file.stat()
    if about.st_size < _LARGE_FILE:
        return sha256(file)
    return _remembered_sha256(file, (about.st_ino, about.st_size, about.st_mtime_ns, about.st_ctime_ns))


def sha256(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


@cache
def _remembered_sha256(file: Path, state: tuple[int, ...]) -> str:
    return sha256(file)


@cache  # A process asks the hub once, and so keeps to one revision.
def _download(repository: str, name: str, revision: str | None) -> Path | None:
    try:
        return Path(huggingface_hub.hf_hub_download(repository, name, revision=revision))
    except EntryNotFoundError:
        return None


def _shards(index: Path) -> list[str]:
    return sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
