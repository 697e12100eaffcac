"""`nudg methods`."""

import inspect
from typing import TYPE_CHECKING, Any

from nudg.cli.console import say, say_json
from nudg.cli.options import Plugins

if TYPE_CHECKING:
    from nudg.methods.method import Method


def methods(plugin: Plugins = None) -> None:
    """List every method with its paper, settings and needs."""
    from nudg.methods.registry import load_methods
    from nudg.planning.request import plugin_paths

    records = [_record(method) for method in load_methods(plugin_paths(plugin)).values()]
    say_json({"methods": records})
    for record in records:
        say(f"{record['name']}: {record['idea']}")
        if record["paper"]:
            say(f"    Paper: {record['paper']}")
        if record["needs"]:
            say(f"    Needs: {', '.join(record['needs'])}")
        if record["predicts_from_batch"]:
            say("    Predicts from the batch: a label depends on the images given with it.")
        for name, about in record["settings"].items():
            searched = f" Searched: {about['search']}." if about["search"] else ""
            default = f"{about['default']:.4g}" if isinstance(about["default"], float) else about["default"]
            say(f"    {name} = {default}. {about['meaning']}.{searched}")
        say()
    say("Names compose as [swad-|sma-]BASE[-nu], as in swad-coral-nu; swad is short for swad-erm.")


def _record(method: "type[Method]") -> dict[str, Any]:
    ranges = {
        name: "by its own function" if inspect.isfunction(search) else str(search)
        for name, search in method.Settings.searched().items()
    }
    return {
        "name": method.name,
        "idea": (method.__doc__ or "").strip().partition("\n")[0],
        "paper": method.paper,
        "needs": list(method.needs),
        "predicts_from_batch": method.network_type.predicts_from_batch,
        "settings": {
            name: {"default": field.default, "meaning": field.description or "", "search": ranges.get(name)}
            for name, field in method.Settings.fields().items()
        },
    }
