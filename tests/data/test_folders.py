import io
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from samples import CLASSES, DOMAINS, catalog_of, cli, cli_json, draw_photos, picture, refusal, save

from nudg.data import listing
from nudg.data.images.views import PlainView


def folder_of(*paths):
    for seed, path in enumerate(paths):
        save(picture(seed), Path("data", path))
    return "data"


def problems(catalog, kind):
    return [problem for problem in catalog.problems if problem.kind == kind]


def test_inspect_counts_and_draws_a_sheet(photos):
    found = cli_json("inspect", photos, "--out", "sheet.png", "--image-size", 32)
    assert (found["images"], found["classes"], found["problems"]) == (108, list(CLASSES), [])
    assert found["domains"] == {domain: dict.fromkeys(CLASSES, 12) for domain in DOMAINS}
    plain_row = np.asarray(Image.open("sheet.png"))[30:130].astype(float)
    assert [plain_row[:, left : left + 100].mean((0, 1)).argmax() for left in (145, 261, 377)] == [0, 1, 2]


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["cat/1.png", "dog/1.png"], {"all": {"cat": 1, "dog": 1}}),
        (["wrap/cat/1.png", "wrap/dog/1.png"], {"wrap": {"cat": 1, "dog": 1}}),
        (["cat/images/1.png", "dog/images/1.png"], {"all": {"cat": 1, "dog": 1}}),
        (["wrap/more/a/cat/1.png", "wrap/more/b/dog/1.png"], {"a": {"cat": 1}, "b": {"dog": 1}}),
        (
            ["a/images/cat/1.png", "a/images/dog/1.png", "b/cat/1.png"],
            {"a": {"cat": 1, "dog": 1}, "b": {"cat": 1}},
        ),
        (["a/cat/1.png", "a/cat/extra/2.png", "b/dog/1.png"], {"a": {"cat": 2}, "b": {"dog": 1}}),
        (
            ["cover.png", "a/loose.png", "a/cat/1.png", "a/dog/1.png", "b/dog/1.png"],
            {"a": {"cat": 1, "dog": 1}, "b": {"dog": 1}},
        ),
        (
            ["a/Desk Lamp/1.png", "b/desk_lamp/1.png", "b/-1/1.png", "b/1/1.png"],
            {"a": {"desk_lamp": 1}, "b": {"desk_lamp": 1, "-1": 1, "1": 1}},
        ),
        (
            ["a/caf\u00e9/1.png", "b/cafe\u0301/1.png", "b/x/1.png"],
            {"a": {"caf\u00e9": 1}, "b": {"caf\u00e9": 1, "x": 1}},
        ),
        (["train/cat/1.png", "train/dog/1.png", "val/Cat/1.png"], {"all": {"cat": 2, "dog": 1}}),
    ],
)
def test_layouts_are_read_as_meant(paths, expected):
    assert cli_json("inspect", folder_of(*paths), "--image-size", 8)["domains"] == expected


@pytest.mark.parametrize(
    ("paths", "cause"),
    [
        (["1.png", "2.png"], "not in class folders"),
        (["a/1.png", "a/cat/1.png", "b/1.png", "b/cat/1.png"], "images in 'a' and 'a/cat'"),
        (["cat/1.png", "a/dog/1.png"], "<domain>/<class>/<image>"),
        (
            ["a/x/cat/1.png", "a/y/cat/1.png", "b/x/dog/1.png", "b/y/dog/1.png"],
            "Cannot tell domains from classes",
        ),
        (["a/Mug/1.png", "a/mug/2.png", "b/cup/1.png"], "'Mug' and 'mug'"),
        (["a/mug/1.png", "b/mug/1.png"], "only one class"),
        (["mug/1.png", "mug/2.png"], "only one class"),
    ],
)
def test_what_is_ambiguous_or_unusable_gets_a_message(paths, cause):
    assert cause in refusal("inspect", folder_of(*paths))


def test_a_loop_of_links_and_a_name_that_is_not_utf8():
    folder_of("a/cat/1.png", os.fsdecode(b"a/d\xf6g/\xff.png"), "b/cat/1.png")
    Path("data/a/cat/back").symlink_to(Path("data").resolve())
    assert cli_json("inspect", "data")["images"] == 3
    assert r"d\xf6g" in cli("inspect", "data").stdout


def test_copies_are_leaks_conflicts_or_duplicates():
    draw_photos(Path("data"), count=3)
    original = save(picture(99, size=(200, 150)), Path("data/lab/cup/big.png"))
    save(Image.open(original).resize((120, 90)), Path("data/shop/cup/small.jpg"), quality=70)
    shutil.copy("data/lab/mug/00.png", "data/lab/pot/wrong.png")
    shutil.copy("data/yard/mug/00.png", "data/yard/mug/again.png")
    found = {(problem.kind, problem.path) for problem in catalog_of("data").problems}
    assert found == {
        ("leak", "shop/cup/small.jpg"),
        ("conflict", "lab/pot/wrong.png"),
        ("duplicate", "yard/mug/again.png"),
    }


def test_a_fixed_cameras_scene_is_not_a_set_of_copies():
    for index in range(30):
        scene = picture(0, size=(64, 64))
        scene.putpixel((index, 5), (255, 255, 255))
        save(scene, Path("data", ("good", "bad")[index % 2], f"{index}.png"))
    assert catalog_of("data").table["cluster"].nunique() == 30


def test_a_domain_that_gives_the_class_away_and_unequal_classes():
    catalog = catalog_of(
        folder_of(*(f"a/cat/{index}.png" for index in range(20)), "b/dog/1.png", "b/dog/2.png")
    )
    assert "100%" in problems(catalog, "domain-predicts-class")[0].message
    assert "rare classes are found" in problems(catalog, "imbalance")[0].message


@pytest.mark.parametrize(
    ("limit", "cause"), [("MAX_IMAGES", "images, which is the limit"), ("MAX_CLASSES", "3 classes")]
)
def test_limits_are_refused_before_any_decoding(photos, monkeypatch, cold_cache, limit, cause):
    monkeypatch.setattr(listing, limit, 2)
    assert cause in refusal("inspect", photos)
    assert not cold_cache.exists()


def test_the_data_folder_is_never_written_to(photos):
    assert "never writes" in refusal("train", photos, "--out", photos / "run")
    assert not (photos / "run").exists()


names = st.text("abc1 é'<&", min_size=1, max_size=4).filter(lambda name: name == " ".join(name.split()))


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(
    st.dictionaries(
        names, st.dictionaries(names, st.integers(1, 2), min_size=1, max_size=3), min_size=2, max_size=3
    ),
    st.booleans(),
)
def test_any_tree_gives_its_own_counts_whatever_the_clutter(counts, is_wrapped):
    # Without classes that recur, the upper folders would be no domains.
    counts = {domain: classes | dict.fromkeys("xyz", 1) for domain, classes in counts.items()}
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "wrapper" if is_wrapped else "")
        for domain, classes in counts.items():
            for label, count in classes.items():
                for index in range(count):
                    save(picture(index), root / domain / label / f"{index}.PNG")
                (root / domain / label / "._0.PNG").write_bytes(b"resource fork")
            (root / domain / "empty").mkdir()
        assert catalog_of(scratch).counts("domain", "label") == counts


def make_messy(clean, messy):
    """Copy a data set with every fault that people's folders have. Gives the files that must be reported."""
    root = messy / "download"
    shutil.copytree(clean, root)
    first, second, third = sorted(root.iterdir())[:3]
    classes = sorted(path.name for path in first.iterdir())
    files = sorted((first / classes[1]).iterdir())
    images = [Image.open(file).convert("RGB") for file in files]

    def replace(index, suffix, content):
        files[index].unlink()
        files[index].with_suffix(suffix).write_bytes(content.getvalue())

    exif = Image.Exif()
    exif[0x0112] = 8
    forms = [
        (".png", images[0].transpose(Image.Transpose.ROTATE_270), {"format": "PNG", "exif": exif}),
        (".tif", images[1].convert("CMYK"), {"format": "TIFF"}),
        (".png", images[2].convert("RGBA"), {"format": "PNG"}),
        (".HEIC", pillow_heif.from_pillow(images[3]), {"quality": -1, "chroma": 444}),
        (".png", images[4].quantize(256), {"format": "PNG"}),
        (".png", Image.fromarray(np.asarray(images[5])[..., 0].astype(np.uint16) * 257), {"format": "PNG"}),
    ]
    for index, (suffix, image, options) in enumerate(forms):
        image.save(content := io.BytesIO(), **options)
        replace(index, suffix, content)

    broken = {
        "empty.jpg": b"",
        "text.jpg": b"not a photo",
        "cut.png": files[5].with_suffix(".png").read_bytes()[:200],
    }
    for name, content in broken.items():
        (first / classes[0] / name).write_bytes(content)
    for clutter in (".DS_Store", f"{classes[0]}/._x.jpg", f"{classes[0]}/notes.txt", ".thumbnails/1.jpg"):
        (first / clutter).parent.mkdir(exist_ok=True)
        (first / clutter).write_bytes(b"clutter")
    save(images[0], messy / "__MACOSX" / "download" / "x.png")
    (first / "unsorted").mkdir()
    (second / classes[0]).rename(second / classes[0].upper())
    third.rename(root / "images")
    third.mkdir()
    (root / "images").rename(third / "images")
    return {f"download/{first.name}/{classes[0]}/{name}" for name in broken}


@pytest.mark.parametrize("source", ["drawn", "PACS"])
def test_a_messy_copy_gives_the_catalog_of_the_clean_one(source, photos, real_data, tmp_path):
    original, clean = photos if source == "drawn" else real_data("PACS"), tmp_path / "clean"
    for folder in original.glob("*/*"):
        (clean / folder.relative_to(original)).mkdir(parents=True)
        for file in sorted(folder.iterdir())[:8]:
            shutil.copyfile(file, clean / file.relative_to(original))
    grey = sorted(sorted(min(clean.iterdir()).iterdir())[1].iterdir())[5]
    Image.open(grey).convert("L").save(grey)
    shutil.rmtree(max(max(clean.iterdir()).iterdir()))  # One domain lacks a class.
    broken = make_messy(clean, tmp_path / "messy")

    expected, found = catalog_of(clean), catalog_of(tmp_path / "messy")
    columns = ["domain", "label", "width", "height"]
    assert found.table[columns].to_numpy().tolist() == expected.table[columns].to_numpy().tolist()
    for row in range(len(expected)):
        assert (
            np.abs(PlainView(24)(found.fetch(row)).astype(int) - PlainView(24)(expected.fetch(row))).mean()
            < 3
        )
    assert {problem.path for problem in problems(found, "unreadable")} == broken
    assert {problem.kind for problem in found.problems} >= {
        "skipped",
        "extra-level",
        "class-spelling",
        "missing-class",
    }
