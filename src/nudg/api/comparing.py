"""`nudg.compare`."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from torch.utils.data import Dataset

from nudg.analysis.summary import summarise
from nudg.api.comparison_result import Comparison
from nudg.api.training import Data
from nudg.base.errors import UsageError
from nudg.base.files import sole_writer
from nudg.data.catalog import build_catalog
from nudg.data.loading import DataSpec, checked_listing, outline_data, refuse_output_inside, usable
from nudg.data.outline import Outline
from nudg.data.stored_listing import stored_catalog
from nudg.launch.jobs import Job, shared_trainings
from nudg.launch.launcher import Launcher
from nudg.methods.method import Method
from nudg.models.backbones.own import find_own
from nudg.planning.planner import checked_choices
from nudg.planning.request import Names, StrPath, as_count, gather
from nudg.report.comparison.page import write_page
from nudg.runs.callback import Callback, checked_callback
from nudg.runs.run_folder import default_folder, slug
from nudg.settings import CIRCUMSTANCES
from nudg.studies.compare.comparison import REPORT, check_jobs, require_own_comparison, run_comparison
from nudg.studies.compare.design import Design
from nudg.studies.reading_check import check_reading


def compare(
    data: Data | Iterable[Data] | None = None,
    *,
    methods: Names | type[Method] | Iterable[str | type[Method]] = None,
    target: Names = None,
    source: Names = None,
    trials: int | None = None,
    search: int | None = None,
    selection: str | None = None,
    out: StrPath | None = None,
    launcher: str | None = None,
    workers: int | None = None,
    slurm: Mapping[str, Any] | None = None,
    keep_models: bool | None = None,
    config: StrPath | None = None,
    callback: Callback | None = None,
    **settings: Any,
) -> Comparison:
    """Hold out each domain in turn, for each method and trial. Repeating the call does only what is missing.

    Args:
        data: One data set or several, as for `nudg.train`.
        methods: Names, or subclasses of `nudg.Method`. The first is the baseline. By default `erm`,
            `erm-nu`, `swad` and `swad-nu`.
        target: The domains to hold out, one at a time; by default all.
        source: The domains to train on; by default all the others.
        trials: 3 by default. Each has its own split and seeds.
        search: Draws of the settings for each method; the first is the defaults.
        selection: `source` (the default), `leave-one-out` or `oracle`.
        out: The comparison's folder; by default a new one under `runs/`.
        launcher: `local` (the default) or `slurm`.
        workers: Jobs at a time. With 0 they run in this process.
        slurm: Options for sbatch, such as `{"partition": "gpu", "gres": "gpu:1"}`.
        keep_models: Save each run's model too.
        config: A TOML file of these same arguments, which those given here beat.
        callback: Is called in this process with each evaluation of a run, when that run ends.
        settings: As for `nudg.train`, with `plugin`, `data_dir` and `columns`. `nu` may be a list.

    Raises:
        ValueError: For a mistake in the data or the arguments. A job that fails raises nothing.
    """
    return Request(**locals()).run()


class Request:
    """The arguments of `compare`, sorted by what they are for."""

    def __init__(self, config: StrPath | None, settings: Mapping[str, Any], **arguments: Any) -> None:
        asked = gather(config, settings, **arguments)
        options = DataSpec.take_options(asked)
        data = asked.pop("data", [])
        is_one = isinstance(data, str | Mapping | Dataset) or not isinstance(data, Iterable)
        if not (data := [data] if is_one else list(data)):
            raise UsageError("Name the data to compare on, as in: nudg compare photos/")
        workers = as_count("workers", asked.pop("workers"), 0) if "workers" in asked else None
        callback = checked_callback(asked.pop("callback", None))
        self.launcher = Launcher(asked.pop("launcher", "local"), workers, asked.pop("slurm", {}), callback)
        self.keep_models = bool(asked.pop("keep_models", False))
        out = asked.pop("out", None)
        self.design = Design(asked, gather(None, settings, **arguments).keys() - {"methods", "data"})
        shared = checked_choices("erm", self.design.shared)
        self.specs = [
            DataSpec.of(each, **options, loader_workers=shared.get("loader_workers")) for each in data
        ]

        extensible = {*CIRCUMSTANCES, "nu", "search"}
        defining = sorted(
            (name, str(value)) for name, value in self.design.settings.items() if name not in extensible
        )
        if self.design.selection == "leave-one-out":
            defining += [("track_targets", "True")]
        if own := find_own(shared.get("backbone", ""), self.design.plugins.network):
            defining += [("network", own.version)]
        name = f"{slug(Path(self.specs[0].location).stem)}-compare"
        self.out = (
            Path(out).expanduser() if out else default_folder(name, self.specs, self.design.sources, defining)
        )
        for spec in self.specs:
            refuse_output_inside(spec, self.out)

    def jobs(self, outlines: Sequence[Outline] = ()) -> list[Job]:
        """What would run. No image is opened, and nothing is written."""
        outlines = outlines or [outline_data(spec) for spec in self.specs]
        if twice := [name for name, count in Counter(each.name for each in outlines).items() if count > 1]:
            raise UsageError(
                f"Two of the data sets are called '{twice[0]}'. Rename a folder, or give it once."
            )
        pairs = zip(self.specs, outlines, strict=True)
        jobs = [job for pair in pairs for job in shared_trainings(self.design.runs(*pair, self.out))]
        check_jobs(jobs)
        return jobs

    def run(self) -> Comparison:
        require_own_comparison(self.out)
        known = [stored_catalog(spec, self.out) for spec in self.specs]
        listed = [
            (catalog.listing, catalog.benchmark) if catalog else checked_listing(spec)
            for spec, catalog in zip(self.specs, known, strict=True)
        ]
        for spec, (listing, _) in zip(self.specs, listed, strict=True):
            refuse_output_inside(spec, self.out, listing)
        self.jobs([Outline.of(*each) for each in listed])
        catalogs = [usable(old or build_catalog(*each)) for old, each in zip(known, listed, strict=True)]
        data = list(zip(self.specs, catalogs, strict=True))
        for spec, catalog in data:
            check_reading(self.design.reference(spec, catalog.outline), catalog, self.out)
        with sole_writer(self.out):
            failed = run_comparison(self.design, data, self.out.absolute(), self.launcher, self.keep_models)
            summary = summarise(self.out, self.design.selection)
            page = write_page(summary, self.out / REPORT)
        return Comparison(summary, failed, page)
