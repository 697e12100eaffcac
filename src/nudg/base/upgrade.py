"""The formats that nudg has stored, and how what they hold becomes today's as it is read.

Format 1 is commit 2d4c758's, and format 2 is 27afccd's. Where a stored run must go on as it began, a plainly
named value is filled in here, so that no other code asks for a format. `models/upgrade.py` does the same for
a model's binary files.

A release that resumed an earlier one's run stamped the old content with its own number. So each step fills in
whatever is missing, whichever older format a file claims.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from nudg.base.errors import DamagedError, UsageError

FORMAT_VERSION = 3

Content = dict[str, Any]

# Settings that have been added, with the values at which a run behaves as it did without them.
_EARLIER_SETTINGS = {
    "init_seed": None,
    "select_after_nu": False,
    "pools": 0,
    "head_start": "random",
    "head_l2": None,
    "prior": None,
    "describe": None,
    "images_per_class": 0.0,
    "safeguards": False,
    "favour_rare": False,
    "views": 0,
    "stress": 0,
    "lr_schedule": "constant",
    "lr_warmup_steps": 0,
}
_EARLIER_DATA: Content = {
    "kind": "images",
    "folds": [],
    "layout": None,
    "image_root": None,
    "exclude_label": [],
}
_READ_BY_CLASS_TOKEN = ("dinov2", "dinov2_with_registers", "vit", "deit")


def stamped(content: Mapping[str, Any]) -> Content:
    """As it is to be stored."""
    return {"format_version": FORMAT_VERSION, **content}


def upgraded(stored: Any, path: Path) -> Content:
    """What was read from a file that had been `stamped`, in today's form. Its name tells what it is."""
    if not isinstance(stored, dict) or not isinstance(version := stored.pop("format_version", None), int):
        raise DamagedError(f"{path} is damaged, or was not written by nudg.")
    if version > FORMAT_VERSION:
        raise UsageError(f"{path} was written by a newer nudg. Upgrade nudg to open it.")
    if version == FORMAT_VERSION or path.name not in _STEPS:
        return stored
    try:
        return _STEPS[path.name](stored)
    except (KeyError, TypeError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise DamagedError(f"{path} is damaged ({cause}).") from None


def transformers_arguments(stated: Content) -> Content:
    """A backbone's, with the features that format 1 read from it wherever they are not stated."""
    kind = (stated["config"].get("vision_config") or stated["config"])["model_type"]
    return {"class_token": kind in _READ_BY_CLASS_TOKEN, "pooler": True, "bgr": False} | stated


def _request(stored: Content) -> Content:
    """The part that a run, a fit and each data set of a comparison share."""
    settings = _EARLIER_SETTINGS | stored["settings"]
    settings["naive_preprocessing"] = settings.pop("preprocessing", 1) == 1
    settings.pop("nu_form", None)
    given = [name for name in stored["given"] if name not in ("preprocessing", "nu_form")]
    return stored | {"settings": settings, "given": given, "data": _EARLIER_DATA | stored["data"]}


def _fit(stored: Content) -> Content:
    """Format 1 had no time limit, and ran every recipe on every fold and pair of folds."""
    whole = {"time_limit": 0, "required": len(stored["recipes"]), "baselines": [], "notes": []}
    return whole | _request(stored) | {"holds_out_pairs": "time_limit" not in stored}


def _result(stored: Content) -> Content:
    # For telling whether two runs had one split, the rank to its last digit is as good as the split's digest.
    added: Content = {
        "split": repr(stored["stable_rank"]),
        "notes": [],
        "input_notes": [],
        "rare_classes": [],
        "stress": None,
    }
    if "recipes" in stored:
        added |= {"baselines": {}, "dropped": [], "stressed_recipes": [], "review": None}
    # The answers were not tallied by class.
    targets = {
        name: {"classes": {}, "confusions": [], "mistakes": []} | own
        for name, own in stored["targets"].items()
    }
    return added | {"validation": None} | stored | {"targets": targets}


def _model(stored: Content) -> Content:
    backbone, network, inputs = stored["backbone"], stored["network"], stored["preprocessing"]
    network.setdefault("tune", "adapter" if network["adapter_width"] else "all")
    if backbone["library"] == "transformers":
        backbone["arguments"] = transformers_arguments(backbone["arguments"])
    if "image_size" in inputs:
        inputs.setdefault("levels", None)
    return {"sha256": {}, "precision": "float32"} | stored


def _checkpoint(stored: Content) -> Content:
    def mark_optimizers(part: Any) -> None:
        """Format 1 turned the moments of channels-last weights. Format 2 said that it did not."""
        if isinstance(part, dict) and "param_groups" in part:
            part["axes_in_memory_order"] = not part.pop("unturned", False)
        elif isinstance(part, dict):
            for each in part.values():
                mark_optimizers(each)

    mark_optimizers(stored)
    stored["selectors"] = stored.pop("outcomes")
    return stored


_STEPS: dict[str, Callable[[Content], Content]] = {
    "settings.json": lambda stored: {"weights": ""} | _request(stored),
    "comparison.json": lambda stored: (
        stored | {"data": {name: _request(each) for name, each in stored["data"].items()}}
    ),
    "fit.json": _fit,
    "result.json": _result,
    "config.json": _model,
    "state.pt": _checkpoint,
    "arrays.json": lambda stored: {"clusters": None} | stored,
}
