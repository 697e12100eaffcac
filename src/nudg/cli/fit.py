"""`nudg fit`."""

from typing import Annotated

from typer import Option

from nudg.base.progress import log
from nudg.base.tables import as_text
from nudg.cli.console import say, say_json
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
    from nudg.report.fit_page import recipe_tables, stress_table

    own = {"method": method, "trial": trial, "workers": workers, "time_limit": time_limit}
    result = fit(data, **call_arguments(flags, data_flags, **own))
    if json:
        for note in result.details["notes"]:
            log.warning("%s", note)
        say_json(result_json(result) | {"page": str(result.page)})
        return
    tables = [*recipe_tables(result.details)]
    if stress := result.details["stress"]:
        tables.append(stress_table(stress))
    for table in tables:
        say(f"{as_text(table)}\n")
    say(f"{result!r}\n\nThe page {result.page} shows the mistakes.")
