"""`nudg.fit`."""

import time
from typing import Any

from nudg.analysis.reading import FIT
from nudg.api.training import DEFAULT_METHOD, Data, plan_and_open
from nudg.data.images.views import PlainView
from nudg.inputs.opening import levels_for
from nudg.launch.launcher import Launcher
from nudg.methods.method import Method
from nudg.methods.names import MethodName
from nudg.planning.planner import checked_choices
from nudg.planning.plugins import Plugins
from nudg.planning.request import Names, StrPath, as_count, as_list, as_minutes, gather
from nudg.report.fit_page import write_fit_page
from nudg.runs.callback import Callback, checked_callback
from nudg.runs.result import Fit
from nudg.runs.run_folder import require_own_fit
from nudg.studies.fit.fitting import FOLDS, Fitting
from nudg.studies.fit.folds import Folds
from nudg.studies.reading_check import check_reading


def fit(
    data: Data,
    *,
    method: str | type[Method] | None = None,
    target: Names = None,
    source: Names = None,
    trial: int | None = None,
    out: StrPath | None = None,
    workers: int | None = None,
    time_limit: float | None = None,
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
        time_limit: The minutes to plan for, 30 by default; 0 is no limit.
        settings: One that is given is not varied. `nu` may be a list of the weights to try.
    """
    asked, began = gather(**locals()), time.monotonic()
    minutes = as_minutes(asked.pop("time_limit")) if "time_limit" in asked else None
    workers = as_count("workers", asked.pop("workers"), 0) if "workers" in asked else None
    launcher = Launcher(workers=workers, callback=checked_callback(asked.pop("callback", None)))
    plugins = Plugins.take(asked)
    name, weights = str(asked.pop("method", DEFAULT_METHOD)), as_list(asked.pop("nu", None))
    for weight in weights:
        checked_choices(name, {"nu": weight}, plugins)
    naming = ["fit", MethodName.parse(name), weights, *([] if minutes is None else [minutes])]
    default, catalog, folder = plan_and_open(data, name, asked, plugins, naming)
    require_own_fit(folder, folder / FOLDS / FIT)
    check_reading(default, catalog, folder)
    fitting = Fitting(Folds(default, asked, catalog), weights, minutes, began)
    result = Fit.read(folder, fitting.run(folder, launcher))
    if not result.page.exists():
        own, levels = default.settings, levels_for(default, catalog, default.split(catalog))
        view = PlainView(own.image_size, own.center_crop, levels) if catalog.form.is_images else None
        write_fit_page(result.details, catalog, view, result.page)
    return result
