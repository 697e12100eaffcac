"""Turn what the user typed for DATA into a catalog."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nudg.base.errors import UsageError, unknown
from nudg.base.ownership import refuse_inside
from nudg.base.progress import log
from nudg.data.benchmarks.known import BENCHMARKS, Benchmark, data_folder, find_benchmark, recognise
from nudg.data.catalog import Catalog, build_catalog
from nudg.data.checks.problems import Problem, announce, raise_errors
from nudg.data.listing import NONE, Listing
from nudg.data.outline import Outline
from nudg.data.sources.archives import archive_name, is_archive, unpacked
from nudg.data.sources.discovery import read_folder, read_manifest
from nudg.data.sources.feature_arrays import is_feature_file
from nudg.data.sources.feature_file import read_feature_file
from nudg.data.sources.folders.placing import parse_layout
from nudg.data.sources.folders.walk import is_hidden
from nudg.data.sources.hub import holds_images, read_hub, read_parquet_files
from nudg.data.sources.subjects import NO_SUBJECTS, with_subjects, without_subjects
from nudg.data.sources.tables.cells import doubtful_markers
from nudg.data.sources.tables.columns import ROLES, overlooked_columns, roles_in
from nudg.data.sources.tables.label_columns import several_labels
from nudg.data.sources.waterbirds import is_waterbirds, read_waterbirds

if TYPE_CHECKING:  # Only data that is given in Python needs torch.
    from nudg.data.sources.torch_datasets import Datasets

HUB_COPY_MARK = ".from-hub"
# Faults that matter only to training.
_HARMLESS_TO_SCORING = (
    *("one-class", "imbalance", "domain-predicts-class", "duplicate", "small-domain", "no-training"),
    *("subject-column", "split-column", "unknown-classes", "many-classes"),
)


@dataclass(frozen=True, repr=False)
class DataSpec:
    """Enough to find a data set again and read it the same way, from any directory or cluster node."""

    location: str
    data_dir: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    layout: str | None = None
    image_root: str | None = None
    exclude_label: tuple[str, ...] = ()
    datasets: "Datasets | None" = None

    def __repr__(self) -> str:
        """Default run folders are named for this, so an option that is not used must leave it as it is."""
        always = ("location", "data_dir", "columns")
        shown = (f"{name}={value!r}" for name, value in vars(self).items() if value or name in always)
        return f"DataSpec({', '.join(shown)})"

    @classmethod
    def take_options(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        """Remove the keywords of `of` from a call's arguments, or from what a run stored, and give them."""
        return {option.name: arguments.pop(option.name, None) for option in fields(cls)[1:-1]}

    @property
    def path(self) -> Path:
        """It is relative if the data is only a name, such as a hub's."""
        return Path(self.data_dir, BENCHMARKS[self.location].folder) if self.data_dir else Path(self.location)

    def stored(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "datasets"}

    @classmethod
    def of(
        cls,
        data: Any,
        data_dir: str | Path | None = None,
        columns: Mapping[str, str] | None = None,
        *,
        layout: str | None = None,
        image_root: str | Path | None = None,
        exclude_label: str | Iterable[str] | None = None,
        loader_workers: int | None = None,
    ) -> "DataSpec":
        """A folder or file that exists wins over a built-in name. What is no name or path is Datasets."""
        if not isinstance(data, str | os.PathLike):
            from nudg.data.sources import torch_datasets

            if columns or layout or image_root:
                raise UsageError("columns, layout and image_root do not apply to Datasets. Leave them out.")
            scanned = torch_datasets.scan(data, loader_workers)
            return cls(torch_datasets.NAME, exclude_label=_as_labels(exclude_label), datasets=scanned)
        columns = columns or {}
        if not isinstance(columns, Mapping) or not all(isinstance(name, str) for name in columns.values()):
            raise UsageError('columns must give a name for each role, as in {label = "kind"}.')
        for role in columns:
            if role not in ROLES:
                raise unknown("column role", role, ROLES)
        if layout and ("label" in columns or image_root):
            raise UsageError(
                "--layout takes the labels from folders, while --image-root and --label-column take them "
                "from a table. Give one kind."
            )
        spec = cls(
            str(data),
            columns=dict(columns),
            layout="/".join(parse_layout(str(layout))) if layout else None,
            exclude_label=_as_labels(exclude_label),
        )
        path = Path(os.path.expanduser(data))  # noqa: PTH111 - pathlib raises for a name like ~draft.
        is_hub, benchmark = str(data).startswith("hf:"), find_benchmark(str(data))
        if not is_hub and path.exists() and not (data_dir and benchmark):
            return replace(spec, location=str(path.absolute()), image_root=_image_root(image_root, path))
        if not (is_hub or benchmark):
            hint = "" if len(path.parts) > 1 or path.suffix else unknown("data set", str(data), BENCHMARKS)
            raise UsageError(f"There is no folder or file '{data}'. {hint}".rstrip())
        if layout or image_root or (benchmark and "subject" in spec.columns):
            flag = "--layout" if layout else "--image-root" if image_root else "--subject-column"
            raise UsageError(f"{flag} is for a folder or a manifest, and {data} is none. Leave it out.")
        if benchmark:
            folder = str(data_folder(data_dir).absolute()) if benchmark.folder else None
            return replace(spec, location=benchmark.name, data_dir=folder, columns={})
        return spec


def _as_labels(names: object) -> tuple[str, ...]:
    """One label or several. A number stands for its text."""
    several = names if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    return tuple(sorted({str(name) for name in several if name is not None}))


def _image_root(given: str | Path | None, data: Path) -> str | None:
    """From the working directory, or else from the data. One inside an archive stays relative."""
    if not given:
        return None
    folder = Path(os.path.expanduser(given))  # noqa: PTH111
    for start in (Path(), data if data.is_dir() else data.parent):
        if (start / folder).is_dir():
            return str((start / folder).absolute())
    if is_archive(data):
        return str(folder)
    raise UsageError(f"There is no folder {given}. Give --image-root the folder that holds the images.")


def inspect_data(spec: DataSpec) -> Catalog:
    """The catalog with every problem in it, usable or not."""
    return build_catalog(*list_data(spec))


def outline_data(spec: DataSpec) -> Outline:
    """Enough to plan runs, without opening an image. A benchmark with known domains need not be there."""
    try:
        return Outline.of(*checked_listing(spec))
    except _NotFetchedError as error:
        log.warning("%s", error)
        return Outline.official(BENCHMARKS[spec.location])


def checked_listing(spec: DataSpec) -> tuple[Listing, Benchmark | None]:
    """Say how the data was read, and refuse what is wrong with it before any image is opened."""
    listing, benchmark = list_data(spec)
    log.info("%s", listing.describe())
    raise_errors(listing.problems)
    return listing, benchmark


def usable(catalog: Catalog, *, to_train: bool = True) -> Catalog:
    """Refuse data that cannot be used, and log its lesser problems."""
    harmless = () if to_train else _HARMLESS_TO_SCORING
    problems = [problem for problem in catalog.problems if problem.kind not in harmless]
    announce(problem for problem in problems if problem.severity != "error")
    raise_errors(problems)
    return catalog


def refuse_output_inside(spec: DataSpec, out: Path, listing: Listing | None = None) -> None:
    """The data folder is never written to. A manifest's are those of the images in its `listing`."""
    data = spec.path
    places = {place for place in (data, Path(spec.image_root or data)) if place.is_absolute()}
    if listing and listing.root and data.is_file():
        names = [path.rpartition("/") for path in listing.table["path"]]
        places |= {listing.root / "".join(parts) for parts in names if parts[-1] == out.name}
        # A folder that is also the user's place of work is not the images' own.
        at_work = Path.cwd(), data.parent.resolve()
        folders = {listing.root / folder for folder in {folder + slash for folder, slash, _ in names}}
        places |= {each for each in folders if not any(at.is_relative_to(each.resolve()) for at in at_work)}
    refuse_inside(places, out)


class _NotFetchedError(UsageError):
    pass


def list_data(spec: DataSpec) -> tuple[Listing, Benchmark | None]:
    benchmark = BENCHMARKS.get(spec.location)
    listing = _read_benchmark(benchmark, data_folder(spec.data_dir)) if benchmark else _read_own(spec)
    if spec.exclude_label:
        listing = listing.without_labels(spec.exclude_label)
    if listing.has_typed_labels:
        listing.problems += (
            replace(it, message=f"{it.message} {listing.otherwise}".rstrip())
            for it in several_labels(listing.table)
        )
        listing.problems += doubtful_markers(
            listing.table["label"].unique(), is_confirmed="label" in spec.columns
        )
    if benchmark is None:
        is_birds = listing.name == "Waterbirds"
        benchmark = BENCHMARKS["waterbirds"] if is_birds else recognise(set(listing.table["domain"]))
    if benchmark and benchmark.domains and dict(benchmark.domains) != listing.listed:
        found, official = (
            ", ".join(f"{name} {count}" for name, count in counts.items())
            for counts in (listing.listed, benchmark.domains)
        )
        message = (
            f"This {benchmark.title} has {found} images, and the official one {official}. "
            "Its splits therefore differ from the published ones."
        )
        listing.problems.append(Problem("benchmark-counts", "", message, "note"))
    elif benchmark and (listing.from_hub or (spec.path / HUB_COPY_MARK).exists()):
        message = "A hub copy has its own order, so its splits may differ from the published ones."
        listing.problems.append(Problem("hub-order", "", message, "note"))
    return listing, benchmark


def _read_own(spec: DataSpec) -> Listing:
    if spec.columns.get("subject", "").casefold() == NO_SUBJECTS:
        others = {role: name for role, name in spec.columns.items() if role != "subject"}
        return without_subjects(_read_location(replace(spec, columns=others)))
    listing = _read_location(spec)
    listing.problems += overlooked_columns(listing.spare_columns, {*roles_in(listing.table), *spec.columns})
    return with_subjects(replace(listing, spare_columns={}) if "subject" in spec.columns else listing)


def _read_location(spec: DataSpec) -> Listing:
    if spec.datasets:
        return spec.datasets.listing()
    if spec.location.startswith("hf:"):
        return read_hub(spec.location.removeprefix("hf:"), spec.columns)
    path = Path(spec.location)
    if not is_archive(path):
        return _read_path(path, spec)
    folder = unpacked(path)
    # An archive of one folder is that folder.
    shown = [entry for entry in folder.iterdir() if not is_hidden(entry.name)]
    inner = shown[0] if len(shown) == 1 and shown[0].is_dir() else folder
    if spec.image_root:
        places = (place / spec.image_root for place in (inner, folder))
        if not (image_root := next(filter(Path.is_dir, places), None)):
            raise UsageError(f"There is no folder {spec.image_root}, here or in {path.name}.")
        spec = replace(spec, image_root=str(image_root))
    listing = _read_path(inner, spec)
    listing.name = archive_name(path) if listing.name == inner.name else listing.name
    return listing


def _read_path(path: Path, spec: DataSpec) -> Listing:
    image_root = Path(spec.image_root) if spec.image_root else None
    if spec.layout:
        if not path.is_dir():
            raise UsageError(f"--layout names the levels of a folder, and {path} is none. Leave it out.")
        return read_folder(path, spec.columns, parse_layout(spec.layout))
    if is_feature_file(path):
        return read_feature_file(path, spec.columns)
    metadata = path / "metadata.csv" if path.is_dir() else path
    if not spec.columns and is_waterbirds(metadata):
        return read_waterbirds(metadata, image_root)
    if path.is_file():
        if path.suffix.lower() == ".parquet" and holds_images(path):
            return read_parquet_files(path, [path], spec.columns)
        return read_manifest(path, spec.columns, image_root)
    if not path.is_dir():
        raise UsageError(f"There is no folder or file {path}.")
    tables = sorted([*path.glob("[!.]*.parquet"), *path.glob("[!.]*/[!.]*.parquet")])
    if tables and all(map(holds_images, tables)):
        return read_parquet_files(path, tables, spec.columns)
    return read_folder(path, spec.columns, image_root=image_root)


def _read_benchmark(benchmark: Benchmark, data_dir: Path) -> Listing:
    if benchmark.folder in ("", "MNIST"):
        # These import scikit-learn, which takes a second that users of photos need not spend.
        from nudg.data.sources import digits, mnist

        if not benchmark.folder:
            return digits.read_digits() if benchmark.name == "digits" else digits.read_skewed_digits()
        if folder := mnist.find_mnist(data_dir):
            return mnist.read_mnist(benchmark, folder)
    elif benchmark.name == "waterbirds":
        places = [data_dir / benchmark.folder, data_dir, *sorted(data_dir.glob("waterbird*"))]
        if metadata := next(filter(is_waterbirds, (place / "metadata.csv" for place in places)), None):
            return read_waterbirds(metadata)
    elif (data_dir / benchmark.folder).is_dir():
        return replace(read_folder(data_dir / benchmark.folder, {"split": NONE}), name=benchmark.title)
    raise _NotFetchedError(
        f"{benchmark.title} is not at {data_dir / benchmark.folder}. Fetch it with "
        f"`nudg download {benchmark.name}`, or give the folder that holds {benchmark.folder} as --data-dir."
    )
