"""A result's accuracies as rows of a table, for the terminal, a notebook and the model card alike."""

from collections.abc import Iterator, Mapping
from typing import Any

from nudg.runs.class_figures import class_facts

_OF_GROUPS = {"worst_group": "its worst group", "weighted_accuracy": "its groups, weighted as in training"}


def accuracy_facts(result: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Of the validation examples, and of each target."""
    accuracy, validation = result["validation_accuracy"], result["validation"] or {}
    yield "Validation accuracy", "not measured" if accuracy is None else f"{accuracy:.1%}"
    yield from facts_beneath(validation | {"worst_group": result.get("validation_worst_group_accuracy")})
    for name, scores in result["targets"].items():
        yield f"Held-out accuracy on {name}", f"{scores['accuracy']:.1%}"
        yield from facts_beneath(scores)


def describe_estimate(estimate: Mapping[str, Any]) -> str:
    worst, domains = estimate["worst_domain"], estimate["domains"]
    judged = f"{len(domains)} held-out domains"
    if (fewest := estimate.get("fewest_images", 1)) > 1:
        judged = f"the {len(domains)} held-out domains with {fewest} examples or more"
    return (
        f"{estimate['mean']:.1%}, likely between {estimate['low']:.1%} and {estimate['high']:.1%}; the worst "
        f"of {judged} was {worst}, at {domains[worst]:.1%}"
    )


def facts_beneath(scores: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Those that go under an accuracy, indented."""
    rows = [("examples scored", f"{scores['images']:,}")] if "images" in scores else []
    rows += class_facts(scores)
    rows += [(name, f"{scores[key]:.1%}") for key, name in _OF_GROUPS.items() if scores.get(key) is not None]
    for label, count in scores.get("unseen_classes", {}).items():
        rows.append((f"not scored: '{label}', in no source", f"{count:,}"))
    return [(f"  {name}", value) for name, value in rows]
