"""`nudg.train`."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from torch.utils.data import Dataset

from nudg.base.device import device_kind
from nudg.base.errors import UsageError
from nudg.base.progress import log
from nudg.data.catalog import Catalog, build_catalog
from nudg.data.loading import DataSpec, checked_listing, refuse_output_inside, usable
from nudg.data.outline import Outline
from nudg.data.spelling import some_of
from nudg.data.stored_listing import stored_listings
from nudg.methods.method import Method
from nudg.methods.names import MethodName
from nudg.planning.plan import Plan
from nudg.planning.planner import checked_choices, plan_run
from nudg.planning.plugins import Plugins
from nudg.planning.request import Names, StrPath, as_count, as_names, gather
from nudg.runs.callback import Callback, checked_callback
from nudg.runs.file_names import MODEL
from nudg.runs.result import Result
from nudg.runs.run_folder import default_folder, require_own, slug
from nudg.studies.reading_check import check_reading
from nudg.training.run import run_training

DEFAULT_METHOD = "swad-nu"

# A name or a path; or a torch Dataset for each domain.
Data = StrPath | Mapping[str, Any] | Dataset[Any]


def train(
    data: Data,
    *,
    method: str | type[Method] | None = None,
    target: Names = None,
    source: Names = None,
    trial: int | None = None,
    out: StrPath | None = None,
    config: StrPath | None = None,
    plugin: StrPath | type[Method] | Iterable[StrPath | type[Method]] | None = None,
    data_dir: StrPath | None = None,
    columns: Mapping[str, str] | None = None,
    callback: Callback | None = None,
    **settings: Any,
) -> Result:
    """Train one model. Repeating the call resumes it, or gives the finished result again.

    Args:
        data: A folder, an archive, a manifest, a file of features, `hf:owner/name`, a built-in name such as
            `digits`, or a mapping from domain names to torch Datasets of (input, label).
        method: `[swad-|sma-]BASE[-nu]`, or a subclass of `nudg.Method`; `swad-nu` by default.
        target: Domains to hold out and score.
        source: Domains to train on; by default all the others.
        trial: Chooses the split and the seeds; 0 by default.
        out: The run folder; by default a new one under `runs/`.
        config: A TOML file of these same arguments, which those given here beat.
        plugin: Further methods, which `method` can then name: files that define them, or the classes.
        data_dir: Where named benchmarks are kept.
        columns: A table's column for any of `path`, `label`, `domain`, `group`, `split` and `subject`.
        callback: Is called with a dictionary of figures after each evaluation.
        settings: Any documented setting, such as `backbone`, `tune`, `steps`, `lr` or `nu`; and
            `layout`, `image_root` and `exclude_label`, which say how to read the data. `backbone` may be a
            module of your own that maps inputs to features, or a function that makes one.

    Raises:
        ValueError: For a mistake in the data or the arguments, with its cause and fix.
        RuntimeError: If the run fails.
    """
    asked = gather(**locals())
    plugins, callback = Plugins.take(asked), checked_callback(asked.pop("callback", None))
    name, draw = str(asked.pop("method", DEFAULT_METHOD)), as_count("draw", asked.pop("draw", 0), 0)
    plan, catalog, folder = plan_and_open(data, name, asked, plugins, [MethodName.parse(name)], draw)
    require_own(folder)
    check_reading(plan, catalog, folder)
    log.info("Training %s on %s, in %s.", plan.method, some_of(plan.sources, 8), folder)
    resumed_from = run_training({folder: plan}, catalog, callback=callback)
    if not (folder / MODEL).is_dir():
        raise UsageError(f"The finished run in {folder} has no model. Choose another --out to train one.")
    return Result.read(folder, resumed_from)


def plan_and_open(
    data: Data, method: str, asked: dict[str, Any], plugins: Plugins, naming: Sequence[object], draw: int = 0
) -> tuple[Plan, Catalog, Path]:
    """Every mistake that can be is refused before an image is opened. Only settings are left in `asked`.

    Args:
        naming: A word for the default folder's name, then whatever else sets that folder apart.
    """
    out = Path(given).expanduser() if (given := asked.pop("out", None)) else None
    asked.pop("data", None)
    options = DataSpec.take_options(asked)
    targets, sources = as_names(asked.pop("target", None)), as_names(asked.pop("source", None))
    trial = as_count("trial", asked.pop("trial", 0), 0)
    chosen = checked_choices(method, asked, plugins)
    device_kind(chosen.get("device", "auto"))
    spec = DataSpec.of(data, **options, loader_workers=chosen.get("loader_workers"))

    def plan_on(outline: Outline) -> Plan:
        return plan_run(spec, outline, method, asked, targets, sources, trial, draw, plugins)

    def folder_for(plan: Plan, fingerprint: str) -> Path:
        fixed = {key: value for key, value in plan.identity.items() if key in {*plan.given, "plugin_code"}}
        which = fingerprint, plan.targets, plan.sources, plan.trial, plan.draw, fixed
        network = [plan.weights] if plan.own_backbone else []
        return out or default_folder(f"{slug(plan.outline.name)}-{naming[0]}", *which, *network, *naming[1:])

    known = None
    for stored in stored_listings(spec, [out] if out else Path("runs").glob("*")):
        with suppress(UsageError):  # Another run's reading need not have this one's domains.
            plan = plan_on(Outline.of(stored.listing, stored.benchmark))
            if not known and folder_for(plan, stored.fingerprint) in stored.folders:
                known = stored.catalog()
    listed = (known.listing, known.benchmark) if known else checked_listing(spec)
    plan = plan_on(Outline.of(*listed))
    plan.check()
    catalog = usable(known or build_catalog(*listed))
    if catalog.outline != plan.outline:  # Unreadable images can cost it a domain, or its groups.
        plan = plan_on(catalog.outline)
        plan.check()
    folder = folder_for(plan, catalog.fingerprint)
    refuse_output_inside(spec, folder, catalog.listing)
    return plan, catalog, folder
