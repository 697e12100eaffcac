"""The sentence that opens a report."""

import pytest
from samples import cli
from sweeps import flat, write_own_run, write_run

from nudg.analysis.summary import summarise
from nudg.report.comparison.answer import answer

BASELINE = (0.84, 0.85, 0.89)
BETTER, WORSE, UNCLEAR = (0.049, 0.05, 0.051), (-0.091, -0.09, -0.089), (0.1, -0.02, 0.1)


def write_leads(dataset="Toy", trials=3, **leads):
    for algorithm, by_trial in {"ERM": (0, 0, 0), **leads}.items():
        for trial, lead in enumerate(by_trial[:trials]):
            accuracy = flat(BASELINE[trial] + lead)
            write_run(f"{dataset}{algorithm}{trial}", [0], accuracy, 0, trial, algorithm, dataset)


@pytest.fixture
def said(tmp_path):
    return lambda selection="source": answer(summarise(tmp_path / "sweep", selection))


def test_it_follows_the_verdicts_and_not_the_highest_mean(said):
    write_leads(CORAL=BETTER, IRM=WORSE, MMD=UNCLEAR)
    assert said() == (
        "On Toy, where erm has 86.0% held-out accuracy, 3 trials show that coral is better by 5.0 points and "
        "that irm is worse by 9.0 points, but cannot tell mmd from erm."
    )
    assert said("oracle").startswith(said().removesuffix(".") + "; models were selected by the ORACLE")


def test_a_lead_that_holms_correction_takes_away_is_not_claimed(said):
    write_leads(CORAL=(0.02, 0.03, 0.04))  # t is 5.2 with two degrees of freedom, so p is 0.035.
    assert "coral is better by 3.0 points" in said()
    for trial, lead in enumerate(UNCLEAR):
        write_run(f"mmd{trial}", [0], flat(BASELINE[trial] + lead), 0, trial, "MMD")
    assert said().endswith("3 trials cannot tell coral and mmd from erm.")


def test_one_trial_tells_nothing(said):
    write_leads(trials=1, CORAL=BETTER)
    assert said() == "On Toy, where erm has 84.0% held-out accuracy, 1 trial cannot tell coral from erm."


def test_one_method_has_only_its_score(said):
    write_leads()
    assert said() == (
        "On Toy, erm has 86.0% held-out accuracy over 3 trials; there is no other method to set against it."
    )


def test_it_says_what_is_missing(said):
    (write_run("erm0", [0], flat(0.5)) / "done").unlink()
    assert said() == "There is no answer yet, since no run could enter a table."
    write_run("erm1", [1], flat(0.5))
    write_run("coral", [1], flat(0.9), trial=1, algorithm="CORAL")
    assert said().endswith("1 trial; too few runs have finished to judge coral; this leaves out 1 run.")
    write_run("coral2", [2], flat(0.9), algorithm="CORAL")
    assert said().startswith("On Toy, there is no answer yet: erm has no trial with every target")


def test_many_methods_keep_it_short(said):
    write_leads(**{f"M{index}": [lead + index / 100 for lead in BETTER] for index in range(6)})
    assert said().endswith("show that m5, m4, m3 and 3 more are better by 5.0 to 10.0 points.")


def test_data_sets_are_judged_apart(said):
    write_leads("A", CORAL=BETTER, MMD=UNCLEAR)
    write_leads("B", CORAL=WORSE, MMD=UNCLEAR)
    write_leads("C", CORAL=UNCLEAR, MMD=UNCLEAR)
    assert said() == (
        "Of 3 data sets, each judged alone, A shows that coral is better by 5.0 points, against the accuracy "
        "of erm; B shows that coral is worse by 9.0 points, against the accuracy of erm; the trials show no "
        "other difference beyond chance."
    )
    text = cli("report", "sweep").stdout
    assert text.startswith(said())
    assert "On B, where erm has 86.0% held-out accuracy, 3 trials show that coral is worse" in text


def test_models_selected_for_their_worst_group_are_judged_by_it(said):
    for trial, accuracy in enumerate(BASELINE):
        for method, lead in (("erm", 0), ("groupdro", WORSE[trial])):
            write_own_run(method, "a", "ab", accuracy + lead, trial, select_by="worst-group")
    assert "14.0% held-out worst-group accuracy, 3 trials show that groupdro is better by 9.0" in said()


@pytest.mark.parametrize(("kind", "opening"), [("markdown", r"On \*a\*, erm"), ("latex", "% On *a*, erm")])
def test_it_opens_the_other_formats(kind, opening):
    write_leads("*a*")
    assert cli("report", "sweep", "--format", kind).stdout.startswith(opening)
