"""`nudg train`."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from nudg.cli.console import say, say_json, say_table
from nudg.cli.options import Data, DataFlags, Json, TrainingFlags, Trial, call_arguments

if TYPE_CHECKING:
    from nudg.runs.result import Result


def train(
    data: Data,
    flags: TrainingFlags,
    data_flags: DataFlags,
    method: Annotated[
        str | None, Option(help="erm, erm-nu, swad, swad-nu (the default), or see `nudg methods`.")
    ] = None,
    trial: Trial = None,
    json: Json = False,
) -> None:
    """Train one model, on every domain that --target does not name."""
    from nudg.api.training import train

    result = train(data, **call_arguments(flags, data_flags, method=method, trial=trial))
    if json:
        say_json(result_json(result))
    else:
        say_result(result)


def result_json(result: "Result") -> dict[str, Any]:
    details = {name: value for name, value in result.details.items() if name != "candidates"}
    worst = [scores["worst_group"] for scores in details["targets"].values() if "worst_group" in scores]
    groups = {"worst_group_accuracy": min(worst)} if worst else {}
    return {**details, **groups, "model": str(result.model), "resumed_from_step": result.resumed_from_step}


def say_result(result: "Result") -> None:
    details = result.details
    rows = [("Validation accuracy", f"{result.validation_accuracy:.1%}")]
    for name, scores in details["targets"].items():
        rows.append((f"Held-out accuracy on {name}", f"{scores['accuracy']:.1%}"))
        if "worst_group" in scores:
            rows.append(("  its worst group", f"{scores['worst_group']:.1%}"))
        if scores.get("weighted_accuracy") is not None:
            rows.append(("  its groups, weighted as in training", f"{scores['weighted_accuracy']:.1%}"))
        rows += [
            (f"  not scored: '{label}', in no source", f"{count} images")
            for label, count in scores["unseen_classes"].items()
        ]
    rows.append(("Stable rank", f"{result.stable_rank:.2f}"))
    if window := details["averaged_steps"]:
        rows.append(("Averaged steps", f"{window[0]} to {window[1]}"))
    else:
        rows.append(("Chosen step", str(details["chosen_step"])))
    say_table([result.method, ""], rows)
    if details["departures"]:
        say(f"Departures from the protocol: {'; '.join(details['departures'])}.")
    for warning in details["warnings"]:
        say(f"Warning: {warning}")
    say(f"Model: {result.model}")
