"""`nudg.fit`."""

from typing import Any

from nudg.api.training import DEFAULT_METHOD, Data, choose_folder, plan_and_open
from nudg.launch.launcher import Launcher
from nudg.methods.method import Method
from nudg.planning.planner import checked_choices
from nudg.planning.plugins import Plugins
from nudg.planning.request import Names, StrPath, as_count, as_list, gather
from nudg.runs.callback import Callback, checked_callback
from nudg.runs.result import Fit
from nudg.studies.fit.cross_validation import Fitting


def fit(
    data: Data,
    *,
    method: str | type[Method] | None = None,
    target: Names = None,
    source: Names = None,
    trial: int | None = None,
    out: StrPath | None = None,
    workers: int | None = None,
    config: StrPath | None = None,
    callback: Callback | None = None,
    **settings: Any,
) -> Fit:
    """Choose a recipe by holding out each source domain in turn, then train it on all of them.

    The arguments are `nudg.train`'s, and so are the errors. Repeating the call resumes it.

    Args:
        method: `swad-nu` by default. One that ends in `-nu` is also tried without.
        target: Domains that only score the final model. They inform neither the choice nor the estimate.
        workers: Runs at a time, as for `nudg.compare`. So is `callback`.
        settings: One that is given is not varied. `nu` may be a list of the weights to try.
    """
    which = {"method": method, "target": target, "source": source, "trial": trial, "out": out}
    asked = gather(config, {**which, "workers": workers, **settings})
    workers = as_count("workers", asked.pop("workers"), 0) if "workers" in asked else None
    launcher, plugins = Launcher(workers=workers, callback=checked_callback(callback)), Plugins.take(asked)
    name, weights = str(asked.pop("method", DEFAULT_METHOD)), as_list(asked.pop("nu", None))
    out = asked.pop("out", None)
    for weight in weights:
        checked_choices(name, {"nu": weight}, plugins)
    default, catalog = plan_and_open(data, name, asked, plugins)
    folder = choose_folder(out, default, catalog, "fit", default.method, weights)
    return Fit.read(folder, Fitting(default, asked, weights, catalog).run(folder, launcher))
