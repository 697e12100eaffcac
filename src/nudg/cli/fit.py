"""`nudg fit`."""

from typing import Annotated

from typer import Option

from nudg.base.progress import log
from nudg.cli.console import say, say_json, say_table
from nudg.cli.options import Data, DataFlags, Json, TrainingFlags, Trial, Workers, call_arguments
from nudg.cli.train import result_json


def fit(
    data: Data,
    flags: TrainingFlags,
    data_flags: DataFlags,
    method: Annotated[
        str | None, Option(help="swad-nu by default. One that ends in -nu is also tried without.")
    ] = None,
    trial: Trial = None,
    workers: Workers = None,
    time_limit: Annotated[
        float | None, Option(help="30 by default; 0 is no limit.", metavar="MINUTES")
    ] = None,
    json: Json = False,
) -> None:
    """Choose a recipe by held-out domains, train it on all, and say what to expect on a new one."""
    from nudg.api.fitting import fit
    from nudg.data.spelling import some_of

    own = {"method": method, "trial": trial, "workers": workers, "time_limit": time_limit}
    result = fit(data, **call_arguments(flags, data_flags, **own))
    if json:
        for note in result.details["notes"]:
            log.warning("%s", note)
        say_json(result_json(result))
        return
    recipes, baselines = result.details["recipes"], result.details["baselines"]
    if recipes:
        titles = {
            "accuracy": "On held-out sources",
            "balanced_accuracy": "Balanced",
            "worst_group": "Their worst groups",
        }
        shown = [key for key in titles if key in recipes[0]]
        rows = [
            [each["recipe"] + (" (chosen)" if each["chosen"] else ""), f"{each['nu']:g}"]
            + [f"{each[key]:.1%}" for key in shown]
            for each in recipes
        ]
        rows += [[name, "", f"{value:.1%}", *[""] * (len(shown) - 1)] for name, value in baselines.items()]
        say_table(["Recipe", "NU weight", *(titles[key] for key in shown)], rows)
    elif baselines:
        say_table(
            ["Baseline", "On validation images"],
            [[name, f"{value:.1%}"] for name, value in baselines.items()],
        )
    if dropped := result.details["dropped"]:
        say(f"\nThese gained too little on the default's hardest fold, {some_of(dropped[0]['held_out'])}:")
        rows = [
            [
                each["recipe"],
                f"{each['nu']:g}",
                "diverged" if each["gain"] is None else f"{100 * each['gain']:+.1f}",
            ]
            for each in dropped
        ]
        say_table(["Recipe", "NU weight", "Points gained there"], rows)
    if baselines and "zero-shot" not in baselines:
        say("There is no zero-shot row, since this backbone reads no class names.")
    say(f"\n{result!r}")
