"""How a model bears faults of the camera that it never trained on. This estimates no domain's accuracy."""

from collections.abc import Iterator, Mapping
from statistics import fmean

import numpy as np
from scipy.special import bdtr

from nudg.evaluation.outputs import Outputs
from nudg.runs.documents import Record

# A stress breaks a model if it costs so much accuracy, and a sign test is sure of a loss.
_BREAKING_LOSS, _SIGNIFICANCE = 0.1, 0.05


def stress_figures(plain: Outputs, stressed: Mapping[str, Outputs]) -> Record:
    """All the outputs are of the same images, in the same order."""
    tests = {}
    for name, outputs in stressed.items():
        lost, gained = np.sum(plain.right & ~outputs.right), np.sum(~plain.right & outputs.right)
        is_sure = bdtr(gained, lost + gained, 0.5) < _SIGNIFICANCE
        breaks = is_sure and plain.accuracy - outputs.accuracy >= _BREAKING_LOSS
        tests[name] = {"accuracy": outputs.accuracy, "breaks": bool(breaks)}
    return {
        "images": len(plain.rows),
        "example": int(plain.rows[0]),
        "unaltered": plain.accuracy,
        "mean": fmean(each.accuracy for each in stressed.values()),
        "tests": tests,
    }


def stress_warnings(stress: Record | None) -> Iterator[str]:
    tests = stress["tests"] if stress else {}
    broken = [f"{name} ({test['accuracy']:.0%})" for name, test in tests.items() if test["breaks"]]
    if stress and broken:
        yield (
            f"These changes break the model: {', '.join(broken)}. Without them it gets "
            f"{stress['unaltered']:.0%} of the same {stress['images']} validation images right. Keep them "
            "from your camera, or add training images that have them."
        )
