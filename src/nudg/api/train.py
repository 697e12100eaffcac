"""`nudg.train`."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from nudg.base.errors import UsageError
from nudg.base.progress import log
from nudg.data.loading import DataSpec, open_data, refuse_output_inside
from nudg.training.folder import default_folder, slug
from nudg.training.layout import MODEL
from nudg.training.plan import Plan
from nudg.training.planning import plan_run
from nudg.training.request import Names, StrPath, as_count, as_names, gather, plugin_paths
from nudg.training.run import Result, run_training

DEFAULT_METHOD = "swad-nu"


def train(
    data: StrPath,
    *,
    method: str | None = None,
    target: Names = None,
    source: Names = None,
    trial: int | None = None,
    out: StrPath | None = None,
    config: StrPath | None = None,
    plugin: StrPath | list[StrPath] | None = None,
    data_dir: StrPath | None = None,
    columns: Mapping[str, str] | None = None,
    **settings: Any,
) -> Result:
    """Train one model. Repeating the call resumes it, or gives the finished result again.

    Args:
        data: A folder, a manifest, `hf:owner/name`, or a built-in name such as `digits`.
        method: `[swad-|sma-]BASE[-nu]`; `swad-nu` by default.
        target: Domains to hold out and score.
        source: Domains to train on; by default all the others.
        trial: Chooses the split and the seeds; 0 by default.
        out: The run folder; by default a new one under `runs/`.
        config: A TOML file of these same arguments, which those given here beat.
        plugin: Files that define further methods.
        data_dir: Where named benchmarks are kept.
        columns: A table's column for any of `path`, `label`, `domain`, `group` and `split`.
        settings: Any documented setting, such as `backbone`, `tune`, `steps`, `lr` or `nu`.

    Raises:
        ValueError: For a mistake in the data or the arguments, with its cause and fix.
        RuntimeError: If the run fails.
    """
    which = {"method": method, "target": target, "source": source, "trial": trial, "out": out}
    asked = gather(config, {**which, "plugin": plugin, "data_dir": data_dir, "columns": columns, **settings})
    request = RunRequest(data, asked)
    name, draw = str(asked.pop("method", DEFAULT_METHOD)), as_count("draw", asked.pop("draw", 0), 0)
    plan = request.plan(name, asked, draw=draw)
    plan.check()

    folder = request.folder(plan, str(plan.method))
    log.info("Training %s on %s, in %s.", plan.method, ", ".join(plan.sources), folder)
    resumed_from = run_training({folder: plan}, request.catalog)
    if not (folder / MODEL).is_dir():
        raise UsageError(f"The finished run in {folder} has no model. Choose another --out to train one.")
    return Result.read(folder, resumed_from)


class RunRequest:
    """Takes from `asked` the data and the arguments that say which run it is, and leaves the rest."""

    def __init__(self, data: StrPath, asked: dict[str, Any]) -> None:
        asked.pop("data", None)
        self._spec = DataSpec.of(str(data), asked.pop("data_dir", None), asked.pop("columns", None))
        self._out = asked.pop("out", None)
        self.catalog = open_data(self._spec)
        self.plan = partial(
            plan_run,
            self._spec,
            self.catalog.outline,
            targets=as_names(asked.pop("target", None)),
            sources=as_names(asked.pop("source", None)),
            trial=as_count("trial", asked.pop("trial", 0), 0),
            plugins=plugin_paths(asked.pop("plugin", None)),
        )

    def folder(self, plan: Plan, name: str, *distinguishing: object) -> Path:
        chosen = {key: value for key, value in plan.identity.items() if key in {*plan.given, "plugin_code"}}
        which = self.catalog.fingerprint, plan.targets, plan.sources, plan.trial, plan.draw, chosen
        default = default_folder(f"{slug(plan.outline.name)}-{name}", *which, *distinguishing)
        folder = Path(self._out).expanduser() if self._out else default
        refuse_output_inside(self._spec, folder)
        return folder
