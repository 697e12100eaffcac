"""Temperature scaling: Guo et al., "On Calibration of Modern Neural Networks", ICML 2017."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from nudg.data.listing import Rows


def fit_temperature(logits: NDArray[Any], labels: Rows) -> float:
    """The divisor of these held-out logits that makes their confidences truest.

    As in Platt's scaling, one imagined mistake is spread over the examples. Without it, a small set
    with no mistakes would ask for certainty.
    """
    count, classes = logits.shape
    doubt = 1 / (count + 2)

    def loss(log_temperature: float) -> float:
        scores = log_softmax(logits.astype(np.float64) / np.exp(log_temperature), axis=1)
        own = scores[np.arange(count), labels]
        return -float(((1 - doubt) * own + doubt * (scores.sum(1) - own) / (classes - 1)).mean())

    return float(np.exp(minimize_scalar(loss, bounds=(-4, 4), method="bounded").x))
