"""The data sets that go by name, with their official sizes and where DomainBed keeps them."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import platformdirs


@dataclass(frozen=True)
class Benchmark:
    """
    Attributes:
        name: What users type.
        title: DomainBed's name for it, which enters its seeds.
        folder: Its place in a data folder. The digits need none.
        domains: The official number of images in each domain, in DomainBed's order.
    """

    name: str
    title: str
    folder: str = ""
    domains: Mapping[str, int] = field(default_factory=dict)


_PACS = {"art_painting": 2048, "cartoon": 2344, "photo": 1670, "sketch": 3929}
_VLCS = {"Caltech101": 1415, "LabelMe": 2656, "SUN09": 3282, "VOC2007": 3376}
_OFFICE_HOME = {"Art": 2427, "Clipart": 4365, "Product": 4439, "Real World": 4357}
_TERRA = {"location_100": 4879, "location_38": 9767, "location_43": 4020, "location_46": 6122}
_DOMAINNET = {"clipart": 48129, "infograph": 51605, "painting": 72266}
_DOMAINNET |= {"quickdraw": 172500, "real": 172947, "sketch": 69128}
_ROTATED = {"0": 11667, "15": 11667, "30": 11667, "45": 11667, "60": 11666, "75": 11666}
BENCHMARKS = {
    benchmark.name: benchmark
    for benchmark in [
        Benchmark("digits", "digits"),
        Benchmark("skewed-digits", "skewed-digits"),
        Benchmark("pacs", "PACS", "PACS", _PACS),
        Benchmark("vlcs", "VLCS", "VLCS", _VLCS),
        Benchmark("office-home", "OfficeHome", "office_home", _OFFICE_HOME),
        Benchmark("terra-incognita", "TerraIncognita", "terra_incognita", _TERRA),
        Benchmark("domainnet", "DomainNet", "domain_net", _DOMAINNET),
        Benchmark("waterbirds", "Waterbirds", "waterbird_complete95_forest2water2"),
        Benchmark("colored-mnist", "ColoredMNIST", "MNIST", {"+90%": 23334, "+80%": 23333, "-90%": 23333}),
        Benchmark("rotated-mnist", "RotatedMNIST", "MNIST", _ROTATED),
    ]
}


def find_benchmark(name: str) -> Benchmark | None:
    """By our name or DomainBed's, in any letter case."""
    by_key = {own.replace("-", ""): benchmark for own, benchmark in BENCHMARKS.items()}
    return by_key.get(name.lower().replace("-", "").replace("_", ""))


def recognise(domains: Collection[str]) -> Benchmark | None:
    """The photo benchmark that has exactly these domains, so that its path works as its name does."""
    photo_sets = (found for found in BENCHMARKS.values() if found.domains and found.folder != "MNIST")
    return next((benchmark for benchmark in photo_sets if set(benchmark.domains) == set(domains)), None)


def data_folder(chosen: str | Path | None) -> Path:
    """Where named data sets live."""
    return Path(chosen or os.environ.get("NUDG_DATA") or platformdirs.user_data_path("nudg")).expanduser()
