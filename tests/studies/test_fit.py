import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from samples import (
    TINY,
    assert_same_weights,
    cli,
    cli_json,
    draw_photos,
    flags,
    picture,
    read_json,
    refusal,
    save,
    stopped_at,
    write_manifest,
)

import nudg
from nudg.models.tuning.adapter import AdapterTuning
from nudg.studies.fit import cross_validation, recipes
from nudg.studies.fit.choice import Rule
from nudg.studies.fit.estimate import estimate

FOLDS = [frozenset(name) for name in "abc"]
# The learning rate and the steps are given, so only the NU weight is left to choose.
QUICK = TINY | {"tune": "adapter", "steps": 9, "adapter_width": 8, "workers": 0}


def scores(**by_held_out):
    return {frozenset(held): dict(zip(held, values, strict=True)) for held, values in by_held_out.items()}


def nested(rule, recipes):
    choices = rule.nested_choices(recipes).items()
    return {name: value for fold, chosen in choices for name, value in recipes[chosen][fold].items()}


def test_a_domain_has_no_say_in_the_recipe_that_it_scores():
    rule = Rule(FOLDS, images=dict.fromkeys("abc", 10_000))
    steady, weak_on_c = scores(a=[0.6], b=[0.6], c=[0.6]), scores(a=[0.8], b=[0.8], c=[0.58])
    assert rule.choose([steady, weak_on_c]) == 1
    # Only a and b together show a steady gain, so c alone is scored with the winner.
    assert nested(rule, [steady, weak_on_c]) == {"a": 0.6, "b": 0.6, "c": 0.58}


def test_the_default_is_left_only_for_a_gain_beyond_the_noise():
    default, ahead = scores(a=[0.5], b=[0.5], c=[0.5]), scores(a=[0.54], b=[0.55], c=[0.56])
    many, few = (Rule(FOLDS, images=dict.fromkeys("abc", count)) for count in (10_000, 30))
    assert many.noise(ahead, default) == pytest.approx((2 * 0.25 / 30_000) ** 0.5 + 0.01 / 3**0.5, rel=0.01)
    assert (many.choose([default, ahead]), few.choose([default, ahead])) == (1, 0)
    assert many.choose([default, scores(a=[0.8], b=[0.5], c=[0.49])]) == 0


def test_choosing_among_equal_recipes_flatters_the_winner_but_not_the_estimate():
    random, naive, fair = np.random.default_rng(0), [], []
    rule = Rule(FOLDS, images=dict.fromkeys("abc", 10_000))
    for _ in range(500):
        equal = [scores(**{name: [random.normal(0.7, 0.05)] for name in "abc"}) for _ in range(9)]
        naive.append(rule.mean(equal[rule.choose(equal)]))
        fair.append(np.mean([*nested(rule, equal).values()]))
    assert np.mean(naive) > 0.725
    assert np.mean(fair) == pytest.approx(0.7, abs=0.006)


def screened(default, others):
    """The scores of the recipes that `fit` keeps, and the number of runs that it makes for them."""
    rule, runs = Rule(FOLDS, images=dict.fromkeys("abc", 500)), set()

    def results(wanted):
        runs.update((recipe.style, fold) for recipe, folds in wanted for fold in folds)
        return [{fold: others[int(recipe.style)][fold] for fold in folds} for recipe, folds in wanted]

    candidates = [recipes.Recipe(str(index), "erm", {}) for index in range(len(others))]
    scorer, fold_runs = SimpleNamespace(rule=rule, merits=dict), SimpleNamespace(results=results, late=[])
    kept, _ = cross_validation._screen(candidates, default, scorer, fold_runs)
    return [default, *results([(recipe, FOLDS) for recipe in kept])], len(runs)


def test_dropping_recipes_after_one_fold_flatters_nothing_and_keeps_a_real_gain():
    random, rule, fair, wins = np.random.default_rng(0), Rule(FOLDS, images=dict.fromkeys("abc", 500)), [], []
    for _ in range(500):
        default, *others, better = (
            scores(**{name: [random.binomial(500, truth) / 500] for name in "abc"})
            for truth in [0.7] * 7 + [0.78]
        )
        fair.append(np.mean([*nested(rule, screened(default, others)[0]).values()]))
        wins.append(better in screened(default, [better])[0])
    assert np.mean(fair) == pytest.approx(0.7, abs=0.003)
    assert np.mean(wins) > 0.98


@pytest.mark.parametrize(("elsewhere", "kept", "runs"), [(0.8, 2, 3 + 1), (0.9, 3, 3 + 3)])
def test_a_dropped_recipe_runs_in_full_only_if_a_rival_wins_elsewhere_too(elsewhere, kept, runs):
    default, rival = scores(a=[0.5], b=[0.8], c=[0.8]), scores(a=[0.6], b=[elsewhere], c=[elsewhere])
    found, count = screened(default, [rival, default])
    assert (len(found), count) == (kept, runs)


def test_a_tiny_fold_is_not_the_one_that_decides():
    rule = Rule(FOLDS, images={"a": 10, "b": 1000, "c": 1000})
    assert rule.hardest(scores(a=[0.5], b=[0.8], c=[0.99])) == {"b"}


@pytest.mark.parametrize(("factor", "chosen", "runs"), [(1.02, "standard", 1), (3e4, "other", 3)])
def test_recipes_run_on_every_fold_only_if_one_is_ahead_on_the_hardest(
    photos, monkeypatch, factor, chosen, runs
):
    monkeypatch.setitem(AdapterTuning.defaults, "head_start", "random")
    monkeypatch.setitem(AdapterTuning.defaults, "lr", 1e-6)
    monkeypatch.setattr(recipes, "_STYLES", {"same": {"lr": 1.01}, "other": {"lr": factor}})
    settings = {name: value for name, value in QUICK.items() if name != "lr"} | {"steps": 41}
    found = nudg.fit(photos, out="fit", method="erm", **settings).details
    assert (found["recipe"], len(found["recipes"]), len(found["dropped"])) == (chosen, runs, 3 - runs)
    assert len(list(Path().glob("fit/*/same.*/result.json"))) == runs


def test_the_range_is_a_prediction_interval():
    found = estimate({"a": 0.6, "b": 0.5, "c": 0.7}, dict.fromkeys("abc", 1000))
    reach = 1.8856 * 0.1 * (4 / 3) ** 0.5  # Student's t at 90%, with two degrees of freedom.
    assert [found[key] for key in ("mean", "low", "high")] == pytest.approx(
        [0.6, 0.6 - reach, 0.6 + reach], 1e-4
    )
    assert found["worst_domain"] == "b"
    perfect = estimate({"a": 1.0, "b": 1.0}, {"a": 20, "b": 20})
    assert (perfect["low"] < 0.9, perfect["high"]) == (True, 1)


def test_the_final_model_is_the_best_recipe_trained_on_every_source(photos):
    settings = {name: value for name, value in QUICK.items() if name != "lr"}
    found = nudg.fit(photos, out="fit", nu=[0, 0.1], **settings)
    table = found.details["recipes"]
    assert [(row["recipe"], row["method"]) for row in [*table, *found.details["dropped"]]] == [
        ("standard", "swad-nu"),
        ("standard", "swad"),
        ("gentle", "swad-nu"),
        ("thorough", "swad-nu"),
    ]
    (best,) = (row for row in table if row["chosen"])

    lr = 6e-4 * {"standard": 1, "gentle": 1 / 3, "thorough": 2}[best["recipe"]]
    del settings["workers"]
    winner = settings | {"method": best["method"], "lr": round(lr, 10), "nu": best["nu"]}
    nudg.train(photos, out="alone", **winner)
    assert_same_weights("fit", "alone")
    held_out = [
        nudg.train(photos, target=name, **winner).target_accuracy[name] for name in ("lab", "shop", "yard")
    ]
    assert best["accuracy"] == pytest.approx(np.mean(held_out))
    assert f"{found.estimate['mean']:.1%}, likely between" in (found.model / "README.md").read_text()


@pytest.mark.parametrize("target", ["domain", "test split"])
def test_a_target_informs_nothing(target):
    data, found = draw_photos(Path("data"), ("lab", "shop", "yard", "new"), count=8), []
    is_target = (lambda file: "new" in file.parts) if target == "domain" else (lambda file: file.stem == "00")
    which = {"target": "new"} if target == "domain" else {"source": ["lab", "shop", "yard"]}
    split = {} if target == "domain" else {"split": lambda _, __, number: "train" if number else "test"}
    manifest = write_manifest(data.resolve(), Path("list.csv"), **split)
    for out in ("first", "second"):
        found.append(nudg.fit(manifest, out=out, nu="0,0.1", **which, **QUICK | {"steps": 21}))
        for index, file in enumerate(filter(is_target, sorted(data.rglob("*.png")))):
            save(picture(index, channel=0), file)
    assert found[0].target_accuracy != found[1].target_accuracy
    assert found[0].estimate == found[1].estimate
    assert found[0].details["recipes"] == found[1].details["recipes"]
    assert_same_weights("first", "second")


def test_two_domains_can_choose_and_estimate_and_one_cannot(photos):
    two = cli_json("fit", photos, "--target", "yard", "--out", "two", *flags(**QUICK))
    assert [(row["method"], row["nu"]) for row in two["recipes"] + two["dropped"]] == [
        ("swad-nu", 0.01),
        ("swad", 0),
        ("swad-nu", 0.1),
    ]
    alone = cli_json("train", photos, "--source", "lab", "--target", "shop", *flags(**QUICK)[:-2])
    assert two["estimate"]["domains"]["shop"] == alone["target_accuracy"]["shop"]
    assert two["estimate"]["low"] <= two["estimate"]["mean"] <= two["estimate"]["high"]

    one = ["fit", photos / "lab", "--out", "one", *flags(**QUICK)]
    assert "cannot estimate" in cli(*one).stdout
    assert (cli_json(*one)["estimate"], [*cli_json(*one)["baselines"]]) == (None, ["linear"])
    assert nudg.load("one").classes == ["cup", "mug", "pot"]


def test_a_domain_that_cannot_be_held_out_is_named():
    data = draw_photos(Path("data"), count=6)
    draw_photos(data, ["odd"], ["vase"], count=6)
    found = nudg.fit(data, nu=0.01, **QUICK)
    assert list(found.estimate["domains"]) == ["lab", "shop", "yard"]
    assert "odd cannot be held out" in found.details["notes"][0]


def test_classes_that_only_one_domain_has_are_owned_up_to():
    data = draw_photos(Path("data"), count=6)
    for index in range(5):
        save(picture([9, index]), data / f"yard/vase/{index}.png")
    found = nudg.fit(data, nu=0.01, **QUICK)
    assert "leaves out 5 images of yard" in (found.model / "README.md").read_text()


def test_a_recipe_that_diverges_is_left_out(photos):
    found = nudg.fit(photos, nu=[1e300, 0.01], out="fit", **QUICK)
    assert [row["nu"] for row in found.details["recipes"]] == [0.01]
    assert "diverged" in found.details["notes"][0]
    with pytest.raises(RuntimeError, match="not finite"):
        nudg.fit(photos, nu=1e300, out="hopeless", **QUICK)
    assert "no runs" in refusal("report", "hopeless")


def test_groups_in_one_domains_validation_rows_only(photos):
    def validates(domain, label, number):
        return domain == "lab" and number < 3

    manifest = write_manifest(
        photos,
        Path("list.csv"),
        split=lambda *image: "val" if validates(*image) else "train",
        group=lambda *image: image[1] * validates(*image),
    )
    assert len(nudg.fit(manifest, method="erm", **QUICK).estimate["domains"]) == 3


def test_a_method_that_needs_two_domains_needs_three_for_an_estimate(photos):
    assert len(nudg.fit(photos, method="coral-nu", **QUICK).estimate["domains"]) == 3
    assert nudg.fit(photos, method="coral-nu", target="yard", **QUICK).estimate is None


def test_many_domains_share_five_folds():
    names = [f"site{index}" for index in range(7)]
    found = nudg.fit(draw_photos(Path("data"), names, count=3), out="fit", nu=0.01, **QUICK)
    assert list(found.estimate["domains"]) == names
    assert len(list(Path("fit/rehearsals").glob("standard*/result.json"))) == 5


def test_it_resumes_with_its_stored_recipes_and_refuses_another_fit(photos, monkeypatch):
    settings = {name: value for name, value in QUICK.items() if name != "lr"} | {"nu": 0.01}
    unbroken = nudg.fit(photos, out="unbroken", **settings)
    with stopped_at(6):
        nudg.fit(photos, out="resumed", **settings)
    monkeypatch.setitem(AdapterTuning.defaults, "lr", 0.1)
    monkeypatch.setattr(recipes, "_STYLES", {"later": {}})
    assert nudg.fit(photos, out="resumed", **settings).estimate == unbroken.estimate
    assert_same_weights("unbroken", "resumed")

    with pytest.raises(ValueError, match=r"nu was 0\.01"):
        nudg.fit(photos, out="resumed", **settings | {"nu": 0.5})
    with pytest.raises(ValueError, match="steps was 9"):
        nudg.fit(photos, out="resumed", **settings | {"steps": 10})
    shutil.rmtree("unbroken/rehearsals")
    with pytest.raises(ValueError, match="other files"):
        nudg.fit(photos, out="unbroken", **settings)
    assert read_json("unbroken/result.json")["estimate"] == unbroken.estimate
