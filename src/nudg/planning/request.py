"""What the user asked for: arguments laid over a configuration file."""

import math
import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib import resources
from os import PathLike
from pathlib import Path
from typing import Any

from nudg.base.errors import UsageError
from nudg.base.files import read_user_text
from nudg.planning.descriptions import read_descriptions
from nudg.settings import NOT_FOR_USERS

StrPath = str | PathLike[str]
Names = str | Iterable[str] | None

_MOST = {"trials": 10_000, "search": 10_000, "workers": 10_000}


def gather(config: StrPath | None, settings: Mapping[str, Any], **arguments: Any) -> dict[str, Any]:
    """The file's values, then every argument of a call that is not None."""
    asked = read_config(config) if config else {}
    asked |= {
        setting_name(name): value for name, value in (arguments | {**settings}).items() if value is not None
    }
    for name in NOT_FOR_USERS & asked.keys():
        raise UsageError(f"{name} is not a setting to give. Leave it out: a stored run keeps its own.")
    if "describe" in asked:  # A run stores the words, so that it notices when the file changes.
        asked["describe"] = read_descriptions(asked["describe"])
    return asked


def setting_name(name: str) -> str:
    """`batch-size` as in a flag, and `lambda_` as in Python, are `batch_size` and `lambda`."""
    return name.strip().replace("-", "_").rstrip("_")


def read_config(config: StrPath) -> dict[str, Any]:
    """A TOML file of arguments, or one that ships with nudg by name. Its paths start from its folder."""
    path = Path(config).expanduser()
    shipped = Path(str(resources.files("nudg") / "configs" / f"{path.name}.toml"))
    if not path.is_file() and shipped.is_file():
        path = shipped
    try:
        values = _named(tomllib.loads(read_user_text(path)))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(
            f"{path} is not valid TOML: {error}. Put text in quotes, and a path with "
            "backslashes in single ones."
        ) from error
    for name, value in values.items():
        if isinstance(value, dict) and name not in ("columns", "slurm", "describe"):
            raise UsageError(f"{path} has a table [{name}]. Settings go at the top, without a heading.")

    def beside(value: Any) -> str:
        return str(path.parent / Path(str(value)).expanduser())

    for name in ("out", "data_dir", "image_root", "describe"):
        if not isinstance(values.get(name, {}), dict):
            values[name] = beside(values[name])
    if "plugin" in values:
        values["plugin"] = [beside(plugin) for plugin in as_names(values["plugin"])]
    if "data" in values:
        values["data"] = [
            beside(data) if Path(beside(data)).exists() else data for data in as_names(values["data"])
        ]
    if (own := values.get("backbone", "")) and (Path(beside(own)).is_dir() or ".py:" in str(own)):
        values["backbone"] = beside(own)
    return values


def as_items(value: Any) -> list[Any]:
    """One thing, or several, or None."""
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def as_names(value: Any) -> list[str]:
    return [str(item) for item in as_items(value)]


def as_list(value: Any) -> list[str]:
    """A list, or text with commas."""
    return [word.strip() for item in as_names(value) for word in item.split(",") if word.strip()]


def as_count(name: str, value: Any, least: int) -> int:
    most = _MOST.get(name, math.inf)
    if isinstance(value, bool) or not str(value).isdecimal() or not least <= float(str(value)) <= most:
        limits = f"from {least} to {most:,}" if name in _MOST else f"{least} or more"
        raise UsageError(f"{name} cannot be {value!r}: it should be a whole number, {limits}.")
    return int(value)


def plugin_paths(value: Any) -> list[str]:
    return [str(Path(plugin).expanduser().absolute()) for plugin in as_names(value)]


def _named(values: Mapping[str, Any]) -> dict[str, Any]:
    named = {setting_name(name): value for name, value in values.items()}
    if isinstance(named.get("override"), list):
        named["override"] = [
            _named(entry) if isinstance(entry, dict) else entry for entry in named["override"]
        ]
    return named


def as_minutes(value: Any) -> float:
    with suppress(TypeError, ValueError):
        if 0 <= float(value) < math.inf:
            return float(value)
    raise UsageError(f"time_limit cannot be {value!r}: it should be a number of minutes, or 0 for no limit.")
