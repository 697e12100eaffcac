"""Turn what the user typed for DATA into a catalog."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from nudg.base.errors import UsageError, unknown
from nudg.base.progress import log
from nudg.data.benchmarks.known import BENCHMARKS, Benchmark, data_folder, find_benchmark, recognise
from nudg.data.catalog import Catalog, build_catalog
from nudg.data.checks.problems import Problem, announce, raise_errors
from nudg.data.listing import Listing
from nudg.data.outline import Outline
from nudg.data.sources.columns import ROLES
from nudg.data.sources.folder import read_folder
from nudg.data.sources.hub import holds_images, read_hub, read_parquet_files
from nudg.data.sources.manifest import read_manifest
from nudg.data.sources.waterbirds import is_waterbirds, read_waterbirds

HUB_COPY_MARK = ".from-hub"


@dataclass(frozen=True)
class DataSpec:
    """Enough to find a data set again, from any working directory or cluster node."""

    location: str
    data_dir: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(
        cls, data: str | Path, data_dir: str | Path | None = None, columns: Mapping[str, str] | None = None
    ) -> "DataSpec":
        """A folder or file that exists wins over a built-in name."""
        if not isinstance(columns or {}, Mapping) or not all(
            isinstance(name, str) for name in (columns or {}).values()
        ):
            raise UsageError('columns must give a name for each role, as in {label = "kind"}.')
        for role in columns or {}:
            if role not in ROLES:
                raise unknown("column role", role, ROLES)
        path = Path(os.path.expanduser(data))  # noqa: PTH111 - pathlib raises for a name like ~draft.
        if str(data).startswith("hf:"):
            return cls(str(data), None, dict(columns or {}))
        if path.exists() and not (data_dir and find_benchmark(str(data))):
            return cls(str(path.absolute()), None, dict(columns or {}))
        if benchmark := find_benchmark(str(data)):
            return cls(benchmark.name, str(data_folder(data_dir).absolute()) if benchmark.folder else None)
        if len(path.parts) > 1 or path.suffix:
            raise UsageError(f"There is no folder or file {data}.")
        raise UsageError(f"There is no folder or file '{data}'. {unknown('data set', str(data), BENCHMARKS)}")


def inspect_data(spec: DataSpec) -> Catalog:
    """The catalog with every problem in it, usable or not."""
    return build_catalog(*list_data(spec))


def outline_data(spec: DataSpec) -> Outline:
    """Enough to plan runs, without opening an image. A benchmark with known domains need not be there."""
    try:
        return Outline.of(*list_data(spec))
    except _NotFetchedError as error:
        log.warning("%s", error)
        return Outline.official(BENCHMARKS[spec.location])


def usable(catalog: Catalog, *, to_train: bool = True) -> Catalog:
    """Refuse data that cannot be used, and log its lesser problems."""
    harmless = () if to_train else ("one-class", "imbalance", "domain-predicts-class", "duplicate")
    problems = [problem for problem in catalog.problems if problem.kind not in harmless]
    announce(problem for problem in problems if problem.severity != "error")
    raise_errors(problems)
    return catalog


def refuse_output_inside(spec: DataSpec, out: Path) -> None:
    """The data folder is never written to."""
    benchmark = BENCHMARKS.get(spec.location)
    folder = Path(spec.data_dir, benchmark.folder) if benchmark and spec.data_dir else Path(spec.location)
    if folder.is_absolute() and folder.is_dir() and out.resolve().is_relative_to(folder.resolve()):
        raise UsageError(
            f"{out} is inside the data folder, which nudg never writes to. Choose another --out."
        )


class _NotFetchedError(UsageError):
    pass


def list_data(spec: DataSpec) -> tuple[Listing, Benchmark | None]:
    benchmark = BENCHMARKS.get(spec.location)
    listing = _read_benchmark(benchmark, data_folder(spec.data_dir)) if benchmark else _read_location(spec)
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
    elif benchmark and (listing.from_hub or _is_hub_copy(spec, benchmark)):
        message = "A hub copy has its own order, so its splits may differ from the published ones."
        listing.problems.append(Problem("hub-order", "", message, "note"))
    return listing, benchmark


def _is_hub_copy(spec: DataSpec, benchmark: Benchmark) -> bool:
    folder = Path(spec.data_dir, benchmark.folder) if spec.data_dir else Path(spec.location)
    return (folder / HUB_COPY_MARK).exists()


def _read_location(spec: DataSpec) -> Listing:
    if spec.location.startswith("hf:"):
        return read_hub(spec.location.removeprefix("hf:"), spec.columns)
    path = Path(spec.location)
    metadata = path / "metadata.csv" if path.is_dir() else path
    if not spec.columns and is_waterbirds(metadata):
        return read_waterbirds(metadata)
    if path.is_file():
        if path.suffix.lower() == ".parquet" and holds_images(path):
            return read_parquet_files(path, [path], spec.columns)
        return read_manifest(path, spec.columns)
    if not path.is_dir():
        raise UsageError(f"There is no folder or file {path}.")
    tables = sorted(
        file for pattern in ("[!.]*.parquet", "[!.]*/[!.]*.parquet") for file in path.glob(pattern)
    )
    if tables and all(map(holds_images, tables)):
        return read_parquet_files(path, tables, spec.columns)
    if spec.columns:
        raise UsageError(
            f"{path} is a folder of images and has no columns. Give the manifest file as the data."
        )
    return read_folder(path)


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
        listing = read_folder(data_dir / benchmark.folder)
        listing.name = benchmark.title
        return listing
    raise _NotFetchedError(
        f"{benchmark.title} is not at {data_dir / benchmark.folder}. Fetch it with "
        f"`nudg download {benchmark.name}`, or give the folder that holds {benchmark.folder} as --data-dir."
    )
