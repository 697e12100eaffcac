"""`nudg download`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from nudg.base.errors import UsageError, unknown
from nudg.cli.console import say, say_json

_NAMES = "pacs, vlcs, office-home, terra-incognita, domainnet, waterbirds, colored-mnist or rotated-mnist"


def download(
    name: Annotated[str, Argument(help=f"{_NAMES}.")],
    archives: Annotated[
        list[str] | None,
        Option("--from", metavar="ARCHIVE", help="A file or an address to use instead. Repeatable."),
    ] = None,
    hub: Annotated[bool, Option("--hub", help="Take the Hugging Face copy rather than the archive.")] = False,
    data_dir: Annotated[
        Path | None, Option(help="Where to put it; by default NUDG_DATA or your data folder.")
    ] = None,
) -> None:
    """Fetch a benchmark, or import one that you fetched by hand."""
    from nudg.data.benchmarks.downloading import ORIGINS, download
    from nudg.data.benchmarks.known import data_folder, find_benchmark

    benchmark = find_benchmark(name)
    if benchmark is None:
        raise unknown("data set", name, ORIGINS)
    if benchmark.name not in ORIGINS:
        raise UsageError(f"{benchmark.name} is built in, and needs no download.")
    folder = download(benchmark, data_folder(data_dir), archives or [], hub)
    say_json({"name": benchmark.name, "folder": folder, "terms": ORIGINS[benchmark.name].terms})
    say(f"{benchmark.title} is in {folder}.")
