"""What an image-text backbone expects the features of each class to be, from its name or description."""

import json
import re
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from nudg.base.errors import UsageError
from nudg.base.seeds import digest
from nudg.data.cache.features import feature_store
from nudg.data.catalog import Catalog
from nudg.data.spelling import spelling_key
from nudg.models.backbones import repository
from nudg.models.backbones.lookup import embed_texts, reads_text, weights_version
from nudg.settings import RunSettings

_FOR_A_NAME = ("a photo of a {}.", "an image of a {}.", "{}")
_FOR_A_DESCRIPTION = ("a photo of {}.", "an image of {}.", "{}")


def has_class_vectors(catalog: Catalog, settings: RunSettings) -> bool:
    if not catalog.form.is_images:
        return catalog.listing.class_vectors.keys() >= set(catalog.classes)
    return settings.pretrained and reads_text(settings.backbone)


def class_vectors(
    catalog: Catalog, settings: RunSettings, classes: Sequence[str]
) -> NDArray[np.float32] | None:
    """K×d, or None if the names are not to be had or not wanted."""
    needs = {
        "zero-shot": settings.head_start == "names",
        "--describe": settings.describe,
        "prior": settings.prior,
    }
    reason = next((name for name, is_asked in needs.items() if is_asked), None)
    if settings.prior == 0 and not reason:
        return None
    if not has_class_vectors(catalog, settings):
        if reason and not catalog.form.is_images:
            raise UsageError(
                f"{reason} needs the features of every class's name, which only `nudg embed` writes, with an "
                "image-text backbone."
            )
        if reason:
            raise UsageError(
                f"{reason} needs a pretrained image-text backbone with its tokenizer, and "
                f"{settings.backbone} is none. Add --backbone {repository.SIGLIP}."
            )
        return None
    if not catalog.form.is_images:
        return np.stack([catalog.listing.class_vectors[name] for name in classes])
    return cached_texts(settings.backbone, [prompts(name, settings.describe or {}) for name in classes])


def prompts(name: str, descriptions: Mapping[str, Sequence[str]]) -> list[str]:
    for described, texts in descriptions.items():
        if spelling_key(described) == spelling_key(name):
            return [frame.format(text.rstrip(".")) for text in texts for frame in _FOR_A_DESCRIPTION]
    # As in 001.Black_footed_Albatross, running-shoe, RunningShoe and USBCable.
    unnumbered = re.sub(r"^\d+[._ -]+(?=\D{3})", "", name)
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|[\s_]+|(?<=\w)-+(?=\w)", " ", unnumbered)
    return [frame.format(words) for frame in _FOR_A_NAME]


def cached_texts(backbone: str, texts: Sequence[Sequence[str]]) -> NDArray[np.float32]:
    folder = repository.local_folder(backbone, True)
    tokenizer = [*map(repository.content_digest, repository.tokenizer_files(folder))]
    key = digest(repr(("text", weights_version(backbone), tokenizer)))
    # A configuration leaves out the values that are its type's defaults, and all three types have this one.
    width = (
        json.loads((folder / repository.CONFIG).read_bytes()).get("vision_config", {}).get("hidden_size", 768)
    )
    vectors, _ = feature_store(key, width).gather(
        np.array([digest(repr(own)) for own in texts], np.uint64),
        lambda missing: embed_texts(backbone, [texts[index] for index in missing]),
    )
    return vectors
