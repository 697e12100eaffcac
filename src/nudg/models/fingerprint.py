"""What a model makes of synthetic inputs, which tells whether a user's network is still the same function."""

import copy

import numpy as np
import torch
from torch import Tensor

from nudg.data.dataset_reader import seeded
from nudg.models.classifier import Classifier
from nudg.models.model_config import Response

# Nothing says what values a network expects, and some edits show only in large or negative ones.
_RANGES = (0, 1), (-3, 3), (0, 10), (0, 100)
_INPUTS, _NUMBERS = 2, 8
_LEAST_TOLERANCE, _JITTER, _MARGIN = 1e-3, 1e-4, 4


def fingerprint(model: Classifier) -> list[Response]:
    """The tolerance grows with what rounding or another seed does to the output."""
    model, responses = _plain_copy(model), []
    for low, high in _RANGES:
        values, again = (_respond(model, low, high, is_jittered) for is_jittered in (False, True))
        if values is not None and again is not None:
            tolerance = float(_LEAST_TOLERANCE * values.norm() + _MARGIN * values.dist(again))
            responses.append(Response(low=low, high=high, values=values.tolist(), tolerance=tolerance))
    return responses


def has_fingerprint(model: Classifier, responses: list[Response]) -> bool:
    model = _plain_copy(model)
    for response in responses:
        values, stored = _respond(model, response.low, response.high), torch.tensor(response.values)
        if values is None or values.shape != stored.shape or values.dist(stored) > response.tolerance:
            return False
    return True


def _plain_copy(model: Classifier) -> Classifier:
    """On the CPU and in full precision, however it was trained. A bad token would also halt a GPU."""
    model = copy.deepcopy(model).cpu().eval()
    model.compute_in("float32")
    return model


def _respond(model: Classifier, low: int, high: int, is_jittered: bool = False) -> Tensor | None:
    """A random projection of the features, or None if the network cannot take such values."""
    random = np.random.RandomState(0)  # Unlike the newer generators, its numbers are fixed for good.
    like = model.preprocess(model.example(_INPUTS))
    inputs = low + (high - low) * torch.from_numpy(_texture(random, like.shape))
    if not like.is_floating_point():
        inputs = inputs.round()
    elif is_jittered:
        inputs *= 1 + max(_JITTER, torch.finfo(like.dtype).eps)
    inputs = inputs.to(like.dtype)
    try:
        with seeded(int(is_jittered)), torch.no_grad(), torch.autocast("cpu", enabled=False):
            features = model.network.features(inputs if model.frozen is None else model.frozen(inputs))
    except Exception:  # The user's code may refuse them in any way.
        return None
    values = features.double() @ torch.from_numpy(random.normal(size=(features.shape[1], _NUMBERS)))
    return values.flatten() if values.isfinite().all() else None


def _texture(random: np.random.RandomState, shape: tuple[int, ...]) -> np.ndarray:
    """Noise on a random landscape, from 0 to 1. Once pooled, noise alone looks the same if flipped."""
    landscape = random.normal(size=shape)
    for axis in range(1, len(shape)):
        landscape = landscape.cumsum(axis)
    return ((landscape - landscape.min()) / np.ptp(landscape) + random.uniform(size=shape)) / 2
