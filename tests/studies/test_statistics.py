import numpy as np
import pytest
from scipy import stats

from nudg.analysis.statistics import Cell, average_cell, holm, paired_differences


def test_domainbeds_standard_error():
    cell = Cell({0: 84, 1: 85, 2: 89})
    assert (cell.mean, round(cell.stderr, 1)) == (86, 1.2)
    assert Cell({0: 84}).stderr is None


def test_an_average_uses_only_whole_trials():
    assert average_cell([Cell({0: 1.0, 1: 0.9}), Cell({0: 0.5})]).by_trial == {0: 0.75}
    assert average_cell([Cell({0: 1.0}), None]) is None


def test_the_interval_is_the_paired_t_interval():
    own, baseline = np.array([0.86, 0.88, 0.91, 0.87]), np.array([0.84, 0.87, 0.88, 0.85])
    (found,), expected = paired_differences([(own - baseline).tolist()]), stats.ttest_rel(own, baseline)
    assert (found.low, found.high, found.p_value) == pytest.approx(
        (*expected.confidence_interval(), expected.pvalue)
    )
    assert found.verdict == "better"
    assert paired_differences([(baseline - own).tolist()])[0].verdict == "worse"


def test_one_trial_or_no_difference_tells_nothing():
    single, same = paired_differences([[0.3], [0.0, 0.0, 0.0]])
    assert (single.verdict, single.low, same.verdict, same.more_trials) == (
        "cannot tell",
        None,
        "cannot tell",
        None,
    )


def test_leads_that_tie_are_judged_by_their_signs():
    (few,), (enough,) = paired_differences([[0.01] * 2]), paired_differences([[0.01] * 6])
    assert (few.p_value, few.verdict, few.more_trials, enough.verdict) == (0.5, "cannot tell", 4, "better")


def test_holm():
    assert holm([0.04, 0.01, 0.03, 0.005]) == pytest.approx([0.06, 0.03, 0.06, 0.02])


@pytest.mark.parametrize("methods", [2, 4, 25])
def test_equal_methods_are_rarely_told_apart(methods):
    random, studies = np.random.default_rng(0), 1000
    scores = random.normal(0.85, 0.02, (studies, 1, 3)) + random.normal(0, 0.01, (studies, methods, 3))
    leads = (scores[:, 1:] - scores[:, :1]).tolist()
    mistaken = np.mean(
        [any(found.verdict != "cannot tell" for found in paired_differences(study)) for study in leads]
    )
    assert 0.02 < mistaken < 0.065


def test_the_advised_number_of_trials_mostly_settles_it():
    (found,) = paired_differences([[0.0, 0.01, 0.02]])
    repeats = np.random.default_rng(0).normal(0.01, 0.01, (4000, 3 + found.more_trials))
    assert 0.78 < (stats.ttest_1samp(repeats, 0, axis=1).pvalue < 0.05).mean() < 0.88
