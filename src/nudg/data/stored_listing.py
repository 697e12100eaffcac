"""The listing that a run stores, so that its data is never interpreted a second time.

The file is named for the data's fingerprint, and the runs of a comparison or a fit share one. It is trusted
only while the data's files have the same names, its tables the same bytes and its images the same content.
Otherwise the data is read afresh, and the fingerprint decides whether it is still the run's.
"""

import dataclasses
import gzip
import hashlib
import json
import os
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from nudg.base.errors import DamagedError
from nudg.base.files import atomic_write
from nudg.base.progress import log
from nudg.base.upgrade import stamped, upgraded
from nudg.data.benchmarks.known import BENCHMARKS, Benchmark
from nudg.data.catalog import Catalog, build_catalog
from nudg.data.checks.problems import Problem
from nudg.data.listing import Listing, file_listing
from nudg.data.loading import DataSpec
from nudg.data.sources.archives import is_archive, unpacked
from nudg.data.sources.discovery import neighbours_of
from nudg.data.sources.folders.walk import paths_of, walk, with_suffix
from nudg.data.sources.side_files.sifting import READ_SUFFIXES

_NAME = "listing-{}.jsonl.gz"
_KEPT = ("listed", "otherwise", "layout", "version", "class_order", "subject_columns")
_DAMAGE = (OSError, EOFError, ValueError, zlib.error, DamagedError)


@dataclass(frozen=True)
class StoredListing:
    """
    Attributes:
        folders: Those that hold it.
    """

    listing: Listing
    benchmark: Benchmark | None
    fingerprint: str
    folders: list[Path]

    def catalog(self) -> Catalog | None:
        """None if an image has changed."""
        catalog = build_catalog(self.listing, self.benchmark)
        if catalog.fingerprint != self.fingerprint:
            return None
        log.info("%s", self.listing.describe())
        return catalog


def home_of_listing(run: Path, fingerprint: str) -> Path:
    """The folder of the comparison or fit whose listing this run shares, or else its own."""
    study = run.absolute().parent.parent
    return study if (study / _NAME.format(fingerprint)).exists() else run


def store_listing(folder: Path, spec: DataSpec, catalog: Catalog) -> None:
    """Only images that are files have one. The other kinds of data hold their own labels."""
    listing = catalog.listing
    if listing.root is None or not (source := _source(spec)).exists():
        return
    content = {
        "name": listing.name,
        "benchmark": catalog.benchmark.name if catalog.benchmark else None,
        "root": os.path.relpath(listing.root, _start(spec, source)),
        "reading": listing.reading,
        "problems": [dataclasses.astuple(problem) for problem in listing.problems],
        "kept": {name: getattr(listing, name) for name in _KEPT},
        "table": listing.table.to_dict("list"),
    }
    # The first line tells whose it is, without the cost of the second.
    lines = stamped({"inventory": _inventory(spec), "fingerprint": catalog.fingerprint}), content
    with atomic_write(folder / _NAME.format(catalog.fingerprint)) as file:
        file.write(gzip.compress("\n".join(map(json.dumps, lines)).encode(), compresslevel=1, mtime=0))


def stored_listings(spec: DataSpec, folders: Iterable[Path]) -> Iterator[StoredListing]:
    """Those in these folders that were made from the files that `spec` now has, with the same options."""
    files = [file for folder in folders for file in folder.glob(_NAME.format("*"))]
    inventory = _inventory(spec) if files else None
    holders: dict[tuple[str, bytes], list[Path]] = defaultdict(list)
    for file in files:
        with suppress(*_DAMAGE), gzip.open(file) as lines:
            header = upgraded(json.loads(lines.readline()), file)
            if header["inventory"] == inventory:
                holders[header["fingerprint"], lines.read()].append(file.parent)
    for (fingerprint, text), own in holders.items():
        content = json.loads(text)
        yield StoredListing(_listing(spec, content), BENCHMARKS.get(content["benchmark"]), fingerprint, own)


def stored_catalog(spec: DataSpec, folder: Path) -> Catalog | None:
    """The data as the run or study in this folder read it, if it has not changed since."""
    return next(filter(None, (each.catalog() for each in stored_listings(spec, [folder]))), None)


def _listing(spec: DataSpec, content: dict[str, Any]) -> Listing:
    listing = file_listing(
        content["name"],
        pd.DataFrame(content["table"], dtype=object).astype({"position": int}),
        _start(spec, _source(spec)) / content["root"],
        [Problem(*each) for each in content["problems"]],
        content["reading"],
    )
    return dataclasses.replace(listing, **content["kept"])


def _source(spec: DataSpec) -> Path:
    """The folder or the manifest that was read."""
    return unpacked(spec.path) if spec.path.is_absolute() and is_archive(spec.path) else spec.path


def _start(spec: DataSpec, source: Path) -> Path:
    """What the images move with."""
    if spec.image_root and Path(spec.image_root).is_absolute():
        return Path(spec.image_root).resolve()
    return (source if source.is_dir() else source.parent).resolve()


def _inventory(spec: DataSpec) -> str:
    """A digest of what a reading rests on: the options, the names of the files, and the tables' bytes."""
    options = sorted(spec.columns.items()), spec.layout, spec.exclude_label, bool(spec.image_root)
    summary, source = hashlib.sha256(json.dumps(options).encode()), _source(spec)
    if not source.is_absolute():  # A name, such as a hub's.
        return ""
    folder = source if source.is_dir() else source.parent
    if source.is_dir():
        names = paths_of(with_suffix(walk(source)[0], ("",)))
    else:  # Its own name is left out, as a folder's is.
        summary.update(source.read_bytes() if source.is_file() else b"")
        names = neighbours_of(source) if source.is_file() else []
    for name in names:
        summary.update(os.fsencode(name) + b"\0")
        if name.lower().endswith(READ_SUFFIXES):
            with suppress(OSError), (folder / name).open("rb") as table:
                summary.update(hashlib.file_digest(table, "sha256").digest())
    return summary.hexdigest()
