"""Find a backbone by name. Each library takes seconds to import, so only the one in use is."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nudg.base.errors import UsageError, first_line
from nudg.data.dataset_reader import seeded
from nudg.data.form import IMAGES, Form
from nudg.models.backbones import repository, small
from nudg.models.backbones.backbone import Backbone, BackboneConfig, example_inputs, first_not_finite
from nudg.models.backbones.own import OwnNetwork, is_file_name


def canonical_name(name: str) -> str:
    """One spelling for each backbone: a timm name, `hf:owner/name`, or an absolute folder or file."""
    folder = Path(name).expanduser()
    if is_file_name(name):
        return str(folder.absolute())
    if (folder / "config.json").is_file():
        return str(folder.resolve())
    if name.startswith((".", "/", "~")) or name.count("/") > 1 or ("/" in name and folder.exists()):
        raise UsageError(f"There is no backbone in {name}: the folder needs a config.json and its weights.")
    on_hub = name.removeprefix("hf:")
    if on_hub.startswith("timm/"):
        return on_hub.removeprefix("timm/")
    return f"hf:{on_hub}" if "/" in on_hub else name


def weights_version(name: str, *, pretrained: bool = True) -> str:
    """A digest of a backbone's configuration, preprocessing and weights, wherever they lie.

    It downloads what `fetch_backbone` would, and both then keep to the same revision.
    """
    with _explained(name):
        if name in small.NAMES:
            facts = [name]
        elif repository.is_repository(name):
            folder = repository.local_folder(name, pretrained)
            weights = repository.weight_files(folder) if pretrained else []
            facts = [*map(repository.content_digest, [*repository.description_files(folder), *weights])]
        else:
            from nudg.models.backbones import from_timm

            facts = from_timm.identity(name, pretrained)
    return hashlib.sha256("\n".join(facts).encode()).hexdigest()


def reads_text(name: str) -> bool:
    """Whether a backbone has a text tower, and a tokenizer for it. This fetches its files."""
    with _explained(name):
        if not repository.is_repository(name) or is_file_name(name):
            return False
        folder = repository.local_folder(name, True)
        return repository.is_image_text(folder) and bool(repository.tokenizer_files(folder))


def embed_texts(name: str, texts: Sequence[Sequence[str]]) -> list[NDArray[np.float32]]:
    from nudg.models.backbones.text_tower import text_vectors

    with _explained(name):
        return list(text_vectors(name, repository.local_folder(name, True), texts))


def fetch_backbone(
    name: str,
    image_size: int,
    *,
    pretrained: bool = True,
    blocks: int = 1,
    seed: int = 0,
    is_naive: bool = False,
    form: Form = IMAGES,
) -> Backbone:
    """Build a backbone from its canonical name, downloading its weights or else drawing them from `seed`.

    With `is_naive`, it has the normalisation and the features of a run with `naive_preprocessing`.
    """
    with _explained(name), seeded(seed):
        folder = repository.local_folder(name, pretrained) if repository.is_repository(name) else None
        if name in small.NAMES:
            backbone = small.build(name)
        elif folder and (not repository.is_timm_folder(folder) or (is_naive and name.startswith("hf:"))):
            from nudg.models.backbones import from_transformers

            backbone = from_transformers.fetch(name, folder, blocks, pretrained, is_naive)
        else:
            from nudg.models.backbones import from_timm

            backbone = from_timm.fetch(name, folder, image_size, pretrained)
    if broken := first_not_finite(backbone.body.state_dict()):
        raise UsageError(f"The weights of {name} are damaged: {broken} is not finite. Fetch them again.")
    return _measured(backbone, form, image_size)


def fetch_own(network: OwnNetwork, form: Form, image_size: int, seed: int = 0) -> Backbone:
    backbone = network.build(seed)
    with seeded(seed):  # Lazy layers draw their weights in their first pass.
        _measured(backbone, form, image_size, count=2)
    if broken := first_not_finite(backbone.body.state_dict()):
        raise UsageError(f"The weights of {network.name} are damaged: {broken} is not finite.")
    return backbone


def _measured(backbone: Backbone, form: Form, image_size: int, count: int = 1) -> Backbone:
    name = backbone.config.name
    try:
        backbone.measure(example_inputs(form, image_size, count))
    except UsageError:
        raise
    except (RuntimeError, AssertionError, ValueError) as error:
        if not form.is_images:
            fix = " Make them float32, as most networks need." if form.dtype == "float64" else ""
            raise UsageError(f"{name} cannot take a batch of {form} ({first_line(error)}).{fix}") from error
        message = f"{name} cannot take images of {image_size} px ({first_line(error)}). Change --image-size."
        raise UsageError(message) from error
    except (TypeError, AttributeError, IndexError) as error:
        raise UsageError(
            f"{name} makes no features of {form} alone ({first_line(error)}). Choose another --backbone."
        ) from error
    return backbone


def rebuild_backbone(
    backbone_config: BackboneConfig, form: Form, image_size: int, own: OwnNetwork | None
) -> Backbone:
    """The architecture alone, offline. A user's own is never looked for under the config's name."""
    if own:
        return _measured(own.build(0, backbone_config), form, image_size, count=2)
    if backbone_config.library == "nudg":
        backbone = small.build(backbone_config.name)
    else:
        backbone = import_module(f"{__package__}.from_{backbone_config.library}").rebuild(backbone_config)
    backbone.measure(example_inputs(form, image_size))
    return backbone


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except Exception as error:  # Hub clients raise their HTTP library's own errors.
        raise UsageError(
            f"Cannot load the backbone '{name}': {first_line(error)} "
            "Check the name and the connection, or give --backbone another name or a local folder."
        ) from error
