"""Turn unpacked archives or a hub copy into the folder that DomainBed expects for each benchmark."""

import csv
import io
import json
import shutil
from pathlib import Path

from PIL import Image

from nudg.base.errors import UsageError
from nudg.base.progress import task
from nudg.data.benchmarks.known import Benchmark
from nudg.data.listing import Listing
from nudg.data.sources.archives import place_inside
from nudg.data.sources.waterbirds import SPLITS, is_waterbirds
from nudg.data.spelling import spelling_key

_ANIMALS = {"bird", "bobcat", "cat", "coyote", "dog", "empty", "opossum", "rabbit", "raccoon", "squirrel"}


def arrange(benchmark: Benchmark, unpacked: Path, folder: Path) -> None:
    """Move what is needed from `unpacked` into `folder`, which does not exist yet."""
    if benchmark.name == "waterbirds":
        metadata = next(filter(is_waterbirds, unpacked.rglob("metadata.csv")), None)
        if metadata is None:
            raise UsageError(
                "The archive has no metadata.csv of Waterbirds. Give waterbird_complete95_forest2water2."
            )
        metadata.parent.rename(folder)
    elif benchmark.folder == "MNIST":
        files = list(unpacked.rglob("[!.]*-ubyte*"))
        if not files:
            raise UsageError("The archive has none of MNIST's files, such as t10k-images-idx3-ubyte.gz.")
        (folder / "raw").mkdir(parents=True)
        for file in filter(Path.is_file, files):
            file.rename(folder / "raw" / file.name)
    elif benchmark.name == "terra-incognita" and any(unpacked.rglob("eccv_18_*")):
        _sort_camera_traps(benchmark, unpacked, folder)
    else:
        _move_domains(benchmark, unpacked, folder)


def write_hub_copy(benchmark: Benchmark, listing: Listing, folder: Path) -> None:
    """Files are numbered by row, so each class keeps the hub's order."""
    official = {
        key: name for index, name in enumerate(benchmark.domains) for key in (spelling_key(name), str(index))
    }
    rows = []
    with task("Writing images", len(listing.table)) as advance:
        for row, entry in enumerate(listing.table.itertuples()):
            source = listing.fetch(row)
            content = source if isinstance(source, bytes) else Path(str(source)).read_bytes()
            suffix = "png" if Image.open(io.BytesIO(content)).format == "PNG" else "jpg"
            domain = official.get(spelling_key(entry.domain), entry.domain)
            name = f"{domain}/{entry.label}/{row:07d}.{suffix}"
            path = place_inside(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            if benchmark.name == "waterbirds":
                bird, place = (int(text.startswith(("water", "1"))) for text in (entry.label, entry.group))
                rows.append((row + 1, name, bird, SPLITS.index(entry.split), place))
            advance(1)
    if rows:
        with (folder / "metadata.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("img_id", "img_filename", "y", "split", "place"), *rows])


def _move_domains(benchmark: Benchmark, unpacked: Path, folder: Path) -> None:
    folder.mkdir()
    shallow = [path for pattern in ("*/", "*/*/", "*/*/*/") for path in sorted(unpacked.glob(pattern))]
    by_name = {spelling_key(path.name): path for path in reversed(shallow) if "__MACOSX" not in path.parts}
    for domain in benchmark.domains:
        if spelling_key(domain) not in by_name:
            raise UsageError(
                f"There is no folder '{domain}' in what was given, so it is not the whole of "
                f"{benchmark.title}. If it comes as several archives, repeat --from for each."
            )
        by_name[spelling_key(domain)].rename(folder / domain)


def _sort_camera_traps(benchmark: Benchmark, unpacked: Path, folder: Path) -> None:
    """Four locations and ten classes of Caltech Camera Traps. An image goes into each class it shows."""
    images = next(unpacked.rglob("eccv_18_all_images_sm"), None)
    annotation_files = sorted(unpacked.rglob("[!.]*_annotations.json"))
    if images is None or not annotation_files:
        raise UsageError(
            "TerraIncognita needs both eccv_18_all_images_sm.tar.gz and eccv_18_annotations.tar.gz. "
            "Repeat --from for each."
        )
    for file in annotation_files:
        content = json.loads(file.read_bytes())
        by_id = {image["id"]: image for image in content["images"]}
        classes = {category["id"]: category["name"] for category in content["categories"]}
        for annotation in content["annotations"]:
            image, label = by_id[annotation["image_id"]], classes[annotation["category_id"]]
            domain = f"location_{image['location']}"
            if domain in benchmark.domains and label in _ANIMALS:
                path = place_inside(folder / domain / label, image["file_name"])
                path.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(place_inside(images, image["file_name"]), path)
