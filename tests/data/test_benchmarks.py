import gzip
import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from samples import catalog_of, cli_json, draw_photos, flags, picture, refusal, save

from nudg.data.benchmarks.known import BENCHMARKS
from nudg.data.sources.waterbirds import GROUPS, read_waterbirds
from nudg.evaluation.outputs import weighted_accuracy


@pytest.mark.parametrize("name", ["pacs", "vlcs", "office-home", "terra-incognita", "domainnet"])
def test_a_domainbed_data_folder_works_as_it_is(name):
    benchmark = BENCHMARKS[name]
    draw_photos(Path("data", benchmark.folder), benchmark.domains, count=2)
    catalog = catalog_of(name, data_dir="data")
    assert (catalog.name, catalog.outline.domains) == (benchmark.title, tuple(sorted(benchmark.domains)))
    assert "splits therefore differ" in catalog.problems[0].message


def test_an_absent_or_misspelled_benchmark():
    assert "nudg download vlcs" in refusal("inspect", "vlcs")
    assert "Did you mean 'pacs'" in refusal("inspect", "pasc")


def agreement(catalog, by):
    return (
        catalog.table["group"]
        .str.contains("its own|0-4 on red|5-9 on cyan")
        .groupby(catalog.table[by])
        .mean()
        .to_dict()
    )


def test_the_digits_backgrounds_follow_the_label_in_the_sources_only():
    catalog = catalog_of("digits")
    assert agreement(catalog, "domain") == pytest.approx(
        {"agree-90": 0.9, "agree-80": 0.8, "agree-70": 0.7, "unrelated": 0.1}, abs=0.05
    )
    zeros = np.flatnonzero(catalog.table["group"] == "0 on its own colour")
    corner = np.mean([catalog.fetch(row).getpixel((0, 0)) for row in zeros], 0)
    assert corner == pytest.approx([153, 3, 3], abs=4)
    assert agreement(catalog_of("skewed-digits"), "split") == pytest.approx(
        {"train": 0.95, "validation": 0.5, "test": 0.5}, abs=0.005
    )


@pytest.fixture
def bars():
    """An MNIST whose every image is a level bar, with its digit as its brightness."""
    digits = np.arange(3000, dtype=np.uint8) % 10
    images = np.zeros((3000, 28, 28), np.uint8)
    images[:, 12:16, 4:24] = 100 + digits[:, None, None]
    folder = Path("data/MNIST/raw")
    folder.mkdir(parents=True)
    (folder / "t10k-images-idx3-ubyte.gz").write_bytes(
        gzip.compress(struct.pack(">4I", 2051, 3000, 28, 28) + images.tobytes())
    )
    (folder / "t10k-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 2049, 3000) + digits.tobytes())
    return "data"


def test_colored_mnist(bars):
    catalog = catalog_of("colored-mnist", data_dir=bars)
    centres = np.array([catalog.fetch(row).getpixel((14, 14)) for row in range(len(catalog))])
    labels = catalog.table["label"].astype(int)
    assert ((centres.max(1) < 105) == labels).mean() == pytest.approx(0.75, abs=0.03)
    follows = (centres.argmax(1) == labels).groupby(catalog.table["domain"]).mean()
    assert follows[list(catalog.outline.domains)].tolist() == pytest.approx([0.9, 0.8, 0.1], abs=0.04)


def test_rotated_mnist_turns_anticlockwise(bars):
    catalog = catalog_of("rotated-mnist", data_dir=bars)
    for row, domain in enumerate(catalog.table["domain"][:6]):
        down, across = np.nonzero(np.asarray(catalog.fetch(row)) > 50)
        spread = np.cov(across, -down)
        assert np.degrees(np.arctan2(2 * spread[0, 1], spread[0, 0] - spread[1, 1]) / 2) == pytest.approx(
            int(domain), abs=2
        )


@pytest.mark.parametrize(
    ("name", "counts"), [("colored-mnist", [3334, 3333, 3333]), ("rotated-mnist", [1667] * 4 + [1666] * 2)]
)
def test_the_real_mnist_test_digits(real_data, name, counts):
    catalog = catalog_of(name, data_dir=real_data("mnist-test"))
    assert catalog.table["domain"].value_counts()[list(catalog.outline.domains)].tolist() == counts
    assert isinstance(catalog.fetch(0), Image.Image)


def test_the_real_waterbirds_metadata(real_data):
    listing = read_waterbirds(real_data("waterbirds-metadata") / "metadata.csv")
    assert listing.table.query("split == 'train'")["group"].value_counts()[GROUPS].tolist() == [
        3525,
        186,
        54,
        1030,
    ]
    assert "3498, 184, 56, 1057" in listing.problems[0].message


def test_waterbirds_weighted_average():
    accuracies, counts = (
        dict(zip(GROUPS, values, strict=True)) for values in ([0.99, 0.8, 0.6, 0.95], [3498, 184, 56, 1057])
    )
    assert weighted_accuracy(accuracies, counts) == pytest.approx(0.9693, abs=5e-5)


def test_waterbirds_trains_on_its_own_splits_and_gives_both_averages():
    folder, lines = (
        Path("data/waterbird_complete95_forest2water2"),
        ["img_id,img_filename,y,split,place,place_filename"],
    )
    for split, counts in enumerate([(18, 2, 2, 8), (3, 3, 3, 3), (4, 4, 4, 4)]):
        for group in np.repeat(range(4), counts):
            name = f"birds/{len(lines)}.jpg"
            save(picture(len(lines), channel=group % 2), folder / name)  # Only the place can be seen.
            lines.append(f"{len(lines)},{name},{group // 2},{split},{group % 2},/x.jpg")
    (folder / "metadata.csv").write_text("\n".join(lines))
    result = cli_json("train", "waterbirds", "--data-dir", "data", "--protocol", "swad", *flags(lr=0.02))
    test = result["targets"]["test"]
    by_group = [test["groups"][name] for name in GROUPS]
    assert test["images"] == 16
    assert test["accuracy"] == pytest.approx(np.mean(by_group))
    assert test["weighted_accuracy"] == pytest.approx(np.average(by_group, weights=[18, 2, 2, 8]))
    assert result["worst_group_accuracy"] == min(by_group) < test["accuracy"] < test["weighted_accuracy"]
