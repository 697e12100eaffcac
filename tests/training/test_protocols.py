import numpy as np
import pytest
from samples import TINY, assemble

from nudg.base.errors import UsageError
from nudg.data.benchmarks.known import BENCHMARKS
from nudg.data.loading import DataSpec
from nudg.data.outline import Outline
from nudg.inputs.sampling import Sampler
from nudg.methods.names import MethodName
from nudg.planning.planner import plan_run
from nudg.planning.protocols.domainbed_protocol import algorithm_name, method_name
from nudg.settings import RunSettings


def plan(data="pacs", method="erm", trial=0, draw=0, **given):
    outline = Outline.official(BENCHMARKS[data])
    targets = outline.domains[:1] if len(outline.domains) > 1 else ()
    return plan_run(DataSpec(data), outline, method, given, targets=targets, trial=trial, draw=draw)


def test_domainbeds_worked_draw_and_seed():
    drawn = plan(protocol="domainbed", draw=1).settings
    assert (drawn.lr, drawn.weight_decay) == (2.7028930742148706e-05, 0.00044832883881609976)
    assert (drawn.batch_size, drawn.dropout) == (39, 0.5)
    assert plan(protocol="domainbed").settings.seed == 94828300


@pytest.mark.parametrize(
    ("data", "protocol", "expected"),
    [
        (
            "pacs",
            "domainbed",
            {
                "backbone": "resnet50.tv_in1k",
                "tune": "all",
                "steps": 5001,
                "eval_every": 300,
                "lr": 5e-5,
                "batch_size": 32,
                "freeze_bn": True,
                "precision": "float32",
            },
        ),
        ("domainnet", "domainbed", {"steps": 5001, "eval_every": 1000}),
        (
            "pacs",
            "swad",
            {
                "steps": 5001,
                "eval_every": 100,
                "swad_tolerance_ratio": 0.3,
                "seed": 0,
                "nu": 0.01,
                "nu_delay": 100,
                "precision": "float32",
            },
        ),
        ("vlcs", "swad", {"eval_every": 50, "swad_tolerance_ratio": 0.2}),
        ("domainnet", "swad", {"steps": 15001, "eval_every": 500}),
        (
            "rotated-mnist",
            "domainbed",
            {"backbone": "mnist-cnn", "lr": 1e-3, "batch_size": 64, "eval_every": 100, "augment": "none"},
        ),
        (
            "waterbirds",
            "swad",
            {"optimizer": "sgd", "batch_size": 128, "freeze_bn": False, "select_by": "worst-group"},
        ),
        (
            "pacs",
            "nudg",
            {"backbone": "hf:google/siglip-base-patch16-224", "tune": "adapter", "track_targets": False},
        ),
    ],
)
def test_defaults(data, protocol, expected):
    found = plan(data, "erm-nu", protocol=protocol)
    assert {name: getattr(found.settings, name) for name in expected} == expected
    assert found.departures == ()


def test_under_swad_each_trial_has_its_own_seed():
    assert len({plan(protocol="swad", trial=trial).settings.seed for trial in range(5)}) == 5


def test_departures_are_named():
    assert plan(protocol="swad", lr="2e-4", device="cpu").departures == ("lr 0.0002, not 5e-05",)


@pytest.mark.parametrize(
    ("steps", "every", "expected"), [(5000, 100, 5001), (650, 100, 601), (601, 50, 601), (20, 100, 20)]
)
def test_swads_protocol_ends_on_an_evaluation(steps, every, expected):
    assert plan(protocol="swad", steps=steps, eval_every=every).settings.steps == expected


def test_swads_grid():
    points = {
        (found.lr, found.dropout, found.weight_decay)
        for draw in range(1, 19)
        for found in [plan(protocol="swad", draw=draw).settings]
    }
    assert points == {
        (lr, dropout, decay)
        for lr in (1e-5, 3e-5, 5e-5)
        for dropout in (0, 0.1, 0.5)
        for decay in (1e-4, 1e-6)
    }
    with pytest.raises(UsageError, match="at most 19"):
        plan(protocol="swad", draw=19)


def test_draws_stay_in_their_ranges_and_yield_to_the_user():
    plans = [plan(method="erm-nu", protocol="domainbed", draw=draw, lr=0.5).settings for draw in range(1, 60)]
    assert {found.lr for found in plans} == {0.5}
    assert all(32 <= found.batch_size < 64 and 10**-2.5 <= found.nu <= 10**-1.5 for found in plans)
    assert plan(method="arm", protocol="domainbed", draw=3).settings.batch_size == 8
    dann = plan(method="dann", protocol="domainbed", draw=3)
    assert len({dann.settings.lr, dann.own["lr_g"], dann.own["lr_d"]}) == 3


def test_a_schedule_keeps_its_share_of_a_shorter_nudg_run():
    assert plan(method="fishr", steps=1001).own["penalty_anneal_iters"] == 300
    assert plan(method="fishr", steps=1001, protocol="swad").own["penalty_anneal_iters"] == 1500


def test_a_methods_own_rate_keeps_its_ratio_to_lr_under_nudg():
    assert plan(method="rdm", lr=1e-3).own["rdm_lr"] == pytest.approx(3e-4)
    assert plan(method="rdm", lr=1e-3, rdm_lr=0.5).own["rdm_lr"] == 0.5
    assert plan(method="rdm", lr=1e-3, protocol="domainbed").own["rdm_lr"] == 1.5e-5


@pytest.mark.parametrize(
    ("data", "protocol", "expected"),
    [
        ("pacs", "domainbed", [88, 5, 0.004, 1500]),
        ("office-home", "domainbed", [88, 5, 0, 1500]),
        ("terra-incognita", "swad", [40, 5, 0, 1500]),
        ("domainnet", "domainbed", [40, 0.5, 0, 2400]),
        ("rotated-mnist", "domainbed", [64, 5, 0.004, 1500]),
        ("domainnet", "nudg", [32, 5, 0.004, 120]),
    ],
)
def test_rdm_has_domainbeds_values_for_each_benchmark(data, protocol, expected):
    names = "batch_size", "rdm_lambda", "variance_weight", "rdm_penalty_anneal_iters"
    found = plan(data, "rdm", protocol=protocol)
    assert ([found.identity[name] for name in names], found.departures) == (expected, ())


def test_a_methods_special_ranges_are_searched():
    draws = [plan("domainnet", "rdm", protocol="domainbed", draw=draw).identity for draw in range(1, 20)]
    assert all(30 <= each["batch_size"] < 60 and each["rdm_lambda"] < 1 for each in draws)
    assert (
        len(
            {
                plan(method="erm++", protocol="domainbed", draw=draw).settings.warm_start_lr
                for draw in range(3)
            }
        )
        == 3
    )


@pytest.mark.parametrize(("steps", "expected"), [(5001, (501, 99)), (101, (10, 22))])
def test_erm_plus_plus_warms_up_and_averages_in_a_run_of_any_length(steps, expected):
    found = plan(method="erm++", steps=steps)
    assert (found.settings.warm_start_steps, found.settings.sma_start) == expected
    assert (found.averaging, plan(method="swad-erm++-nu").averaging) == ("sma", "swad")


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("erm++", "ERMPlusPlus"),
        ("sand-mask", "SANDMask"),
        ("causirl-mmd", "CausIRL_MMD"),
        ("ib-erm", "IB_ERM"),
    ],
)
def test_domainbeds_names(ours, theirs):
    assert (algorithm_name(MethodName.parse(ours)), str(method_name(theirs))) == (theirs, ours)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("ERM", "erm"),
        ("swad-erm", "swad"),
        ("SWAD-NU", "swad-nu"),
        ("sma", "sma"),
        ("swad-AND-mask-nu", "swad-and-mask-nu"),
        ("ERM_NU", "erm-nu"),
    ],
)
def test_names_compose(text, name):
    assert str(MethodName.parse(text)) == name


def test_the_methods_of_a_trial_share_weights_and_batches(photos):
    first, second = assemble(photos, "erm"), assemble(photos, "swad-dann-nu")
    assert all(
        one.equal(other)
        for one, other in zip(first.network.parameters(), second.network.parameters(), strict=True)
    )
    assert first.batch(5).inputs.equal(second.batch(5).inputs)
    assert not first.batch(5).inputs.equal(first.batch(6).inputs)


@pytest.mark.parametrize(("options", "share"), [({}, 0.1), ({"class_balanced": True}, 0.5)])
def test_sampling_with_replacement(options, share):
    labels = np.array([0] * 90 + [1] * 10 + [0] * 5)
    sampler = Sampler([np.arange(100), np.arange(100, 105)], labels, RunSettings(**TINY | options))
    rows = np.array([sampler(step) for step in range(600)])
    assert labels[rows[:, :6]].mean() == pytest.approx(share, abs=0.03)
    assert set(rows[:, 6:].ravel()) == set(range(100, 105))


def test_sampling_in_passes():
    sampler = Sampler([np.arange(10)], np.zeros(10, int), RunSettings(**TINY, sampling="passes"))
    laps = np.concatenate([sampler(step) for step in range(5)]).reshape(3, 10)
    assert (np.sort(laps) == np.arange(10)).all()
    assert len({tuple(lap) for lap in laps}) == 3
