import gc
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from samples import TINY, assert_same_weights, catalog_of, cli, cli_json, draw_photos, refusal

import nudg
from nudg.base.ownership import MARK
from nudg.data.cache import upkeep
from nudg.data.cache.location import CacheError
from nudg.data.cache.store import RowStore
from nudg.data.sources.archives import unpacked

pytestmark = pytest.mark.usefixtures("cold_cache")
NAME = "0123456789abcdef"


def put(path, size=1000, used=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(MARK.encode().ljust(size))
    if NAME in path.parts:
        note = upkeep.size_note(Path(*path.parts[: path.parts.index(NAME) + 1]))
        note.parent.mkdir(exist_ok=True)
        note.touch()
    if used:
        for each in (path, path.parent):
            os.utime(each, (used, used))
    return path


def limit(monkeypatch, size):
    monkeypatch.setenv("NUDG_CACHE_GB", str(size / 1e9))


def store(name, count, first=0, optional=True):
    """A reader of rows that take 1,000 bytes each, with their keys."""
    keys = np.arange(first, first + count, dtype=np.uint64)
    return RowStore(name, np.uint8, (988,)).reader(
        keys, lambda missing: (np.full(988, keys[index]) for index in missing), optional=optional
    )


def kept():
    return {entry.path.name: entry.size for entry in upkeep.entries()}


def test_sizes_by_kind_and_a_clearing_that_spares_the_rest(cold_cache):
    ours = {
        "checks": "2/survey/rows",
        "images": "2/plain-224-0.875/rows",
        "features": f"2/features-{NAME}/keys",
        "new images": f"2/new-features-{NAME}/keys",
        "archives": f"archives/{NAME}/cats/1.jpg",
        "pages": f"sheets/nudg-{NAME}.png",
        "other versions": f"1/features-{NAME}/rows",
    }
    for number, name in enumerate(ours.values(), 1):
        put(cold_cache / name, number * 100_000)
    theirs = [
        "notes.txt",
        "1/photo.jpg",
        "2024/survey/answers.csv",
        "archives/taxes/1.pdf",
        "sheets/plan.png",
    ]
    others = [*(put(cold_cache / name) for name in theirs), put(Path("elsewhere/rows").absolute())]
    for link in ("2/crops-9", f"archives/{NAME}/link"):
        (cold_cache / link).symlink_to(others[-1].parent)

    shown = cli_json("cache")
    assert shown["kinds"] == {kind: number * 100_000 for number, kind in enumerate(ours, 1)}
    assert (shown["bytes"], shown["limit_bytes"]) == (2_800_000, 50 * 10**9)
    assert ["Total", "2.8", "MB"] in map(str.split, cli("cache").stdout.splitlines())
    assert "Cleared 2.8 MB" in cli("cache", "--clear").stdout
    assert not any((cold_cache / name).exists() for name in ours.values())
    assert all(file.exists() for file in others)


@pytest.mark.parametrize("how", ["clear", "evict"])
def test_the_users_dated_files_outlast_the_caches_own(photos, cold_cache, monkeypatch, how):
    theirs = [
        *("monitoring/20240101.html", "evaluations/deadbeef.html", "explanations/nudg-20240101.html"),
        *("sheets/2024010112000000.png", "2024/survey/about.json", "2024/survey/rows", "1/survey/about.json"),
        *(f"archives/{name}/thesis.txt" for name in ("backup-2024010112000000", "2024010112000000", NAME)),
    ]
    for name in theirs:
        (cold_cache / name).parent.mkdir(parents=True, exist_ok=True)
        (cold_cache / name).write_text("mine")
    asked_for = cold_cache / "sheets/2024010212000000.png"
    cli("inspect", photos, "--out", asked_for)
    sheet = Path(cli_json("inspect", photos)["contact_sheet"])
    assert cli_json("cache")["kinds"]["pages"] == sheet.stat().st_size
    if how == "clear":
        cli("cache", "--clear")
    else:
        limit(monkeypatch, 0)
        upkeep.make_room(0)
    assert (sheet.exists(), asked_for.exists()) == (False, True)
    assert {(cold_cache / name).read_text() for name in theirs} == {"mine"}


def test_a_releases_archive_is_told_by_its_lock(cold_cache):
    (cold_cache / "archives" / NAME).mkdir(parents=True)
    (cold_cache / "archives" / NAME / "1.jpg").write_bytes(bytes(1000))
    (cold_cache / f"archives/.{NAME}.lock").touch()
    assert cli_json("cache", "--clear")["freed_bytes"] == 1000
    assert not list(cold_cache.rglob("*.jpg"))


def test_an_unpacking_is_spared_while_it_lives_and_cleared_once_it_is_killed(cold_cache):
    archive = Path(shutil.make_archive("photos", "zip", draw_photos(Path("photos"), count=1)))
    script = (
        "import pathlib, sys; from nudg.data.sources import archives; unpack = archives.unpack; "
        "archives.unpack = lambda *both: (unpack(*both), print(flush=True), input()); "
        "archives.unpacked(pathlib.Path(sys.argv[1]))"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script, archive], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as unpacker:
        unpacker.stdout.readline()
        assert not upkeep.clear()
        unpacker.kill()
    size = sum(file.stat().st_size for file in Path("photos").rglob("*.png"))
    assert cli_json("cache")["kinds"]["archives"] == size
    assert cli_json("cache", "--clear")["freed_bytes"] == size
    assert not list(cold_cache.rglob("*.png"))
    assert len(list(unpacked(archive).rglob("*.png"))) == 9


def test_a_cache_that_is_not_there_is_not_made(cold_cache):
    assert cli_json("cache", "--clear")["bytes"] == 0
    assert not cold_cache.exists()


def test_all_that_commands_leave_is_counted_and_cleared(photos, cold_cache):
    cli("inspect", photos)
    for tune in ("all", "adapter"):
        nudg.train(photos, out=tune, **TINY | {"tune": tune, "steps": 4})
    cli("evaluate", "all", photos)
    gc.collect()

    def size():
        return sum(file.stat().st_size for file in cold_cache.rglob("*") if file.is_file())

    assert size() == cli_json("cache", "--clear")["freed_bytes"] > 0
    assert size() == 0


@pytest.mark.parametrize("text", ["lots", "10GB", "-1", "nan", "inf"])
def test_a_limit_that_is_no_size_is_refused(monkeypatch, text):
    monkeypatch.setenv("NUDG_CACHE_GB", text)
    assert "NUDG_CACHE_GB" in refusal("cache")


def test_other_versions_go_first_and_then_the_least_recently_used(cold_cache, monkeypatch):
    store("crops-1", 1)
    os.utime(cold_cache / "2/crops-1", (1, 1))
    put(cold_cache / f"archives/{NAME}/1.jpg", used=2)
    put(cold_cache / "2/crops-2/rows", used=3)
    put(cold_cache / "1/crops-3/rows", used=4)
    store("crops-1", 1)
    limit(monkeypatch, 4000)
    for count, survivors in enumerate([{NAME, "crops-2", "crops-1"}, {"crops-2", "crops-1"}, {"crops-1"}], 1):
        store("crops-4", count)
        assert kept() == dict.fromkeys(survivors, 1000) | {"crops-4": 1000 * count}


def test_another_data_sets_rows_in_the_same_store_make_way(monkeypatch):
    limit(monkeypatch, 5000)
    store("crops-1", 4)
    assert store("crops-1", 4, first=3)(np.arange(4))[:, 0].tolist() == [3, 4, 5, 6]
    assert kept() == {"crops-1": 4000}


def test_what_is_in_use_stays_and_nothing_is_dropped_in_vain(monkeypatch):
    limit(monkeypatch, 5000)
    in_use = store("crops-1", 3)
    store("crops-2", 1)
    with pytest.raises(CacheError, match="NUDG_CACHE_GB"):
        store("crops-3", 3)
    assert kept() == {"crops-1": 3000, "crops-2": 1000}
    store("crops-3", 3, optional=False)
    assert kept() == {"crops-1": 3000, "crops-3": 3000}
    assert "running command" in cli("cache", "--clear").stdout
    assert kept() == {"crops-1": 3000}
    del in_use
    assert cli_json("cache", "--clear")["bytes"] == 0


def test_another_process_holds_an_archive_until_it_is_killed(cold_cache):
    file = put(cold_cache / f"archives/{NAME}/1.jpg")
    script = (
        "import pathlib, sys; from nudg.data.cache.upkeep import hold; "
        "release = hold(pathlib.Path(sys.argv[1]).parent); print(flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script, file], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        holder.stdout.readline()
        assert not upkeep.clear()
        holder.kill()
    assert len(upkeep.clear()) == 1
    assert not file.exists()


def test_an_archive_over_the_limit_outlives_its_own_survey(cold_cache, monkeypatch):
    limit(monkeypatch, 0)
    assert len(catalog_of(shutil.make_archive("photos", "zip", draw_photos(Path("photos"), count=1)))) == 9


def test_an_archive_is_measured_once_and_a_half_of_one_is_unpacked_again():
    archive = Path(shutil.make_archive("photos", "zip", draw_photos(Path("photos"), count=1)))
    folder, size = unpacked(archive), sum(file.stat().st_size for file in Path("photos").rglob("*.png"))
    shutil.rmtree(folder / "lab")
    assert kept() == {folder.name: size}
    upkeep.size_note(folder).write_text("")  # As a kill leaves it.
    assert len(list(unpacked(archive).rglob("*.png"))) == 9


@pytest.mark.parametrize("tune", ["all", "adapter"])
def test_a_run_is_the_same_under_any_limit(photos, monkeypatch, caplog, tune):
    with monkeypatch.context() as patch:
        limit(patch, 0)
        nudg.train(photos, out="without", **TINY | {"tune": tune})
    assert ("NUDG_CACHE_GB" in caplog.text) == (tune == "all")
    assert not cli_json("cache")["kinds"]["images"]
    nudg.train(photos, out="with", **TINY | {"tune": tune})
    assert_same_weights("without", "with")
