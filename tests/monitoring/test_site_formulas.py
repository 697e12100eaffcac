"""The arithmetic of picks, intervals and adaptation, against independent values."""

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from scipy.stats import binomtest

from nudg.base.sampling_error import accuracy_interval, difference_interval, examples_to_settle
from nudg.heads.adaptation import SiteRegression, biases_for_shares, step_worth_taking
from nudg.monitoring.picking import pick
from nudg.monitoring.site import could_be_sample


def hits(right, count):
    return np.arange(count) < right, np.arange(count)


@pytest.mark.parametrize(("right", "count"), [(0, 1), (20, 20), (13, 20), (900, 1000)])
def test_the_interval_of_independent_examples_is_wilsons(right, count):
    found, expected = (
        accuracy_interval(*hits(right, count)),
        binomtest(right, count).proportion_ci(0.95, "wilson"),
    )
    assert [*found.values()] == pytest.approx([right / count, *expected], abs=0.006)


def test_copies_add_no_certainty():
    right, subjects = hits(15, 20)
    assert accuracy_interval(right.repeat(50), subjects.repeat(50)) == pytest.approx(
        accuracy_interval(right, subjects)
    )


def test_intervals_hold_where_subjects_differ():
    random, subjects, held = np.random.default_rng(0), np.arange(600) // 20, []
    for _ in range(300):
        old = random.random(600) < random.beta(3, 1, 30)[subjects]
        new = old | (random.random(600) < random.beta(1, 4, 30)[subjects])
        found = accuracy_interval(old, subjects), difference_interval(new.astype(int) - old, subjects)
        held.append(
            [each["low"] <= truth <= each["high"] for each, truth in zip(found, (0.75, 0.05), strict=True)]
        )
    assert np.mean(held, 0) == pytest.approx([0.95, 0.95], abs=0.05)


@pytest.mark.parametrize(("accuracy", "bar"), [(1.0, 0.9), (0.95, 0.9), (0.8, 0.9)])
def test_so_many_examples_settle_a_gate(accuracy, bar):
    def is_settled(count):
        low, high = binomtest(round(accuracy * count), count).proportion_ci(0.95, "wilson")
        return not low < bar < high

    count = examples_to_settle(accuracy, bar)
    assert (is_settled(20 * int(count // 20)), is_settled(20 * int(count // 20) + 20)) == (False, True)


def test_every_input_has_the_same_chance_and_every_part_its_share():
    torch.manual_seed(0)
    parts = torch.tensor([0] * 30 + [1] * 20 + [2] * 10)
    features, logits = 10 * torch.eye(3, 8)[parts] + torch.randn(60, 8), torch.randn(60, 2) / 10
    draws = np.stack([pick(features, logits, 6, seed) for seed in range(500)])
    assert all(parts[picks].bincount().tolist() == [3, 2, 1] for picks in draws)
    assert np.bincount(draws.ravel()) / 500 == pytest.approx(np.full(60, 0.1), abs=0.05)
    assert (parts[draws[:, 0]].bincount() / 500).tolist() == pytest.approx([1 / 2, 1 / 3, 1 / 6], abs=0.06)
    assert (sorted(pick(features[:4], logits[:4], 20)), len(pick(features, logits, 0))) == ([0, 1, 2, 3], 0)


def test_a_random_sample_is_told_from_one_class():
    torch.manual_seed(0)
    labels = torch.arange(400) % 4
    features = 3 * torch.eye(4, 32)[labels] + torch.randn(400, 32)
    assert all(could_be_sample(features[torch.randperm(400)[:20]], features) for _ in range(20))
    assert not could_be_sample(features[labels == 0][:20], features)


def test_the_regression_is_the_optimum_of_its_stated_prior():
    random, labels = np.random.default_rng(0), np.arange(9) % 3
    features, logits = random.normal(size=(50, 4)) + 5, random.normal(size=(50, 3)) + np.array([9, 0, 0])
    regression, centred = SiteRegression.at(features, logits), features - features.mean(0)
    inputs = np.c_[5 * centred / np.sqrt(np.square(centred).sum(1).mean()), np.ones(50)]

    def scores(flat):
        return regression.scale * (logits - logits.mean(0)) + inputs @ flat.reshape(5, 3)

    best = minimize(
        lambda flat: flat @ flat / 2 - log_softmax(scores(flat), 1)[range(9), labels].sum(), np.zeros(15)
    )
    assert regression.fit(features[:9], logits[:9], labels)(features, logits) == pytest.approx(
        scores(best.x), abs=0.02
    )


def test_labels_that_mean_nothing_score_no_better_than_chance_even_as_copies():
    random = np.random.default_rng(0)
    features, labels = random.normal(size=(60, 100)).repeat(2, 0), random.integers(0, 2, 60).repeat(2)
    logits = random.normal(size=(120, 2))
    regression = SiteRegression.at(features, logits)
    assert (regression.fit(features, logits, labels)(features, logits).argmax(1) == labels).mean() > 0.9
    assert (
        regression.held_out(features, logits, labels, np.arange(120) // 2).argmax(1) == labels
    ).mean() < 0.65


def test_a_step_is_taken_only_as_far_as_it_helps():
    labels, old = np.zeros(3, int), np.array([[1.0, 0], [1, 0], [0, 0.1]])
    assert step_worth_taking(np.array([[1.0, 0], [1, 0], [1, 0]]), old, labels) == 1
    assert step_worth_taking(np.array([[0, 0.8], [0, 0.8], [1, 0]]), old, labels) == 0.5
    assert step_worth_taking(np.array([[0, 1.0], [0, 1], [0, 1]]), old, labels) == 0


def test_true_shares_give_bayes_biases():
    random, shares = np.random.default_rng(0), np.array([0.9, 0.08, 0.02])
    points = 2 * np.eye(3)[random.choice(3, 20_000, p=shares)] + random.normal(size=(20_000, 3))
    push = np.array([0, 7, -4])
    biases = biases_for_shares(2 * points + push, shares)
    assert softmax(biases + push) == pytest.approx(shares, abs=0.01)
