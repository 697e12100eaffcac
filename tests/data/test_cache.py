import os
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from samples import TINY, assert_same_weights, catalog_of, draw_photos, picture, save

import nudg
from nudg.base import machine
from nudg.data import decoding, survey
from nudg.data.store import RowStore, store_folder

pytestmark = pytest.mark.usefixtures("cold_cache")


@pytest.fixture
def opened():
    with mock.patch.object(decoding, "_open", wraps=decoding._open) as spy:
        yield spy


@pytest.mark.parametrize("tune", ["all", "adapter"])
def test_a_second_start_decodes_nothing(photos, opened, tune):
    nudg.train(photos, target="yard", out="first", **TINY | {"tune": tune})
    assert opened.call_count == 2 * 108  # Once to check each, and once into the cache.
    nudg.train(photos, target="yard", out="second", **TINY | {"tune": tune})
    assert opened.call_count == 2 * 108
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


def test_a_store_that_was_killed_while_writing():
    store, keys = RowStore("test", np.int32, (2,)), np.array([7, 8, 7, 9], np.uint64)

    def produce(missing):
        return ((index, np.full(2, keys[index])) for index in missing)

    store.fill(keys[:2], produce)
    for name in ("rows", "keys"):
        with (store_folder("test") / name).open("ab") as file:
            file.write(b"\xff" * 5)
    assert store.read(store.fill(keys, produce)).tolist() == [[7, 7], [8, 8], [7, 7], [9, 9]]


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
