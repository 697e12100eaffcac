"""Whether an alteration of images destroys their labels, judged from small copies of them.

A random forest on `descriptors` stands in for the network. It needs no pretrained weights, and gives the same
answer every time.
"""

import dataclasses
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import ndtri
from sklearn.ensemble import ExtraTreesClassifier
from torch import Tensor

from nudg.base.device import Compute
from nudg.data.images.augment import augment
from nudg.data.images.decoding import Pixels
from nudg.data.images.descriptors import describe
from nudg.data.images.draws import ALTERATIONS, COLOUR_CHANGES, draw
from nudg.data.listing import Rows

# Images of the median class, below which an alteration that does harm could pass unseen.
_FEWEST = 16
_SIGNIFICANCE, _AT_ONCE = 0.01, 128
# What takes away the same cue as another, if more mildly or more rarely.
_LIKEWISE = {"hue": "grey", "saturation": "grey", "brightness": "contrast"}

Features = NDArray[np.float32]


def harmful_alterations(plain: Pixels, uncropped: Pixels, sizes: Rows, labels: Rows) -> list[str] | None:
    """Those of `ALTERATIONS` that destroy the label. None if these images cannot tell.

    Args:
        plain: The images in a `PlainView`.
        uncropped: The same images in a `CropView`.
        sizes: Their own widths and heights.
        labels: Their classes, numbered from 0 without gaps.
    """
    counts, side = np.bincount(labels), plain.shape[1]
    if len(counts) < 2 or np.median(counts) < _FEWEST:
        return None
    cpu, random = Compute(torch.device("cpu")), np.random.default_rng(0)

    def described(alteration: str) -> Features:
        def altered(part: slice) -> Tensor:
            pixels = (uncropped if alteration == "crop" else plain)[part]
            own = sizes[part] if alteration == "crop" else np.full((len(pixels), 2), side)
            draws = draw(own, random, [alteration])
            if alteration == "grey":  # Training turns too few images grey for the harm to show.
                draws = dataclasses.replace(draws, greys=np.ones(len(own), bool))
            elif alteration == "mirror":
                draws = dataclasses.replace(draws, flips=np.ones(len(own), bool))
            return augment(cpu.send(pixels), own, draws, side, cpu, colours=alteration in COLOUR_CHANGES)

        starts = range(0, len(labels), _AT_ONCE)
        return np.concatenate([describe(altered(slice(start, start + _AT_ONCE))) for start in starts])

    features = described("")
    if (changes_label := label_test(features, labels)) is None:
        return None
    harmful = {name for name in ALTERATIONS if changes_label(described(name))}
    harmful |= {_LIKEWISE[name] for name in harmful & _LIKEWISE.keys()}
    if faces_one_way(features, described("mirror"), labels):
        harmful.add("flip")
    return [name for name in ALTERATIONS if name in harmful]


def label_test(features: Features, labels: Rows) -> Callable[[Features], bool] | None:
    """A function that takes these examples' features after an alteration, and says if that changed the label.

    It did if two classes that can be told apart no longer can be, even by a classifier that is trained on the
    altered examples. Any features serve. The result is None if they show nothing of the classes.
    """
    members = np.eye(labels.max() + 1)[labels]
    weights = members / members.sum(0)
    before = _wins(features, labels)

    def by_pair(values: NDArray[np.float64], power: int = 1) -> NDArray[np.float64]:
        """With a power of 1, the balanced mean over each two classes. With 2, its standard error squared."""
        means = (weights.T / 2) ** power @ values**power
        return (means + means.T)[np.triu_indices(len(means), 1)]

    skill = (before - 0.5).mean(1) * weights.sum(1)
    if skill.sum() <= -ndtri(_SIGNIFICANCE) * np.sqrt((skill**2).sum()):
        return None
    accuracy = by_pair(before)
    # Photos lose a few points with any cue, such as a giraffe's colour, and that is what augmenting is for.
    tolerated = np.maximum(0.05, np.minimum(1.5 * (1 - accuracy), (accuracy - 0.5) / 2))

    def changes_label(altered: Features) -> bool:
        lost = before - _wins(altered, labels)
        by_chance = -ndtri(_SIGNIFICANCE / len(accuracy)) * np.sqrt(by_pair(lost, 2))
        return bool(((accuracy >= 0.7) & (by_pair(lost) > np.maximum(tolerated, by_chance))).any())

    return changes_label


def faces_one_way(features: Features, mirrored: Features, labels: Rows) -> bool:
    """Whether the images of some class can be told from their mirror images, as those of a 3 or a 7 can.

    A mirrored 3 is no other digit, so `label_test` passes it, but it is no 3 either.
    """
    # Drawing and resampling lean a little to one side too, which is no sign of the thing's own shape.
    differences = features - mirrored
    leanings = np.sign(differences) * (np.abs(differences) > features.std(0) / 2 + 1e-5)
    for label in np.flatnonzero(np.bincount(labels) > 1):
        own = leanings[labels == label]
        others = (own.sum(0) - own) / (len(own) - 1)
        # The power leaves the vote to the features on which the other images agree.
        share = ((own * others**5).sum(1) > 0).mean()
        if share >= max(0.85, 0.5 + 1.75 / np.sqrt(len(own))):
            return True
    return False


def _wins(features: Features, labels: Rows) -> NDArray[np.float64]:
    """For each example and class, 1 if its own class outscores that one, and ½ for a tie, out of bag."""
    forest = ExtraTreesClassifier(
        100, max_features=0.1, bootstrap=True, oob_score=True, random_state=0, n_jobs=torch.get_num_threads()
    )
    scores = forest.fit(features, labels).oob_decision_function_ / np.bincount(labels)
    return (np.sign(scores[np.arange(len(labels)), labels, None] - scores) + 1) / 2
