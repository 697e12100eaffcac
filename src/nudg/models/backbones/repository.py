"""The files that make up a published backbone, in a local folder or on the Hugging Face hub."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors

from nudg.base.errors import UsageError, first_line
from nudg.base.progress import log

CONFIG, CARD = "config.json", "README.md"
PROCESSORS = ("preprocessor_config.json", "processor_config.json")
WEIGHTS, PICKLED_WEIGHTS = "model.safetensors", "pytorch_model.bin"
_SHARD_INDEX = "model.safetensors.index.json"
_TIMM_SUFFIXES = (".safetensors", ".pth", ".pth.tar", ".bin")
_LARGE_FILE = 2**20
_IMAGE_TEXT_TYPES = ("clip", "siglip", "siglip2")
_VOCABULARIES = ("tokenizer.json", "spiece.model", "tokenizer.model", "vocab.json")
_TOKENIZER_CONFIG = "tokenizer_config.json"
_TOKENIZER = (*_VOCABULARIES, "merges.txt", "special_tokens_map.json", _TOKENIZER_CONFIG)

# The default backbones: the better one, which also reads class names, and one of a third of its cost.
SIGLIP, DINOV2 = "hf:google/siglip-base-patch16-224", "hf:facebook/dinov2-small"


def is_repository(name: str) -> bool:
    return name.startswith("hf:") or Path(name).is_absolute()


def local_folder(name: str, pretrained: bool) -> Path:
    """Where a backbone's files are. Those from the hub are all of one revision: the cached one, if any."""
    return _snapshot(name.removeprefix("hf:"), pretrained) if name.startswith("hf:") else Path(name)


@cache  # So that a process keeps to one revision.
def _snapshot(repository: str, pretrained: bool) -> Path:
    """The hub is asked only if the cache lacks something that is needed, and does not know that it is absent.

    Each need is met by any one of its files. The needs are met last, so a broken download never looks whole.
    """
    folder = first_on_hub(repository, (CONFIG,)).parent
    revision, is_timm, reads_text = folder.name, is_timm_folder(folder), pretrained and is_image_text(folder)
    weights = (WEIGHTS, PICKLED_WEIGHTS if is_timm else _SHARD_INDEX) if pretrained else ()
    processors, tokenizer = () if is_timm else PROCESSORS, _TOKENIZER if reads_text else ()
    needs = [processors, weights, *([_VOCABULARIES, (_TOKENIZER_CONFIG,)] if reads_text else [])]
    unmet = [names for names in needs if not _is_settled(repository, names, revision)]
    if unmet and not huggingface_hub.is_offline_mode():
        for name in (CARD, *processors, *tokenizer):
            _download(repository, name, revision)
    elif lacking := [names[0] for names in unmet if names != weights]:
        log.warning("HF_HUB_OFFLINE is set, so %s is used without %s.", repository, " and ".join(lacking))
    if weights and (file := first_on_hub(repository, weights, revision)).name == _SHARD_INDEX:
        for shard in _shards(file):
            first_on_hub(repository, (shard,), revision)
    return folder


def is_fetched(name: str) -> bool:
    """Whether a hub repository's weights are on this machine. It asks no server."""
    return _cached(name.removeprefix("hf:"), WEIGHTS, None) is not None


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
    with suppress(Exception):  # Anyone may have written it, and YAML's errors are its own.
        card = huggingface_hub.metadata_load(folder / CARD) or {}
        # The hub's name for any licence that is not on its list is "other".
        named = card.get("license_name") or card.get("license") or ""
        link = f" ({card['license_link']})" if card.get("license_link") else ""
        return (", ".join(named) if isinstance(named, list) else str(named)) + link
    return ""


def first_on_hub(repository: str, names: Sequence[str], revision: str | None = None) -> Path:
    """The first of these files in the hub's cache, or else on the hub. It is in its revision's folder."""
    for find in (_cached, _download):
        for name in names:
            if file := find(repository, name, revision):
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


def _cached(repository: str, name: str, revision: str | None) -> Path | None:
    file = huggingface_hub.try_to_load_from_cache(repository, name, revision=revision)
    return Path(file) if isinstance(file, str) else None


def _is_settled(repository: str, names: Sequence[str], revision: str) -> bool:
    """Whether the cache has one of these files, or has noted of each that the repository lacks it."""
    known = [huggingface_hub.try_to_load_from_cache(repository, name, revision=revision) for name in names]
    return None not in known or any(isinstance(file, str) for file in known)


def _download(repository: str, name: str, revision: str | None) -> Path | None:
    """None only if the hub says that there is no such file. One that does not answer has said nothing."""
    try:
        return Path(huggingface_hub.hf_hub_download(repository, name, revision=revision))
    except errors.RemoteEntryNotFoundError:
        return None
    except errors.LocalEntryNotFoundError as error:
        raise UsageError(
            f"The hub's cache lacks {name} of {repository}, and the hub did not give it "
            f"({first_line(error.__cause__ or error)}). Check the connection, and repeat the command."
        ) from error
    except errors.RepositoryNotFoundError as error:
        is_gated = isinstance(error, errors.GatedRepoError)
        cause = (
            "is gated. Accept its terms on the hub, and"
            if is_gated
            else "is not on the hub. If it is private,"
        )
        raise UsageError(f"{repository} {cause} log in with `hf auth login`, or set HF_TOKEN.") from error


def _shards(index: Path) -> list[str]:
    return sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
