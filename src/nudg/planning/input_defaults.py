"""What follows from the form of the data and from a network of the user's own, under any protocol."""

from collections.abc import Mapping
from typing import Any

from nudg.base.errors import UsageError
from nudg.data.form import Form
from nudg.models.backbones.own import OwnNetwork
from nudg.models.backbones.small import NO_BACKBONE
from nudg.models.tuning.tuning import find_tuning
from nudg.planning.protocols.protocol import Values
from nudg.settings import IMAGE_SETTINGS

_FEWEST_FOR_A_FITTED_HEAD = 64


def defaults_for(form: Form, own: OwnNetwork | None) -> Values:
    if own:  # Its code may not bear bfloat16.
        return {"tune": "all", "precision": "float32"}
    if form.is_vectors:
        # A fitted head scales rows to one length, and a few readings may tell much by their length.
        is_narrow = form.shape[0] < _FEWEST_FOR_A_FITTED_HEAD and not form.is_embedding
        head = {"head_start": "random"} if is_narrow else {}
        return {"tune": "adapter", "backbone": NO_BACKBONE, "precision": "float32", **head}
    # A transformer is built for one size of image.
    size = {"image_size": max(8, form.shape[-1])} if form.shape and form.is_pictures else {}
    return size if form.is_images else {"tune": "all", **size}


def check_fit(
    form: Form, own: OwnNetwork | None, values: Mapping[str, Any], chosen: Mapping[str, Any]
) -> None:
    """Refuse settings that do not go with such data."""
    has_backbone, tuning = values["backbone"] != NO_BACKBONE, find_tuning(values["tune"])
    yours = "Give a network of your own as the backbone: FILE.py:NAME, or in Python a module or a function"
    if form.is_images:
        if not has_backbone:
            raise UsageError("Images need a backbone. --backbone none is for features.")
    elif idle := {name for name in (*IMAGE_SETTINGS, "describe") if chosen.get(name) is not None}:
        raise UsageError(f"{min(idle)} applies to images, and the data is {form}. Leave it out.")
    elif not has_backbone:
        if not tuning.takes_any_features or not form.is_vectors:
            raise UsageError(f"There is no backbone to tune on {form}. {yours}.")
    elif not own and not form.is_pictures:
        raise UsageError(f"{values['backbone']} is for images, and the data is {form}. {yours}.")
    elif not tuning.trains_backbone:
        raise UsageError(
            f"--tune {values['tune']} caches the features of images, and the data is {form}. Use --tune all; "
            "parameters that do not require a gradient stay frozen."
        )
