"""What a fit forecasts, and what it decides to try within its time limit."""

import logging
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from samples import TINY, catalog_of, draw_photos, read_json

import nudg
from nudg.base import deadline
from nudg.base.errors import Interrupted
from nudg.data.loading import DataSpec
from nudg.data.splits import thinned
from nudg.launch.launcher import Launcher
from nudg.models.backbones.backbone import Backbone
from nudg.models.backbones.repository import DINOV2, SIGLIP
from nudg.planning.planner import plan_run
from nudg.studies.fit import costs, fold_runs, schedule
from nudg.studies.fit.folds import Folds


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return draw_photos(tmp_path_factory.mktemp("data") / "photos", count=30)


def folds_of(data, given):
    catalog = catalog_of(data)
    return Folds(plan_run(DataSpec.of(data), catalog.outline, "swad-nu", given), given, catalog)


@pytest.mark.parametrize("tune", ["adapter", "all"])
def test_the_forecast_is_the_work_that_the_backbone_then_does(data, cold_cache, monkeypatch, tune):
    """The clock counts the images that really pass, thrice if they go backward too."""
    passes = [0]

    def count(module, inputs):
        if isinstance(module, Backbone):
            passes[0] += len(inputs[0]) * (3 if torch.is_grad_enabled() else 1)

    def forecast():
        return costs.Costs(folds, Launcher(workers=0)).of([folds.default])

    monkeypatch.setattr(costs, "time", SimpleNamespace(perf_counter=lambda: passes[0]))
    folds = folds_of(data, given := TINY | {"tune": tune, "stress": 30})
    with torch.nn.modules.module.register_module_forward_pre_hook(count):
        expected, passes[0] = forecast(), 0
        nudg.fit(data, out="fit", workers=0, nu=0.01, **given)
        assert expected == pytest.approx(passes[0], rel=0.2)
        assert forecast() == (0 if tune == "adapter" else expected)  # Cached features cost nothing.


@pytest.fixture
def decide(data, monkeypatch):
    """The 270 images take SigLIP `seconds` each, and DINOv2 a third of that. Neither has been downloaded."""
    monkeypatch.setattr(costs, "is_fetched", lambda name: False)
    monkeypatch.setattr(costs, "BackboneFeatures", lambda *_: SimpleNamespace(missing=lambda rows, _: rows))
    monkeypatch.setattr(schedule, "_FEWEST_IMAGES", 100)
    monkeypatch.setattr(schedule, "time", SimpleNamespace(monotonic=lambda: 10))

    def within(minutes, seconds, weights=(), **given):
        each = {SIGLIP: seconds, DINOV2: seconds / 3}
        monkeypatch.setattr(costs, "time_backbone", lambda plan, _: (each[plan.settings.backbone], 12))
        folds = folds_of(data, given | {"device": "cpu"})
        found = schedule.Scheduler(folds, weights, costs.Costs(folds, Launcher(workers=0))).within(minutes, 0)
        return found, folds.plan(found.recipes[0])

    return within


def test_with_time_it_tries_everything_and_says_what_it_downloads(decide, caplog):
    with caplog.at_level(logging.INFO, "nudg"):
        found, plan = decide(0, seconds=10)
    styles = ["standard"] * 3 + ["gentle", "thorough", "small backbone", "last blocks"]
    assert [recipe.style for recipe in found.recipes] == styles
    assert [recipe.method for recipe in found.baselines] == ["linear", "zero-shot"]
    assert (plan.settings.images_per_class, found.notes) == (0, [])
    downloads = [message for message in caplog.messages if "downloads" in message]
    assert downloads == [f"fit downloads {SIGLIP} (815 MB).", f"fit downloads {DINOV2} (88 MB)."]


def test_it_gives_up_images_then_views_and_then_the_better_backbone(decide):
    found, plan = decide(120, seconds=10)
    assert (plan.settings.views, plan.settings.stress, "of the sources'" in found.notes[0]) == (2, 64, True)
    found, plan = decide(30, seconds=10)
    assert (plan.settings.backbone, plan.settings.views, plan.settings.stress) == (SIGLIP, 0, 0)
    assert 130 <= thinned(catalog_of(plan.data.location), plan.settings.images_per_class, 0).sum() <= 160
    assert "of the sources' 270 images" in found.notes[2]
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
        patch.setattr(fold_runs, "prepare", stop)
        with pytest.raises(Interrupted):
            nudg.fit(photos, **options)
    planned = read_json("fit/rehearsals/fit.json")["recipes"]
    monkeypatch.setattr(costs, "time_backbone", lambda *_: (1e9, 1))
    found = nudg.fit(photos, **options)
    assert len(found.details["recipes"] + found.details["dropped"]) == len(planned) == 3
    assert list(found.details["baselines"]) == ["linear"]
    with pytest.raises(ValueError, match="planned for --time-limit 5"):
        nudg.fit(photos, **options | {"time_limit": 6})
    with pytest.raises(ValueError, match="number of minutes"):
        nudg.fit(photos, **options | {"time_limit": -1})


def test_nothing_is_given_up_where_that_would_save_no_time(decide):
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
