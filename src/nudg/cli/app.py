"""The `nudg` command, and what each way of ending means for its exit status."""

import atexit
import dataclasses
import functools
import gc
import importlib.metadata
import inspect
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

from nudg.base.errors import Interrupted, RunError, UsageError
from nudg.cli import simulate
from nudg.cli.console import complain, prints_json, say, showing_progress
from nudg.cli.options import Json

_MISTAKES = UsageError, PermissionError, NotADirectoryError, IsADirectoryError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def _print_version(asked: bool) -> None:
    if asked:
        say(f"nudg {importlib.metadata.version('nudg')}")
        raise typer.Exit


@app.callback()
def nudg(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    """Train image classifiers that hold up on a camera, site or style they never saw."""


def _command(function: Callable[..., None]) -> Callable[..., None]:
    """As Typer runs it: with `--json`, and with each field of a dataclass as a flag of its own."""
    own = inspect.signature(function).parameters
    groups: dict[str, Any] = {
        name: each.annotation for name, each in own.items() if dataclasses.is_dataclass(each.annotation)
    }
    flags: dict[str, inspect.Parameter] = {}
    for name, parameter in own.items():
        flags |= inspect.signature(groups[name]).parameters if name in groups else {name: parameter}
    flags["json"] = inspect.Parameter("json", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=Json)

    @functools.wraps(function)
    def run(**values: Any) -> None:
        prints_json.set(values["json"])
        try:
            for name, group in groups.items():
                values[name] = group(
                    **{field.name: values[field.name] for field in dataclasses.fields(group)}
                )
            with showing_progress():
                function(**{name: values[name] for name in own})
        except BrokenPipeError:  # Typer ends quietly on this, as under `| head`.
            raise
        except (UsageError, RunError, OSError) as error:
            complain(str(error), "Error: ", "bold red")
            raise typer.Exit(2 if isinstance(error, _MISTAKES) else 1) from None
        except Interrupted as stop:
            complain(str(stop))
            raise typer.Exit(128 + stop.signal_number) from None

    flat = [flag.replace(kind=inspect.Parameter.KEYWORD_ONLY) for flag in flags.values()]
    run.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    run.__annotations__ = {flag.name: flag.annotation for flag in flat}
    return run


# By the user's job. Each is the function of that name, in the file of that name.
_COMMANDS = {
    "Build a model": "demo inspect fit train evaluate explain",
    "Take it to a new site": "monitor adapt",
    "Ship it": "predict distill export",
    "Do research": "compare report methods download embed probe",
    "Housekeeping": "cache",
}
for _job, _names in _COMMANDS.items():
    for _name in _names.split():
        _function = getattr(importlib.import_module(f"nudg.cli.{_name}"), _name)
        app.command(rich_help_panel=_job)(_command(_function))

_simulations = typer.Typer(no_args_is_help=True, help="Run one of the paper's two synthetic studies.")
_simulations.command()(_command(simulate.plane))
_simulations.command()(_command(simulate.theorem))
app.add_typer(_simulations, name="simulate", rich_help_panel="Do research")


def main() -> None:
    from nudg.base.machine import keep_freed_memory

    keep_freed_memory()
    atexit.register(gc.freeze)  # Python would spend over a second on exit, taking torch's objects apart.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    app(prog_name="nudg")
