"""Fetch a benchmark into the data folder. It appears there only once it is whole."""

import hashlib
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from nudg.base.errors import RunError, UsageError
from nudg.base.files import read_user_text, sole_writer
from nudg.base.progress import log
from nudg.base.seeds import seed_hash
from nudg.data.benchmarks.arranging import arrange, write_hub_copy
from nudg.data.benchmarks.known import Benchmark
from nudg.data.benchmarks.transfer import fetch
from nudg.data.loading import HUB_COPY_MARK
from nudg.data.sources.archives import place_inside, refuse_web_page, unpack
from nudg.data.sources.hub import read_hub

# By file name. These are the MD5 sums that torchvision publishes; no other file has one that we know of.
CHECKSUMS = {
    "train-images-idx3-ubyte.gz": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
    "train-labels-idx1-ubyte.gz": "d53e105ee54ea40749a09fcbcd1e9432",
    "t10k-images-idx3-ubyte.gz": "9fb629c4189551a2d022fa330f9573f3",
    "t10k-labels-idx1-ubyte.gz": "ec29112dd5afa0611ce80d1b7f02629c",
}


@dataclass(frozen=True)
class Origin:
    terms: str
    archives: Sequence[str] = ()
    hub: str = ""
    columns: Mapping[str, str] = field(default_factory=dict)


def _drive(identifier: str) -> list[str]:
    return [f"https://drive.usercontent.google.com/download?id={identifier}&export=download&confirm=t"]


_VISDA = "https://csr.bu.edu/ftp/visda/2019/multi-source"
_MNIST = Origin(
    "MNIST is by LeCun, Cortes and Burges. Credit them when you use it.",
    [f"https://ossci-datasets.s3.amazonaws.com/mnist/{name}" for name in CHECKSUMS],
)
ORIGINS = {
    "pacs": Origin(
        "PACS (Li, Yang, Song and Hospedales, ICCV 2017) states no licence. Do not pass its images on.",
        _drive("1JFr8f805nMUelQWWmfnJR3y4_SYoN5Pd"),
        "flwrlabs/pacs",
    ),
    "vlcs": Origin(
        "VLCS (Fang, Xu and Rockmore, ICCV 2013) joins VOC2007, LabelMe, Caltech101 and SUN09, "
        "each under its own terms.",
        _drive("1skwblH1_okBwxWxmRsp9_qi15hyPpxg8"),
    ),
    "office-home": Origin(
        "OfficeHome (Venkateswara et al., CVPR 2017) is for non-commercial use only.",
        _drive("1uY0pj7oFsjMxRwaD3Sxy0jgel0fsYXLC"),
        "flwrlabs/office-home",
    ),
    "terra-incognita": Origin(
        "TerraIncognita is part of Caltech Camera Traps (Beery, Van Horn and Perona, ECCV 2018). "
        "Read its terms at lila.science.",
        [
            f"https://storage.googleapis.com/public-datasets-lila/caltechcameratraps/eccv_18_{part}.tar.gz"
            for part in ("all_images_sm", "annotations")
        ],
    ),
    "domainnet": Origin(
        "DomainNet (Peng et al., ICCV 2019) holds images from the web. Read its authors' fair use "
        "notice before any use but research.",
        [f"{_VISDA}/groundtruth/{part}.zip" for part in ("clipart", "painting")]
        + [f"{_VISDA}/{part}.zip" for part in ("infograph", "quickdraw", "real", "sketch")],
        "wltjr1007/DomainNet",
    ),
    "waterbirds": Origin(
        "Waterbirds (Sagawa et al., ICLR 2020) is made from CUB-200-2011 and Places, whose terms apply.",
        hub="grodino/waterbirds",
        columns={"group": "place"},
    ),
    "colored-mnist": _MNIST,
    "rotated-mnist": _MNIST,
}


def download(benchmark: Benchmark, data_dir: Path, given: Sequence[str] = (), from_hub: bool = False) -> Path:
    """Use the `given` files or addresses if there are any, and otherwise the benchmark's own sources."""
    origin, destination = ORIGINS[benchmark.name], data_dir / benchmark.folder
    if from_hub and not origin.hub:
        raise UsageError(f"{benchmark.title} has no copy on the hub. Leave out --hub.")
    log.info("%s", origin.terms)
    if destination.is_dir() and any(destination.iterdir()):
        log.info("%s is there already. Delete it to fetch it again.", destination)
        return destination
    if destination.is_symlink() or destination.is_file():
        raise UsageError(f"{destination} is a file or a link. Move it, or choose another --data-dir.")

    work = data_dir / f".fetching-{benchmark.folder}"
    with sole_writer(work):
        shutil.rmtree(folder := work / "arranged", ignore_errors=True)
        if given:
            _from_archives(benchmark, given, work, folder)
        elif from_hub or not origin.archives:
            write_hub_copy(benchmark, read_hub(origin.hub, origin.columns), folder)
            (folder / HUB_COPY_MARK).touch()
        else:
            try:
                _from_archives(benchmark, origin.archives, work, folder)
            except (UsageError, RunError) as error:
                hub = f"add --hub for the copy at {origin.hub}, or " if origin.hub else ""
                raise RunError(
                    f"{error} Repeat the command, {hub}fetch it by hand and use --from."
                ) from error
        folder.replace(destination)
    shutil.rmtree(work)
    return destination


def _from_archives(benchmark: Benchmark, sources: Sequence[str], work: Path, folder: Path) -> None:
    """Downloads stay in `work`, whole or not, so a repeated command goes on where this one stopped."""
    shutil.rmtree(unpacked := work / "unpacked", ignore_errors=True)
    unpacked.mkdir()
    try:
        files = [_take_in(source, work, unpacked) for source in sources]
        arrange(benchmark, unpacked, folder)
    finally:
        shutil.rmtree(unpacked, ignore_errors=True)
    # DomainBed drops the files in its `domain_net_duplicates.txt` before splitting DomainNet.
    lines = (line for file in files if file.suffix == ".txt" for line in read_user_text(file).splitlines())
    for name in filter(None, map(str.strip, lines)):
        place_inside(folder, name).unlink(missing_ok=True)


def _take_in(source: str, work: Path, unpacked: Path) -> Path:
    """Check and unpack the file at this path or address. A download that will not do is not kept."""
    file, is_download = Path(source), source.startswith(("http://", "https://"))
    if is_download:
        file = work / f"{seed_hash(source):08x}" / (Path(urlsplit(source).path).name or "data")
        fetch(source, file)
    elif not file.is_file():
        raise UsageError(f"There is no file {file}.")
    try:
        refuse_web_page(file, source)
        if file.name in CHECKSUMS and hashlib.md5(file.read_bytes()).hexdigest() != CHECKSUMS[file.name]:
            fault = f"{source} does not have the published checksum, so it is damaged or was packed again."
            if is_download:
                raise UsageError(fault)
            log.warning("%s", fault)
        if "-ubyte" in file.name:
            shutil.copy(file, unpacked)
        elif file.suffix != ".txt":
            unpack(file, unpacked)
    except UsageError:
        if is_download:
            file.unlink()
        raise
    return file
