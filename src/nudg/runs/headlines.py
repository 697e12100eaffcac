"""A result's accuracies as rows of a table, for the terminal, a notebook and the model card alike."""

from collections.abc import Callable, Mapping
from typing import Any

from nudg.runs.class_figures import class_facts

Facts = list[tuple[str, str]]
Escape = Callable[[str], str]


def accuracy_facts(result: Mapping[str, Any], escape: Escape = str) -> Facts:
    """Of the validation examples, and of each target."""
    accuracy, validation = result["validation_accuracy"], result["validation"] or {}
    rows = [("Validation accuracy", "not measured" if accuracy is None else f"{accuracy:.1%}")]
    rows += _beneath(validation | {"worst_group": result.get("validation_worst_group_accuracy")}, escape)
    for name, scores in result["targets"].items():
        rows += [
            (f"Held-out accuracy on {escape(name)}", f"{scores['accuracy']:.1%}"),
            *_beneath(scores, escape),
        ]
    return rows


def estimate_facts(estimate: Mapping[str, Any], escape: Escape = str) -> Facts:
    return [("Expected on a new domain", describe_estimate(estimate, escape)), *_beneath(estimate, escape)]


def describe_estimate(estimate: Mapping[str, Any], escape: Escape = str) -> str:
    worst, domains = estimate["worst_domain"], estimate["domains"]
    judged = f"{len(domains)} held-out domains"
    if (fewest := estimate.get("fewest_images", 1)) > 1:
        judged = f"the {len(domains)} held-out domains with {fewest} examples or more"
    return (
        f"{estimate['mean']:.1%}, likely between {estimate['low']:.1%} and {estimate['high']:.1%}; the worst "
        f"of {judged} was {escape(worst)}, at {domains[worst]:.1%}"
    )


def _beneath(scores: Mapping[str, Any], escape: Escape) -> Facts:
    rows = [("examples scored", f"{scores['images']:,}")] if "images" in scores else []
    rows += class_facts(scores, escape)
    for key, name in (
        ("worst_group", "its worst group"),
        ("weighted_accuracy", "its groups, weighted as in training"),
    ):
        if scores.get(key) is not None:
            rows.append((name, f"{scores[key]:.1%}"))
    for label, count in scores.get("unseen_classes", {}).items():
        rows.append((f"not scored: '{escape(label)}', in no source", f"{count:,}"))
    return [(f"  {name}", value) for name, value in rows]
