"""Results as pandas tables, and as a notebook shows them."""

import json
from pathlib import Path

import pytest
from samples import DOMAINS, TINY, draw_photos
from sweeps import write_own_run

import nudg
from nudg.analysis.summary import summarise
from nudg.api.comparison_result import Comparison

NAME, ESCAPED = "<b>&", "&lt;b&gt;&amp;"
SHORT = TINY | {"steps": 5}


def comparison(failed=()):
    return Comparison(summarise(Path("sweep")), list(failed), Path("report.html"))


def test_a_comparisons_tables():
    for trial, accuracy in enumerate((0.6, 0.7)):
        write_own_run("erm", NAME, [NAME, "b"], accuracy, trial)
        for draw, score in enumerate((0.3, 0.4)):
            write_own_run(
                "mine", NAME, [NAME, "b"], accuracy + score / 2, trial, draw, score, chosen=5 + draw
            )
    found = comparison(failed=["a job"])
    means = found.to_pandas().pivot(index="method", columns="target", values="mean")
    assert means[NAME].to_dict() == pytest.approx({"erm": 0.65, "mine": 0.85})
    (difference,) = found.to_pandas("differences").itertuples()
    assert (difference.baseline, difference.mean) == ("erm", pytest.approx(0.2))
    winners = found.to_pandas("draws").query("chosen and method == 'mine'")
    assert winners[["trial", "draw", "score", "chosen_"]].to_numpy().tolist() == [
        [0, 1, 0.4, 6],
        [1, 1, 0.4, 6],
    ]
    with pytest.raises(ValueError, match="Did you mean 'draws'"):
        found.to_pandas("draw")

    page = found._repr_html_()
    assert ESCAPED in page
    assert NAME not in page
    for shown in (page, repr(found)):
        assert "85.0 ± 3.5" in shown
        assert "Failed jobs: 1" in shown


def test_missing_figures_leave_the_columns_as_they_are():
    write_own_run("erm", "a", "ab", 0.5)
    empty = comparison().to_pandas("differences")
    write_own_run("coral", "a", "ab", 0.5)
    assert empty.empty
    assert list(empty) == list(comparison().to_pandas("differences"))
    assert (100 * comparison().to_pandas()["stderr"]).round(1).isna().all()
    assert comparison().to_pandas("differences")["low"].dtype == float


def test_a_result():
    data = draw_photos(Path("data"), (NAME, "other"), count=6)
    result = nudg.train(data, target=NAME, out="run", **SHORT)
    stored = json.loads(Path("run/result.json").read_text())
    table = result.to_pandas()
    assert table["role"].tolist() == ["validation", "target"]
    assert table["accuracy"].tolist() == [stored["validation_accuracy"], stored["target_accuracy"][NAME]]
    assert f"Held-out accuracy on {NAME} {stored['target_accuracy'][NAME]:.1%}" in " ".join(
        repr(result).split()
    )
    assert f"Held-out accuracy on {ESCAPED}</th>" in result._repr_html_()


def test_a_fit(photos):
    fitted = nudg.fit(photos, method="erm", out="fit", workers=0, **SHORT)
    estimate = json.loads(Path("fit/result.json").read_text())["estimate"]
    held_out = fitted.to_pandas().query("role == 'held-out source'").set_index("domain")["accuracy"]
    assert held_out.to_dict() == {name: estimate["domains"][name] for name in DOMAINS}
    for shown in (repr(fitted), fitted._repr_html_()):
        assert f"{estimate['mean']:.1%}, likely between {estimate['low']:.1%}" in shown
