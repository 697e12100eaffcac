"""`nudg train`."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from nudg.cli.console import say, say_json
from nudg.cli.options import Data, DataFlags, TrainingFlags, Trial, call_arguments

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
) -> None:
    """Train one model, on every domain that --target does not name."""
    from nudg.api.training import train

    result = train(data, **call_arguments(flags, data_flags, method=method, trial=trial))
    say_json(result_json(result))
    say(repr(result))


def result_json(result: "Result") -> dict[str, Any]:
    details = {name: value for name, value in result.details.items() if name != "candidates"}
    worst = [scores["worst_group"] for scores in details["targets"].values() if "worst_group" in scores]
    groups = {"worst_group_accuracy": min(worst)} if worst else {}
    return {**details, **groups, "model": str(result.model), "resumed_from_step": result.resumed_from_step}
