"""The parts of `monitor`, against literal versions and worlds whose truth is known."""

from functools import partial

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from scipy.stats import mannwhitneyu

from nudg.monitoring.accuracy import expected_accuracy
from nudg.monitoring.centroids import Centroids
from nudg.monitoring.reference import Check, Reference, Survey, rows_to_summarise
from nudg.monitoring.shift import Shift
from nudg.monitoring.validation import share_below

UNSHIFTED, SHIFTED = Survey(None, Shift(False, 0), 1, 1, 0, 100), Survey(None, Shift(True, 1), 3, 1, 0, 100)


def two_classes(count, gap=1.5, share=0.5, seed=0):
    """Unit Gaussians at ±gap along the first axis, so 2·gap·x is the true log-odds if they are as common."""
    random = torch.Generator().manual_seed(seed)
    labels = (torch.rand(count, generator=random) < share).long()
    features = torch.randn(count, 16, generator=random)
    features[:, 0] += gap * (2 * labels - 1)
    return features, torch.stack([-gap * features[:, 0], gap * features[:, 0]], 1), labels


@pytest.fixture(scope="module")
def reference():
    return Reference.of(two_classes(1000, seed=1)[0], torch.arange(1000), *two_classes(2000, seed=2))


def test_distances_are_from_the_means_of_large_groups():
    random = np.random.default_rng(0)
    large, other, strays = (random.normal(at, 1, (count, 32)) for at, count in ((0, 59), (20, 56), (-40, 5)))
    known, new = np.concatenate([large, other, strays]), np.concatenate([large[:3] + 1, other[:3], strays])
    centroids = Centroids.among(torch.tensor(known).float(), torch.arange(120))
    between = cdist(new, [large.mean(0), other.mean(0)], "sqeuclidean")
    spreads = np.array([np.median(((own - own.mean(0)) ** 2).sum(1)) for own in (large, other)])
    distances, multiples, _ = centroids(torch.tensor(new).float())
    np.testing.assert_allclose(distances, between.min(1), rtol=1e-3)
    np.testing.assert_allclose(multiples, between.min(1) / spreads[between.argmin(1)], rtol=0.05)


def test_no_group_is_one_subject():
    torch.manual_seed(0)
    subjects = torch.arange(240) // 40
    faces = 10 * torch.randn(6, 8)
    centroids = Centroids.among(faces[subjects] + 0.1 * torch.randn(240, 8), subjects)
    assert centroids(faces)[0].min() > 100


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
    assert Shift.between(known, known + offset, 300).is_found == is_found
    assert not Shift.between(known, known[-1:] + 10, 300).is_found


def test_a_fifth_of_strangers_is_a_shift():
    known = torch.linspace(0, 1, 1000)
    found = Shift.between(known, torch.cat([known[::2], torch.full([125], 9)]), 1000)
    assert (found.is_found, found.extent) == (True, pytest.approx(0.2, abs=0.01))


def test_one_loose_source_alone_is_no_shift():
    def source(centre, spread, count):
        return 10 * torch.eye(8)[centre] + spread * torch.randn(count, 8)

    torch.manual_seed(0)
    training, validation = (torch.cat([source(0, 0.3, 400), source(1, 2, 100)]) for _ in range(2))
    reference = Reference.of(training, torch.arange(500), validation, torch.randn(500, 2), torch.zeros(500))
    loose = source(1, 2, 200)
    assert reference(loose).mean() > 0.85
    assert not reference.survey(loose, torch.randn(200, 2)).shift.is_found
    assert reference.survey(source(0, 0.9, 200), torch.randn(200, 2)).shift.is_found


@pytest.mark.parametrize("hardest", [1.0, 0.5])
def test_the_estimate_follows_a_batch_that_is_harder(reference, hardest):
    _, logits, labels = two_classes(8000, seed=4)
    rows = logits[:, 0].abs().argsort()[: int(8000 * hardest)]
    truth = (logits[rows].argmax(1) == labels[rows]).float().mean().item()
    found = expected_accuracy(reference.validation, logits[rows], UNSHIFTED)
    assert truth == pytest.approx(0.933 if hardest == 1 else 0.87, abs=0.01)
    assert truth - 0.04 < found["mean"] < truth + 0.01
    assert found["low"] < truth < found["high"] < found["low"] + 0.08


def test_a_push_towards_one_class_is_not_taken_for_sureness(reference):
    features, logits, labels = two_classes(8000, seed=8)
    pushed = logits + torch.tensor([0, 30])
    assert pushed.softmax(1).amax(1).mean() > 0.99
    truth = (pushed.argmax(1) == labels).float().mean().item()
    survey = reference.survey(features + 10, pushed)
    assert expected_accuracy(reference.validation, pushed, survey)["mean"] == pytest.approx(truth, abs=0.03)


def test_a_class_that_has_only_become_commoner_is_not_taken_for_a_push(reference):
    features, logits, _ = two_classes(2000, share=0.85, seed=6)
    found = expected_accuracy(reference.validation, logits, reference.survey(features, logits))
    assert found["mean"] == pytest.approx(0.933, abs=0.02)


def test_held_out_sources_move_the_estimate_and_widen_its_range(reference):
    logits = two_classes(2000, seed=7)[1]
    estimate, checks = (
        partial(expected_accuracy, reference.validation, logits),
        [Check(3, 1, -0.3), Check(3, 1, 0.1)],
    )
    assert estimate(UNSHIFTED, checks) == estimate(UNSHIFTED)
    plain, checked = estimate(SHIFTED), estimate(SHIFTED, checks)
    assert checked["mean"] == pytest.approx(plain["mean"] - 0.1)
    assert checked["mean"] - checked["low"] > 0.2 > plain["mean"] - plain["low"]
    assert estimate(SHIFTED, checks[1:])["mean"] == plain["mean"]
    assert estimate(UNSHIFTED, [Check(1.2, 1, -0.1)])["mean"] == pytest.approx(
        estimate(UNSHIFTED)["mean"] - 0.1
    )


@pytest.mark.parametrize(("classes", "width"), [(2, 768), (100_000, 768), (1000, 25_088)])
def test_what_is_kept_is_bounded(classes, width):
    assert 100_000 < width * rows_to_summarise(classes, width) <= 2**23
