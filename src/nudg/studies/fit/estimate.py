"""What a fit's choice will give on a new domain."""

import math
from collections.abc import Mapping
from statistics import fmean, stdev
from typing import Any

import numpy as np
from scipy.special import ndtri, stdtrit

from nudg.base.sampling_error import accuracy_variance

COVERAGE = 0.8
# The accuracy of a smaller domain is mostly sampling error, and fewer domains than this show no quantiles.
_FEWEST_IMAGES, _FEWEST_DOMAINS = 10, 10


def estimate(accuracies: Mapping[str, float], images: Mapping[str, int]) -> dict[str, Any]:
    """The mean, and a t prediction interval for one more domain, stretched to hold all of these."""
    values = list(accuracies.values())
    mean, count = fmean(values), len(values)
    # A few small domains can agree by chance. They cannot be surer than their counts allow.
    noise = math.sqrt(fmean(accuracy_variance(value, images[name]) for name, value in accuracies.items()))
    reach = (
        float(stdtrit(count - 1, (1 + COVERAGE) / 2)) * max(stdev(values), noise) * math.sqrt(1 + 1 / count)
    )
    return {
        "mean": mean,
        "low": max(0.0, min(mean - reach, *values)),
        "high": min(1.0, max(mean + reach, *values)),
        "worst_domain": min(accuracies, key=accuracies.__getitem__),
        "domains": dict(sorted(accuracies.items())),
    }


def estimate_from_many(accuracies: Mapping[str, float], images: Mapping[str, int]) -> dict[str, Any]:
    """The mean over all images, and the range that held most of the domains, each taken alone."""
    mean = fmean(accuracies.values(), [images[name] for name in accuracies])
    fewest = (
        _FEWEST_IMAGES if sum(images[name] >= _FEWEST_IMAGES for name in accuracies) >= _FEWEST_DOMAINS else 1
    )
    judged = {name: value for name, value in sorted(accuracies.items()) if images[name] >= fewest}
    # Weibull's positions are those between which one more draw falls with the stated chance.
    low, high = np.quantile([*judged.values()], [(1 - COVERAGE) / 2, (1 + COVERAGE) / 2], method="weibull")
    # Small domains that all agree, as at 100%, cannot be surer than their whole count allows.
    total = sum(images[name] for name in accuracies)
    noise = float(ndtri((1 + COVERAGE) / 2)) * math.sqrt(accuracy_variance(mean, total))
    return {
        "mean": mean,
        "low": max(0.0, min(float(low), mean - noise)),
        "high": min(1.0, max(float(high), mean + noise)),
        "worst_domain": min(judged, key=judged.__getitem__),
        "domains": judged,
        "fewest_images": fewest,
    }
