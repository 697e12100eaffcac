"""Choose among recipes by held-out domains, and score that choice without flattering it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from nudg.base.sampling_error import accuracy_variance

# Some domains that are held out together.
Fold = frozenset[str]
# One recipe's accuracy on each domain that it did not train on, by the set that it held out.
Scores = Mapping[Fold, Mapping[str, float]]


@dataclass(frozen=True)
class Rule:
    """Each method may leave one fold `hidden`, whose scores it then does not look at.

    Attributes:
        weights: How much each domain counts, if not equally.
        images: Each domain's number. Without them, the smallest gain beats the default.
    """

    folds: Sequence[Fold]
    weights: Mapping[str, int] | None = None
    images: Mapping[str, int] | None = None

    def mean(self, scores: Scores, hidden: Fold = frozenset()) -> float:
        return self._mean(self._by_domain(scores, hidden))

    def choose(self, recipes: Sequence[Scores], hidden: Fold = frozenset()) -> int:
        """The place of the best recipe that beats the first, the default, by more than the noise."""
        means = [self.mean(each, hidden) for each in recipes]
        ahead = (
            index
            for index, each in enumerate(recipes)
            if means[index] - means[0] > self.noise(each, recipes[0], hidden)
        )
        return max(ahead, key=means.__getitem__, default=0)

    def on(self, fold: Fold, scores: Scores) -> float:
        return self._mean(scores[fold])

    def hardest(self, default: Scores) -> Fold:
        """Where a gain would show most clearly: the default is often wrong there, and on many images."""
        images = self.images or {}
        return max(
            self.folds,
            key=lambda fold: (
                (1 - self.on(fold, default)) * math.sqrt(sum(images.get(name, 0) for name in fold))
            ),
        )

    def has_a_chance(self, recipe: Scores, default: Scores) -> bool:
        """Whether it gains, on the hardest fold, the least that it would need on average in order to win."""
        fold = self.hardest(default)
        return self.on(fold, recipe) - self.on(fold, default) > self.noise(default, default)

    def noise(self, first: Scores, second: Scores, hidden: Fold = frozenset()) -> float:
        """The standard error of their difference from sampling the images, plus that from the folds'."""
        if self.images is None:
            return 0.0
        one, other = (self._by_domain(each, hidden) for each in (first, second))
        weights = {name: self.weights[name] if self.weights else 1 for name in one}
        variance = sum(
            weights[name] ** 2 * accuracy_variance(each[name], self.images[name])
            for each in (one, other)
            for name in one
        )
        gains = [
            self._mean({name: one[name] - other[name] for name in one if name in fold})
            for fold in self.folds
            if fold != hidden
        ]
        between = stdev(gains) / math.sqrt(len(gains)) if len(gains) > 1 else 0.0
        return math.sqrt(variance) / sum(weights.values()) + between

    def nested_choices(self, recipes: Sequence[Scores]) -> dict[Fold, int]:
        """For each fold, the recipe that the other folds' scores choose. An estimate is made of these.

        The winner's own scores are too high, since noise in them helped it to win (Varma and Simon, 2006).
        """
        return {fold: self.choose(recipes, fold) for fold in self.folds}

    def _by_domain(self, scores: Scores, hidden: Fold) -> dict[str, float]:
        """A run that trained on neither fold counts, if any did. A small domain may have no score."""
        return {
            name: value
            for fold in self.folds
            if fold != hidden
            for name, value in sorted(scores.get(fold | hidden, scores[fold]).items())
            if name in fold
        }

    def _mean(self, values: Mapping[str, float]) -> float:
        return fmean(values.values(), [self.weights[name] for name in values] if self.weights else None)
