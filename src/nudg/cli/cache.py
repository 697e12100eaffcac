"""`nudg cache`."""

from typing import Annotated

from typer import Option

from nudg.base.files import cache_folder
from nudg.cli.console import say, say_json, say_table


def cache(
    clear: Annotated[
        bool, Option("--clear", help="Delete what nudg put there, except what a running command is using.")
    ] = False,
) -> None:
    """Show the cache's size by kind, or clear it."""
    from nudg.data.cache import upkeep

    limit = upkeep.size_limit()
    freed = sum(entry.size for entry in upkeep.clear()) if clear else 0
    entries = upkeep.entries()
    kinds = {kind: sum(entry.size for entry in entries if entry.kind == kind) for kind in upkeep.KINDS}
    total = sum(kinds.values())
    sizes = {"bytes": total, "kinds": kinds, "limit_bytes": limit, "freed_bytes": freed}
    say_json({"folder": cache_folder(), **sizes})
    if clear:
        say(f"Cleared {_amount(freed)} from {cache_folder()}.")
        if total:
            say(f"A running command is using the other {_amount(total)}.")
    else:
        say(f"The cache is in {cache_folder()}, and keeps within {_amount(limit)} (NUDG_CACHE_GB).\n")
        rows = [[kind.capitalize(), _amount(size)] for kind, size in (kinds | {"total": total}).items()]
        say_table(["Kind", "Size"], rows)


def _amount(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"
