"""The methods' mathematics, against worked values and slow, literal versions."""

import itertools
import math
from unittest import mock

import numpy as np
import pytest
import torch
from torch import tensor
from torch.nn.functional import cross_entropy

from nudg.methods import (
    and_mask,
    coral,
    dann,
    dfr,
    eqrm,
    fishr,
    groupdro,
    irm,
    logit_correction,
    mdsdi,
    miro,
    mixstyle,
    mmd,
    rsc,
    sagnet,
    sam,
    selfreg,
)

TWO_DOMAINS = tensor([[[0.0, 0], [2, 0]], [[0, 1], [0, 3]]])


def random(*shape):
    return torch.randn(
        *shape, dtype=torch.float64, generator=torch.Generator().manual_seed(sum(shape))
    ).requires_grad_()


def assert_same_with_gradient(fast, literal, inputs):
    torch.testing.assert_close(fast, literal)
    torch.testing.assert_close(
        torch.autograd.grad(fast.square().sum(), inputs, retain_graph=True),
        torch.autograd.grad(literal.square().sum(), inputs),
    )


def literal_coral(first, second):
    return (first.mean(0) - second.mean(0)).square().mean() + (first.T.cov() - second.T.cov()).square().mean()


def literal_mmd(first, second):
    def kernel(left, right):
        squared = (left[:, None] - right).square().sum(-1)
        return sum(torch.exp(-(10.0**power) * squared) for power in range(-3, 4)).mean()

    return kernel(first, first) + kernel(second, second) - 2 * kernel(first, second)


@pytest.mark.parametrize(
    ("fast", "literal", "worked"),
    [(coral.coral_distance, literal_coral, 4.5), (mmd.mmd_distance, literal_mmd, 4.510082)],
)
def test_distances_between_domains(fast, literal, worked):
    assert fast(TWO_DOMAINS).item() == pytest.approx(worked)
    assert fast(TWO_DOMAINS[:1]).item() == 0
    features = random(4, 5, 7)
    assert_same_with_gradient(
        fast(features), sum(literal(*pair) for pair in itertools.combinations(features, 2)) / 6, features
    )


def test_cdann_weights():
    assert dann.class_balancing_weights(tensor([0, 0, 2])).tolist() == pytest.approx([1 / 6, 1 / 6, 1 / 3])


def test_groupdro():
    losses = tensor([1.0, 2.0])
    weights = groupdro.reweighted(torch.zeros(2), losses, 0.01).exp()
    assert [*weights.tolist(), (weights @ losses).item()] == pytest.approx([0.4975, 0.5025, 1.5025], abs=1e-5)
    assert groupdro.group_means(tensor([1.0, 5, 2]), tensor([0, 2, 0]), 3).tolist() == [1.5, 0, 5]


def test_irm():
    assert irm.irm_penalty(tensor([[[1.0, 0], [2, 0]]]), tensor([[0, 1]])).item() == pytest.approx(
        -0.473766, abs=1e-6
    )
    logits, labels, scale = random(1, 6, 3), tensor([[0, 1, 2, 2, 1, 0]]), torch.ones((), requires_grad=True)
    halves = [cross_entropy(logits[0, start::2] * scale, labels[0, start::2]) for start in (0, 1)]
    even, odd = (torch.autograd.grad(half, scale)[0] for half in halves)
    assert irm.irm_penalty(logits, labels).item() == pytest.approx((even * odd).item())


def test_fishr():
    variances = fishr.head_gradient_variances(
        tensor([[[1.0], [3]], [[1], [1]]]), torch.zeros(2, 2, 2), tensor([[0, 1], [0, 1]])
    )
    assert fishr.variance_mismatch(variances).item() == 0.0703125

    features, head, labels = random(1, 5, 4), random(3, 5), tensor([[0, 1, 2, 0, 1]])
    logits = features @ head[:, :4].T + head[:, 4]
    each = [
        torch.autograd.grad(loss, head, create_graph=True)[0]
        for loss in cross_entropy(logits[0], labels[0], reduction="none")
    ]
    assert_same_with_gradient(
        fishr.head_gradient_variances(features, logits, labels)[0],
        torch.stack(each).var(0, correction=0),
        [features, head],
    )


@pytest.mark.parametrize(
    ("losses", "value", "gradient"),
    [([1.0, 2, 4], 3.6058, [0.1732, -0.0626, 0.8895]), ([2.0, 2], 2, [0.5, 0.5])],
)
def test_eqrm(losses, value, gradient):
    losses = tensor(losses, requires_grad=True)
    quantile = eqrm.smoothed_quantile(losses, 0.75)
    assert quantile.item() == pytest.approx(value, abs=1e-4)
    assert torch.autograd.grad(quantile, losses)[0].tolist() == pytest.approx(gradient, abs=1e-4)


def test_and_mask():
    assert and_mask.agreed_gradient(tensor([[1.0, 2, -1, 4], [3, -1, -3, 0]]), 1).tolist() == [4, 0, -4, 0]


@pytest.mark.parametrize(("start", "expected"), [([3.0, 4.0], [3.03, 4.04]), ([0.0, 0.0], [0, 0])])
def test_sam(start, expected):
    weights = tensor(start, requires_grad=True)
    method = mock.Mock(parameters_of=lambda: [weights], objective=lambda batch: weights.square().sum() / 2)
    method.settings.rho = 0.05
    sam.SAM.step(method, None)
    (gradient,) = method.apply_gradients.call_args.args[0]
    assert gradient.tolist() == pytest.approx(expected)
    assert weights.tolist() == start


def test_mixstyle():
    mixed = mixstyle.mix_styles(tensor([1.0, 3, 10, 14]).view(2, 1, 1, 2), tensor([1, 0]), tensor([0.5, 1]))
    assert mixed.flatten().tolist() == pytest.approx([5.5, 8.5, 10, 14], abs=1e-5)


@pytest.mark.parametrize(("share", "muted"), [(1 / 3, [4, 5]), (0, [5])])
def test_rsc(share, muted):
    assert rsc.in_top_share(torch.arange(1.0, 7), share).nonzero().flatten().tolist() == muted


def test_sagnet():
    features, same = random(3, 8), torch.arange(3)
    torch.testing.assert_close(sagnet.randomise_style(features, same, torch.rand(3).double()), features)
    torch.testing.assert_close(sagnet.randomise_content(features, same), features)
    restyled = sagnet.randomise_style(features, same.roll(1), torch.zeros(3).double())
    torch.testing.assert_close(
        torch.var_mean(restyled, 1), torch.var_mean(features.roll(1, 0), 1), rtol=1e-3, atol=1e-4
    )


def test_selfreg():
    logits, alone = random(3, 3), selfreg.shuffle_within_classes(tensor([2, 0, 1]), tensor([1, 2, 0]))
    assert selfreg.pull(logits, logits, alone, alone, 0.3) == 0
    labels = tensor([1, 0, 1, 0, 1])
    shuffles = {
        tuple(selfreg.shuffle_within_classes(labels, tensor(order)).tolist())
        for order in itertools.permutations(range(5))
    }
    assert shuffles == {
        order for order in itertools.permutations(range(5)) if labels[list(order)].equal(labels)
    }
    # Each of (0, 4) is 4 from its classmate, and 1 from a blend of a quarter of that and itself.
    assert (
        selfreg.pull(tensor([0.0, 4]), tensor([0.0, 4]), tensor([1, 0]), tensor([0, 1]), 0.25)
        == 0.25 * 16 + 0.75 * 1
    )


def test_mdsdi():
    assert mdsdi.entanglement(tensor([[1.0, 0], [-1, 0]]), tensor([[2.0, 1], [-2, -1]])) == 1.25
    features = random(2, 2)
    assert mdsdi.reverse_gradient(features).equal(features)
    assert (torch.autograd.grad(mdsdi.reverse_gradient(features).sum(), features)[0] == -1).all()


def test_miro():
    unit_variance = torch.full((2,), math.log(math.e - 1))
    assert miro.drift(
        torch.full((1, 2, 3, 3), 3.0), torch.ones(1, 2, 3, 3), unit_variance
    ).item() == pytest.approx(2, abs=1e-4)


def test_dfr_subsamples_waterbirds_to_its_smallest_group():
    groups = np.repeat(range(4), [467, 466, 133, 133])
    rows = dfr.balanced_subsample(groups, np.random.default_rng(0))
    assert np.bincount(groups[rows]).tolist() == [133] * 4
    assert len(set(rows)) == 4 * 133


def test_logit_correction():
    logits, labels = random(4, 2), tensor([0, 1, 1, 0])
    torch.testing.assert_close(
        logit_correction.corrected_loss(logits, torch.full((4, 2), 0.5), labels),
        cross_entropy(logits, labels),
    )
    losses = [
        logit_correction.corrected_loss(torch.zeros(1, 2), tensor([[0.95, 0.05]]), tensor([label])).item()
        for label in (0, 1)
    ]
    assert losses == pytest.approx([0.0513, 2.9957], abs=2e-3)
    assert logit_correction.generalised_cross_entropy(
        torch.zeros(1, 2), tensor([0]), 0.8
    ).item() == pytest.approx((1 - 0.5**0.8) / 0.8)


def test_logit_corrections_priors_and_partners():
    probabilities, labels = tensor([[0.9, 0.1], [0.7, 0.3], [0.8, 0.2], [0.4, 0.6]]), tensor([0, 0, 1, 1])
    priors = logit_correction.class_priors(probabilities.log(), labels)
    torch.testing.assert_close(priors, tensor([[1.6 / 2.8, 1.2 / 2.8]] * 3 + [[0.4 / 1.2, 0.8 / 1.2]]))
    partners = logit_correction.minority_partners(labels, probabilities.argmax(1), torch.rand(4, 4)).tolist()
    assert set(partners[:2]) <= {0, 1}
    assert partners[2:] == [2, 2]
