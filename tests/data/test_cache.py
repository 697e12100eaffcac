import dataclasses
import errno
import functools
import os
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import datasets
import numpy as np
import pytest
import torch
from PIL import Image
from samples import TINY, assert_same_weights, catalog_of, cli, cli_json, draw_photos, picture, save, weights

import nudg
from nudg.base import machine
from nudg.base.errors import RunError, UsageError
from nudg.base.files import write_text
from nudg.data.cache.location import keep_page, store_folder
from nudg.data.cache.store import RowStore
from nudg.data.catalog import build_catalog
from nudg.data.checks import survey
from nudg.data.images import decoding
from nudg.data.images.views import PlainView, cached_pixels
from nudg.data.sources.hub import read_hub

pytestmark = pytest.mark.usefixtures("cold_cache")


@pytest.fixture
def opened():
    with mock.patch.object(decoding, "_open", wraps=decoding._open) as spy:
        yield spy


# Where training crops its 60 images, the model's reference needs their plain views as well.
@pytest.mark.parametrize(("tune", "second_views"), [("all", 60), ("adapter", 2 * 60)])
def test_a_second_start_decodes_nothing(photos, opened, tune, second_views):
    nudg.train(photos, target="yard", out="first", **TINY | {"tune": tune})
    assert opened.call_count == 2 * 108 + second_views  # Once to check each, and once into the cache.
    opened.reset_mock()
    nudg.train(photos, target="yard", out="second", **TINY | {"tune": tune})
    opened.assert_not_called()
    assert_same_weights("first", "second")


def test_a_changed_added_or_removed_image_is_noticed(opened):
    root = draw_photos(Path("data"), count=2)
    changed = save(picture(1), root / "lab/cup/same-size.bmp")
    fingerprints, stamp = [catalog_of(root).fingerprint], changed.stat()
    opened.reset_mock()

    os.utime(
        save(picture(2), changed), ns=(stamp.st_atime_ns, stamp.st_mtime_ns)
    )  # As `cp -p` would leave it.
    fingerprints.append(catalog_of(root).fingerprint)
    save(picture(3), root / "lab/cup/new.png")
    fingerprints.append(catalog_of(root).fingerprint)
    (root / "shop/mug/00.png").unlink()
    fingerprints.append(catalog_of(root).fingerprint)
    assert len(set(fingerprints)) == 4
    assert opened.call_count == 2
    assert catalog_of(shutil.move(root, "moved")).fingerprint == fingerprints[-1]


def test_without_room_for_the_cache_a_run_is_the_same(photos, monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda path: mock.Mock(free=1000))
        nudg.train(photos, out="streamed", **TINY)
    assert "does not fit on disk" in caplog.text
    assert not list(store_folder("").glob("crops-*/rows"))
    nudg.train(photos, out="cached", **TINY)
    assert_same_weights("streamed", "cached")


def zero_the_middle(content):
    third = len(content) // 3
    return content[:third] + bytes(third) + content[2 * third :]


DAMAGES = {
    "zeroed": lambda content: bytes(len(content)),
    "zeroed in part": zero_the_middle,
    "doubled": lambda content: content * 2,
    "half repeated": lambda content: content[: len(content) // 2] * 2,
    "halves swapped": lambda content: content[len(content) // 2 :] + content[: len(content) // 2],
    "cut": lambda content: content[:-5],
    "killed while writing": lambda content: content + b"\xff" * 5,
    "emptied": lambda content: b"",
}


@pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)
@pytest.mark.parametrize("names", [["rows"], ["keys"], ["rows", "keys"]], ids="+".join)
@pytest.mark.parametrize("in_use", [False, True])
def test_a_damaged_store_mends_itself(damage, names, in_use):
    keys, computed = np.array([7, 8, 7, 9, 2**63, 11, 12], np.uint64), []

    def reader():
        def produce(missing):
            computed.extend(missing)
            return (np.full(2, keys[index]) for index in missing)

        return RowStore("test", np.uint64, (2,)).reader(keys, produce)

    read, wanted = reader(), np.array([6, 0, 1, 2, 3, 4, 5, 0])
    for file in map(store_folder("test").joinpath, names):
        file.write_bytes(damage(file.read_bytes()))
    expected = [[key, key] for key in keys[wanted].tolist()]
    assert (read if in_use else reader())(wanted).tolist() == expected
    assert reader()(wanted).tolist() == expected
    computed.clear()
    assert reader()(wanted).tolist() == expected
    assert not computed


@pytest.mark.parametrize("tune", ["all", "adapter"])
def test_damage_to_every_file_of_the_cache_changes_no_result(photos, cold_cache, tune):
    nudg.train(photos, target="yard", out="first", **TINY | {"tune": tune})
    for file in filter(Path.is_file, cold_cache.rglob("*")):
        file.write_bytes(zero_the_middle(file.read_bytes()))
    nudg.train(photos, target="yard", out="second", **TINY | {"tune": tune})
    # Features that are computed again, in other batches, may differ in their last bits.
    torch.testing.assert_close(weights("first"), weights("second"), rtol=0, atol=0.02 * (tune == "adapter"))


def swap_classes(domain):
    (domain / "cup").rename(domain / "aside")
    (domain / "mug").rename(domain / "cup")
    (domain / "aside").rename(domain / "mug")


def assert_pixels_are_the_files(root):
    catalog = catalog_of(root)
    rows = np.arange(len(catalog))
    expected = [np.asarray(Image.open(root / path)) for path in catalog.table["path"]]
    assert np.array_equal(cached_pixels(catalog, rows, PlainView(24))(rows), expected)


@pytest.mark.parametrize("tune", ["all", "adapter"])
@pytest.mark.parametrize("moment", ["examine", "survey"])
def test_files_that_change_under_a_run_stop_it_and_leave_the_cache_sound(monkeypatch, tune, moment):
    root, settings = draw_photos(Path("data"), count=4), TINY | {"tune": tune, "steps": 4}
    swap_once = functools.cache(lambda: swap_classes(root / "lab"))
    examine, whole_survey = survey.examine, survey.survey
    with monkeypatch.context() as patch:
        if moment == "examine":
            patch.setattr(machine, "core_count", lambda: 1)
            patch.setattr(survey, "examine", lambda sources: swap_once() or examine(sources))
        else:
            patch.setattr("nudg.data.catalog.survey", lambda listing: (whole_survey(listing), swap_once())[0])
        with pytest.raises(RunError, match=r"lab/cup/0\d.png has changed"):
            nudg.train(root, out="disturbed", **settings)
    swap_classes(root / "lab")
    assert_pixels_are_the_files(root)
    nudg.train(root, out="after", **settings)
    monkeypatch.setenv("NUDG_CACHE", "untouched")
    nudg.train(root, out="clean", **settings)
    assert_same_weights("after", "clean")


def test_a_change_that_keeps_its_stamp_is_noticed_and_the_advice_mends_it():
    root = draw_photos(Path("data"), count=1)
    listing = dataclasses.replace(catalog_of(root).listing, stamp=str)
    before, rows = build_catalog(listing), np.arange(9)
    swap_classes(root / "lab")
    with pytest.raises(RunError, match=r"has changed.*nudg cache --clear"):
        cached_pixels(build_catalog(listing), rows, PlainView(24))
    cli("cache", "--clear")
    assert build_catalog(listing).digests[:2].tolist() == before.digests[1::-1].tolist()


@pytest.mark.parametrize("as_files", [False, True])
def test_hub_data_in_memory_goes_by_its_content(monkeypatch, as_files):
    for seeds in ([1, 2], [3, 4]):
        files = [save(picture(seed), Path(f"{place}.png")) for place, seed in enumerate(seeds)]
        cells = [{"bytes": None if as_files else file.read_bytes(), "path": file.name} for file in files]
        part = datasets.Dataset.from_dict({"image": cells, "label": ["a", "b"]})
        monkeypatch.setattr(datasets, "load_dataset", {"some/name": {"train": part}}.get)
        catalog, rows = build_catalog(read_hub("some/name", {})), np.arange(2)
        assert np.array_equal(cached_pixels(catalog, rows, PlainView(24))(rows), [*map(picture, seeds)])


def refuse_writes(monkeypatch, folder, number):
    """Permissions do not bind the root user, so the failure is put where files are opened."""
    original = Path.open

    def open_(path, mode="r", *arguments, **options):
        if path.is_relative_to(folder) and "r" not in mode:
            raise OSError(number, os.strerror(number))
        return original(path, mode, *arguments, **options)

    monkeypatch.setattr(Path, "open", open_)


@pytest.fixture(params=["full", "read-only", "a file"])
def unwritable(request, cold_cache, monkeypatch):
    if request.param == "a file":
        cold_cache.touch()
    else:
        refuse_writes(monkeypatch, cold_cache, errno.ENOSPC if request.param == "full" else errno.EROFS)


@pytest.mark.usefixtures("unwritable")
def test_a_cache_that_cannot_be_written_stops_only_features(photos):
    inspected = cli("inspect", photos)
    assert "108 usable images" in inspected.stdout
    assert "NUDG_CACHE" in inspected.stderr
    nudg.train(photos, out="run", **TINY | {"steps": 4})
    assert cli_json("evaluate", "run", photos)["trained_on"] == 108
    with pytest.raises(UsageError, match="NUDG_CACHE"):
        nudg.train(photos, out="adapter", **TINY | {"tune": "adapter"})


def test_a_read_only_cache_serves_what_it_has(photos, cold_cache, monkeypatch, opened):
    nudg.train(photos, out="first", **TINY | {"tune": "adapter"})
    refuse_writes(monkeypatch, cold_cache, errno.EROFS)
    nudg.train(photos, out="second", **TINY | {"tune": "adapter"})
    assert opened.call_count == 2 * 108 + 2 * 90  # All in the first run, whose 90 images have two views.


@pytest.mark.usefixtures("unwritable")
def test_a_by_product_goes_elsewhere_or_nowhere(monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert keep_page(None, "pages/a.txt", lambda path: write_text(path, "kept")).read_text() == "kept"
    assert "NUDG_CACHE" in caplog.text
    refuse_writes(monkeypatch, tmp_path, errno.ENOSPC)
    assert keep_page(None, "pages/a.txt", lambda path: write_text(path, "kept")) is None


def test_processes_survey_as_threads_do(monkeypatch, tmp_path):
    root = draw_photos(Path("data"), count=5)
    (root / "shop/mug/01.png").write_bytes(b"broken")
    by_threads = catalog_of(root)
    monkeypatch.setenv("NUDG_CACHE", str(tmp_path / "another"))
    monkeypatch.setattr(survey, "_WORTH_PROCESSES", 1)
    monkeypatch.setattr(machine, "core_count", lambda: 2)
    by_processes = catalog_of(root)
    assert by_processes.table.equals(by_threads.table)
    assert [problem.path for problem in by_processes.problems] == ["shop/mug/01.png"]
