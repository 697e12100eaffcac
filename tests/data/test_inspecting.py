"""`inspect` stays readable, and agrees with training on what is usable."""

from pathlib import Path
from unittest import mock

from layouts import expand, rows, said, write
from PIL import Image
from samples import catalog_of, cli, cli_json, flags

from nudg.data.loading import DataSpec, outline_data


def test_many_small_domains_fit_on_a_screen():
    senders = [f"sender {number // 2}" for number in range(120)]
    data = write("{1..120}.png", {"a.csv": rows("path,label,domain", "{1..120}.png", "a b c", senders)})
    lines = cli("inspect", data, "--image-size", 8).stdout.splitlines()
    table = [line.split() for line in lines]
    assert ["a", "40", "40"] in table
    assert ["sender", "0", "2", "2"] in table
    assert len(lines) < 40
    assert max(map(len, lines)) < 200
    found = cli_json("inspect", data, "--image-size", 8)
    assert len(found["domains"]) == 60
    kinds = [problem["kind"] for problem in found["problems"]]
    assert (kinds.count("small-domain"), kinds.count("missing-class")) == (1, 1)


def test_a_domain_without_a_readable_image_is_left_out_of_training_too():
    data = write("{lab,shop}/{cat,dog}/{1..4}.png", {"gone/cat/1.png": "", "gone/dog/1.png": ""})
    assert "left out: gone" in said(data, "warning")
    assert list(cli_json("inspect", data)["domains"]) == list(catalog_of(data).outline.domains)
    trained = cli("train", data, "--method", "erm", "--out", "run", *flags(steps=2))
    assert trained.stderr.startswith("Read as domain/class/image")
    assert Path("run/result.json").exists()


def test_labels_that_are_measurements_get_a_warning():
    data = write("{1..30}.png", {"a.csv": rows("id,target", "{1..30}", expand("0.{10..39}"))})
    assert "30 classes for 30 images" in said(data, "warning")


def test_planning_opens_no_image():
    data = write(
        "<{,copy/}>images/{1..4}.png", "masks/{1..4}.png", {"a.csv": rows("id,label", "{1..4}", "a b")}
    )
    with mock.patch.object(Image, "open", side_effect=AssertionError):
        assert outline_data(DataSpec.of(data)).domains == ("all",)


def test_a_manifest_whose_paths_are_right_starts_no_search():
    data = write("{1..4}.png", {"a.csv": rows("file,label", "{1..4}.png", "a b")})
    with mock.patch("os.scandir", side_effect=AssertionError):
        assert outline_data(DataSpec.of(data / "a.csv")).name == "a"
