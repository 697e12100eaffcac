"""What a fit decides to try within its time limit, on a machine whose speed the test sets."""

import logging
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from samples import TINY, catalog_of, draw_photos, read_json

import nudg
from nudg.base import deadline
from nudg.base.errors import Interrupted
from nudg.data.loading import DataSpec
from nudg.data.splits import thinned
from nudg.launch.launcher import Launcher
from nudg.models.backbones.repository import DINOV2, SIGLIP
from nudg.planning.planner import plan_run
from nudg.studies.fit import costs, rehearsals, schedule
from nudg.studies.fit.folds import Folds


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return draw_photos(tmp_path_factory.mktemp("data") / "photos", count=30)


@pytest.fixture
def decide(data, monkeypatch):
    """The 270 images take SigLIP `seconds` each, and nothing has been downloaded."""
    monkeypatch.setattr(costs, "is_fetched", lambda name: False)
    monkeypatch.setattr(schedule, "_FEWEST_IMAGES", 100)

    def within(minutes, seconds, weights=(), **given):
        monkeypatch.setattr(costs, "machine_speed", lambda *_: (35e9 / seconds, "float32"))
        catalog, given = catalog_of(data), given | {"device": "cpu"}
        folds = Folds(plan_run(DataSpec.of(data), catalog.outline, "swad-nu", given), given, catalog)
        scheduler = schedule.Scheduler(
            folds, weights, costs.Costs(folds.default, catalog, Launcher(workers=0))
        )
        found = scheduler.within(minutes, 0)
        return found, folds.plan(found.recipes[0])

    return within


def test_with_time_it_tries_everything_and_says_what_it_downloads(decide, caplog):
    with caplog.at_level(logging.INFO, "nudg"):
        found, plan = decide(0, seconds=10)
    styles = ["standard"] * 3 + ["gentle", "thorough", "small backbone", "last blocks"]
    assert [recipe.style for recipe in found.recipes] == styles
    assert [recipe.method for recipe in found.baselines] == ["linear", "zero-shot"]
    assert (plan.settings.images_per_class, found.notes) == (0, [])
    assert f"{SIGLIP} (815 MB) and {DINOV2} (88 MB)" in caplog.text


def test_it_gives_up_images_and_then_the_better_backbone(decide):
    found, plan = decide(30, seconds=10)
    assert plan.settings.backbone == SIGLIP
    assert 130 <= thinned(catalog_of(plan.data.location), plan.settings.images_per_class, 0).sum() <= 160
    assert "of the sources' 270 images" in found.notes[0]
    found, plan = decide(15, seconds=10)
    assert plan.settings.backbone == DINOV2
    assert [recipe.method for recipe in found.baselines] == ["linear"]


def test_what_the_user_gave_is_kept_even_over_the_limit(decide, caplog):
    found, plan = decide(1, seconds=10, weights=["0.1", "0"], backbone=SIGLIP)
    assert (plan.settings.backbone, [recipe.nu for recipe in found.recipes]) == (SIGLIP, [0.1, 0])
    assert "over the limit" in caplog.text


def test_thinning_keeps_so_many_of_each_class_and_leaves_the_target_whole(data):
    catalog = catalog_of(data)
    assert catalog.table[thinned(catalog, 12, 0)].groupby(["domain", "label"]).size().tolist() == [12] * 9
    assert not np.array_equal(thinned(catalog, 12, 0), thinned(catalog, 12, 1))
    plan = plan_run(DataSpec.of(data), catalog.outline, "erm", {"images_per_class": 12}, targets=["yard"])
    assert (len(plan.split(catalog).source_rows), len(plan.split(catalog).target["yard"])) == (72, 90)


def test_a_fit_that_was_stopped_before_any_run_keeps_its_schedule(photos, monkeypatch):
    def stop(*_, **__):
        raise Interrupted(2, "Stopped.")

    options = TINY | {"tune": "adapter", "steps": 5, "workers": 0, "out": "fit", "time_limit": 5}
    with monkeypatch.context() as patch:
        patch.setattr(rehearsals, "prepare", stop)
        with pytest.raises(Interrupted):
            nudg.fit(photos, **options)
    planned = read_json("fit/rehearsals/fit.json")["recipes"]
    monkeypatch.setattr(costs, "machine_speed", lambda *_: (1.0, "float32"))
    found = nudg.fit(photos, **options)
    assert len(found.details["recipes"] + found.details["dropped"]) == len(planned) == 3
    assert list(found.details["baselines"]) == ["linear"]
    with pytest.raises(ValueError, match="planned for --time-limit 5"):
        nudg.fit(photos, **options | {"time_limit": 6})
    with pytest.raises(ValueError, match="number of minutes"):
        nudg.fit(photos, **options | {"time_limit": -1})


def test_nothing_is_given_up_where_that_would_save_no_time(decide, monkeypatch):
    monkeypatch.setattr(costs, "_BYTES_A_SECOND", 1e12)
    found, plan = decide(0.1, seconds=0.001)
    assert (plan.settings.backbone, plan.settings.images_per_class, len(found.recipes)) == (SIGLIP, 0, 1)


def test_last_blocks_are_not_tried_without_room_for_their_activations(decide, monkeypatch):
    monkeypatch.setenv("NUDG_CACHE_GB", "0.1")
    found, _ = decide(0, seconds=1)
    assert found.recipes[-1].style == "small backbone"
    assert "no room for: last blocks" in found.notes[0]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_fit_stops_trying_recipes_at_its_deadline(photos, monkeypatch, workers):
    """The clock jumps past the limit when the first run of the second recipe ends."""
    now, clock = [0.0], SimpleNamespace(monotonic=lambda: time.monotonic() + now[0])
    monkeypatch.setattr(deadline, "time", clock)

    def jump(record):
        now[0] += 10**6 * ("nu0.2" in record["run"])

    options = TINY | {"tune": "adapter", "steps": 5, "workers": workers, "out": "fit", "nu": "0.1,0.2,0.3"}
    found = nudg.fit(photos, callback=jump, **options)
    assert [row["nu"] for row in found.details["recipes"]] == [0.1]
    assert len([*Path().glob("fit/*/standard*/result.json")]) == 4
    assert "--time-limit ran out before: standard, NU weight 0.2; standard, NU weight 0.3" in repr(found)
    now[0] = 0
    assert nudg.fit(photos, **options).estimate == found.estimate
    assert len([*Path().glob("fit/*/standard*/result.json")]) == 4
