import io

import numpy as np
import pytest
import torch
from torch import nn

from nudg import SWAD
from nudg.averaging.moving import MovingAverage

pytestmark = pytest.mark.filterwarnings("ignore:The validation loss never")


def follow(swad, model, losses, first=0):
    """Make segment k the k-th unit vector, so that the average shows how often each was counted."""
    for index, loss in enumerate(losses, start=first):
        for scale in (0.5, 1.5):
            model.weight.data = scale * torch.eye(40)[index][None]
            swad.update()
        swad.observe(loss)
        if swad.finished:
            return index
    return None


def shares(segments):
    return torch.bincount(torch.tensor(segments), minlength=40)[None] / len(segments)


@pytest.mark.parametrize(
    ("losses", "stop", "segments"),
    [
        ([2, 1, 0.6, 0.5, 0.4, 0.45, 0.5, 0.5, 0.6] + [0.7] * 9, 13, [4, 4, 5, 6, 7]),
        ([2, 0.55, 0.5, 0.45, 0.4, 0.45, 0.5, 0.5, 0.6] + [0.7] * 9, 13, [2, 3, 4, 4, 5, 6, 7]),
        ([2, 0.4, 0.45] + [0.5] * 6, None, [1, 2, 2, 3, 3, 4, 5, 6, 7, 8]),
        ([5, 4, 3, 2, 1], None, [4]),
    ],
)
def test_worked_examples(losses, stop, segments):
    model = nn.Linear(40, 1, bias=False)
    swad = SWAD(model)
    assert follow(swad, model, losses) == stop
    torch.testing.assert_close(swad.averaged_model().weight.data, shares(segments))


def literal_segments(losses, converge, tolerance, ratio):
    """The published behaviour, one evaluation at a time, with nothing ever forgotten."""
    start, included = None, []
    for now in range(len(losses)):
        if start is None:
            first = now - converge + 1
            if first < 0 or any(later < losses[first] for later in losses[first : now + 1]):
                continue
            start, threshold = first, (1 + ratio) * np.mean(losses[first : now + 1])
            if tolerance <= converge:
                included += range(start + 1, start + converge - tolerance + 1)
                continue
            low = past = max(0, now - tolerance + 1)
            high = min(low + tolerance - converge, now)
            for index in range(low, high + 1):
                past = index + 1 if losses[index] > threshold else past
            included += range(past + 1, high + 1)
        elif (oldest := max(0, now - tolerance + 1)) >= start:
            if min(losses[oldest : now + 1]) > threshold:
                return included or [start]
            included.append(oldest)
    if start is None:
        return [now]
    for index in range(max(1, now - tolerance + 2), now + 1):
        if min(losses[index:]) > threshold:
            break
        included.append(index)
    return included or [start]


def test_random_curves_with_a_resume_at_a_random_point():
    random = np.random.default_rng(0)
    for _ in range(300):
        rule = int(random.integers(1, 6)), int(random.integers(1, 8)), random.uniform(0, 0.5)
        losses = np.exp(random.normal(0, 0.2, random.integers(1, 30)).cumsum()).tolist()
        cut, model = int(random.integers(len(losses))), nn.Linear(40, 1, bias=False)
        before, after, stored = SWAD(model, *rule), SWAD(model, *rule), io.BytesIO()
        follow(before, model, losses[:cut])
        torch.save(before.state_dict(), stored)
        after.load_state_dict(torch.load(io.BytesIO(stored.getvalue()), weights_only=True))
        follow(after, model, losses[cut:], cut)
        torch.testing.assert_close(
            after.averaged_model().weight.data, shares(literal_segments(losses, *rule))
        )
        assert len(after.state_dict()["segments"]) <= max(rule[:2]) + 1


def test_no_valley_is_said():
    swad = SWAD(nn.Linear(1, 1))
    swad.observe(1.0)
    with pytest.warns(UserWarning, match="never levelled off"):
        swad.averaged_model()


def test_moving_batch_norm_is_estimated_again_and_frozen_is_not():
    model = nn.Sequential(nn.BatchNorm1d(1), nn.BatchNorm1d(1).eval())
    swad = SWAD(model)
    for _ in range(4):
        model(torch.randn(8, 1))
        swad.update()
        swad.observe(1.0)
    averaged = swad.averaged_model([torch.tensor([[1.0], [3.0]]), (torch.tensor([[5.0], [7.0]]), "labels")])
    assert averaged[0].running_mean.item() == pytest.approx(4)
    assert averaged[1].running_var.item() == 1
    with pytest.warns(UserWarning, match="BatchNorm"):
        swad.averaged_model()


def test_half_weights_are_averaged_in_float32():
    model = nn.Linear(1, 1, bias=False).bfloat16()
    swad = SWAD(model)
    for step in range(2000):
        model.weight.data.fill_(1 if step < 1000 else 2)
        swad.update()
    swad.observe(1.0)
    assert swad.averaged_model().weight.item() == 1.5


@pytest.mark.parametrize(("updates", "expected"), [(50, 50), (99, 99), (100, 99.5), (103, 101)])
def test_moving_average(updates, expected):
    model = nn.BatchNorm1d(1)
    average = MovingAverage(model, start=100)
    for update in range(1, updates + 1):
        model.weight.data.fill_(update)
        model.running_mean.fill_(update)
        average.update()
    assert average.averaged_model().weight.item() == average.averaged_model().running_mean.item() == expected


class Remembering(nn.Linear):
    """As LeViT does, it keeps what it derived from its weights until it next trains."""

    kept = None

    def train(self, mode=True):
        self.kept = None if mode else self.kept
        return super().train(mode)

    def forward(self):
        self.kept = self.kept or self.weight.item()
        return self.kept


def test_an_average_forgets_what_the_live_model_derived():
    model = Remembering(1, 1).eval()
    swad, moving = SWAD(model), MovingAverage(model, 0)
    for value in (1.0, 3.0):
        nn.init.constant_(model.weight, value)
        swad.update()
        moving.update()
    swad.observe(1.0)
    assert (model(), swad.averaged_model()(), moving.averaged_model()()) == (3, 2, 2)
