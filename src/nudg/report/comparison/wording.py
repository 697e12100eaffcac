"""Phrases that the report's sentences and captions share."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from nudg.analysis.summary import DatasetResults

METRICS = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "worst_group": "worst-group accuracy",
    "weighted_accuracy": "accuracy with groups weighted as in training",
}


def listed(items: Sequence[str], most: int | None = None) -> str:
    """As in "a, b and c", or "a, b and 5 more"."""
    if most and len(items) > most + 1:
        items = [*items[:most], f"{len(items) - most} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def counted(counts: Iterable[int], noun: str) -> str:
    """As in "1 trial", or "2 to 3 trials" if the counts differ."""
    ends = sorted(set(counts)) or [0]
    return f"{value_range(ends)} {noun}{'s' if ends != [1] else ''}"


def value_text(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def value_range(values: Iterable[Any]) -> str:
    """The ends of numbers, or each of any other values."""
    found = list(values)
    if all(isinstance(value, int | float) and not isinstance(value, bool) for value in found):
        found.sort()
        return " to ".join(dict.fromkeys(map(value_text, found[:1] + found[-1:])))
    return " or ".join(sorted(set(map(value_text, found))))


def describe_network(settings: Mapping[str, Any]) -> str:
    """Paths are cut to their last part, since a caption is for readers on other machines."""
    backbone = str(settings["backbone"])
    if backbone == "none":
        return "features without a backbone"
    if re.match(r"/|\\\\|[A-Za-z]:[/\\]", backbone):
        backbone = re.split(r"[/\\]", backbone)[-1]
    if backbone.startswith("python:") or ".py:" in backbone:
        backbone = f"custom network {backbone.removeprefix('python:')}"
    return backbone + (f", --tune {settings['tune']}" if "tune" in settings else "")


def describe_setting(dataset: DatasetResults) -> str:
    settings = dataset.example.settings
    protocols = " and ".join(dict.fromkeys(row.runs[0].settings["protocol"] for row in dataset.rows))
    size = f", {settings['image_size']} px" if "image_size" in settings else ""
    pools = ", with the sources pooled" if settings.get("pools") else ""
    return f"{describe_network(settings)}{size}; {protocols} protocol{pools}"
