"""The parts of `monitor`, against literal versions and worlds whose truth is known."""

from functools import partial

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from scipy.stats import mannwhitneyu

from nudg.monitoring.accuracy import expected_accuracy
from nudg.monitoring.neighbours import Neighbours, share_below
from nudg.monitoring.picking import worth_labelling
from nudg.monitoring.reference import Reference, rows_to_keep
from nudg.monitoring.shift import Shift

UNSHIFTED, SHIFTED = Shift(False, 0, 0), Shift(True, 1, 1)


def two_classes(count, gap=1.5, share=0.5, seed=0):
    """Unit Gaussians at ±gap along the first axis, so 2·gap·x is the true log-odds if they are as common."""
    random = torch.Generator().manual_seed(seed)
    labels = (torch.rand(count, generator=random) < share).long()
    features = torch.randn(count, 16, generator=random)
    features[:, 0] += gap * (2 * labels - 1)
    return features, torch.stack([-gap * features[:, 0], gap * features[:, 0]], 1), labels


@pytest.fixture(scope="module")
def reference():
    return Reference.of(two_classes(1000, seed=1)[0], *two_classes(2000, seed=2))


def test_distances_are_the_literal_ones():
    known, new = np.random.default_rng(0).normal(3, 1, (2, 30, 5))
    between, within = (cdist(each - known.mean(0), known - known.mean(0), "cosine") for each in (new, known))
    distances, spacings = np.sort(between)[:, :5].mean(1), np.sort(within)[:, 1:6].mean(1)
    found = Neighbours.among(torch.tensor(known).float(), classes=3)(torch.tensor(new).float())
    np.testing.assert_allclose(found[0], distances, atol=1e-3)
    np.testing.assert_allclose(found[1], distances / spacings[between.argsort()[:, :5]].mean(1), rtol=2e-2)


def test_novelty_is_the_share_that_is_more_familiar(reference):
    assert share_below(torch.tensor([4.0, 1, 2, 3]), torch.tensor([0.0, 2, 2.5, 9])).tolist() == [
        0,
        0.25,
        0.5,
        1,
    ]
    assert (reference(two_classes(4000, seed=3)[0]) > 0.95).float().mean() == pytest.approx(0.05, abs=0.015)


@pytest.mark.parametrize(("offset", "is_found"), [(0.4, False), (0.55, False), (1.2, True)])
def test_a_shift_must_be_large_and_not_only_sure(offset, is_found):
    known = torch.distributions.Normal(0, 1).icdf(torch.linspace(0.002, 0.998, 300))
    assert mannwhitneyu(known + offset, known).pvalue < 0.001
    assert Shift.between(known, known + offset).is_found == is_found
    assert not Shift.between(known, known[-1:] + 10).is_found


def test_a_fifth_of_strangers_is_a_shift():
    known = torch.linspace(0, 1, 1000)
    found = Shift.between(known, torch.cat([known[::2], torch.full([125], 9)]))
    assert (found.is_found, found.extent) == (True, pytest.approx(0.2, abs=0.01))


def test_one_loose_source_alone_is_no_shift():
    def source(centre, spread, count):
        return 10 * torch.eye(8)[centre] + spread * torch.randn(count, 8)

    torch.manual_seed(0)
    training, validation = (torch.cat([source(0, 0.3, 400), source(1, 2, 100)]) for _ in range(2))
    reference = Reference.of(training, validation, torch.randn(500, 2), torch.zeros(500))
    loose = source(1, 2, 200)
    assert reference(loose).mean() > 0.85
    assert not reference.measure(loose)[1].is_found
    assert reference.measure(source(0, 0.9, 200))[1].is_found


@pytest.mark.parametrize("hardest", [1.0, 0.5])
def test_the_estimate_follows_a_batch_that_is_harder(reference, hardest):
    _, logits, labels = two_classes(8000, seed=4)
    rows = logits[:, 0].abs().argsort()[: int(8000 * hardest)]
    truth = (logits[rows].argmax(1) == labels[rows]).float().mean().item()
    found = expected_accuracy(reference.validation, logits[rows], UNSHIFTED)
    assert truth == pytest.approx(0.933 if hardest == 1 else 0.87, abs=0.01)
    assert found["mean"] == pytest.approx(truth, abs=0.025)
    assert found["low"] < truth < found["high"] < found["low"] + 0.08


def test_a_push_towards_one_class_is_not_taken_for_sureness(reference):
    _, logits, labels = two_classes(8000, seed=8)
    pushed = logits + torch.tensor([0, 30])
    assert pushed.softmax(1).amax(1).mean() > 0.99
    truth = (pushed.argmax(1) == labels).float().mean().item()
    assert expected_accuracy(reference.validation, pushed, SHIFTED)["mean"] == pytest.approx(truth, abs=0.03)


def test_a_class_that_has_only_become_commoner_is_not_taken_for_a_push(reference):
    _, logits, _ = two_classes(2000, share=0.97, seed=6)
    assert expected_accuracy(reference.validation, logits, SHIFTED)["mean"] == pytest.approx(0.933, abs=0.02)


def test_held_out_sources_move_the_estimate_and_widen_its_range(reference):
    logits = two_classes(2000, seed=7)[1]
    estimate, errors = partial(expected_accuracy, reference.validation, logits), [-0.3, -0.1, 0.0]
    assert estimate(UNSHIFTED, errors) == estimate(UNSHIFTED)
    plain, checked = estimate(Shift(True, 1, 0)), estimate(Shift(True, 1, 0), errors)
    assert checked["mean"] == pytest.approx(plain["mean"] - 0.1 * 3 / 5)
    assert checked["mean"] - checked["low"] > 0.2 > plain["mean"] - plain["low"]


def test_the_picks_are_varied_doubtful_and_no_copies():
    torch.manual_seed(0)
    places = torch.arange(400) // 50
    features = 10 * torch.eye(8)[places] + 0.3 * torch.randn(400, 8)
    confidences = torch.where(places < 4, 0.5 + places / 20, 1.0)
    assert places[worth_labelling(features, confidences, torch.zeros(400), 4)].tolist() == [0, 1, 2, 3]
    assert sorted(worth_labelling(features[[0, 0, 60, 60]], confidences[:4], torch.zeros(4), 20)) == [0, 2]


@pytest.mark.parametrize(("classes", "width"), [(2, 768), (100_000, 768), (1000, 25_088)])
def test_what_is_kept_is_bounded(classes, width):
    assert 100_000 < 2 * width * rows_to_keep(classes, width) <= 2**23
