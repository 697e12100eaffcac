"""Find a backbone by name. Each library takes seconds to import, so only the one in use is."""

import json
from pathlib import Path

from nudg.base.errors import UsageError, first_line
from nudg.models import small
from nudg.models.backbone import Backbone, Blueprint


def canonical_name(name: str) -> str:
    """One spelling for each backbone: a timm name, `hf:owner/name`, or an absolute folder."""
    folder = Path(name).expanduser()
    if (folder / "config.json").is_file():
        return str(folder.resolve())
    if name.startswith((".", "/", "~")) or name.count("/") > 1 or ("/" in name and folder.exists()):
        raise UsageError(f"There is no backbone in {name}: the folder needs a config.json and its weights.")
    repository = name.removeprefix("hf:")
    if repository.startswith("timm/"):
        return repository.removeprefix("timm/")
    return f"hf:{repository}" if "/" in repository else name


def weights_version(name: str) -> str:
    """Changes when a local folder's weights do."""
    files = sorted(Path(name).iterdir()) if Path(name).is_absolute() else []
    return " ".join(
        [name, *(f"{file.name} {file.stat().st_size} {file.stat().st_mtime_ns}" for file in files)]
    )


def fetch_backbone(name: str, image_size: int, *, pretrained: bool = True, blocks: int = 1) -> Backbone:
    """Build a backbone from its canonical name, downloading its weights if need be."""
    try:
        if name in small.SMALL_NETWORKS:
            backbone = small.build(name)
        elif name.startswith("hf:") or _is_transformers_folder(name):
            from nudg.models import from_transformers

            backbone = from_transformers.fetch(name, blocks, pretrained)
        else:
            from nudg.models import from_timm

            backbone = from_timm.fetch(name, image_size, pretrained)
    except UsageError:
        raise
    except Exception as error:  # Hub clients raise their HTTP library's own errors.
        raise UsageError(
            f"Cannot load the backbone '{name}': {first_line(error)} "
            "Check the name and the connection, or give --backbone another name or a local folder."
        ) from error
    try:
        backbone.measure(image_size)
    except (RuntimeError, AssertionError, ValueError) as error:
        message = f"{name} cannot take images of {image_size} px ({first_line(error)}). Change --image-size."
        raise UsageError(message) from error
    return backbone


def rebuild_backbone(blueprint: Blueprint, image_size: int) -> Backbone:
    """The architecture alone, offline."""
    if blueprint.library == "transformers":
        from nudg.models import from_transformers

        backbone = from_transformers.rebuild(blueprint)
    elif blueprint.library == "timm":
        from nudg.models import from_timm

        backbone = from_timm.rebuild(blueprint)
    else:
        backbone = small.build(blueprint.name)
    backbone.measure(image_size)
    return backbone


def _is_transformers_folder(name: str) -> bool:
    return Path(name).is_absolute() and "model_type" in json.loads(Path(name, "config.json").read_bytes())
