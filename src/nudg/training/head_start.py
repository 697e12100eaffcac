"""Where a head starts if not at random."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from nudg.base.progress import log
from nudg.base.seeds import digest
from nudg.data.catalog import Catalog
from nudg.data.listing import Rows
from nudg.data.splits import Splits, union
from nudg.evaluation.evaluator import Evaluator
from nudg.inputs.class_vectors import class_vectors
from nudg.models.featurizers import ROW_LENGTH
from nudg.models.networks import Network
from nudg.settings import RunSettings
from nudg.training.logistic import PENALTIES, Regression

_MOST_ROWS, _FOLDS = 20_000, 3
# Zero-shot logits are 100 times the cosine, as in CLIP.
NAME_SCALE = 100 / ROW_LENGTH

# The methods and recipes of one trial start from the same head, and a worker trains them in turn.
_fitted: dict[int, tuple[float, float, Tensor, Tensor]] = {}
_MOST_REMEMBERED = 16


class HeadStart:
    """A random head's gradients would distort the features (Kumar et al., ICLR 2022).

    Attributes:
        choices: The `head_l2` and `prior` that it used.
        names: K×d weights that score the classes by their words alone, if there are any.
    """

    def __init__(self, settings: RunSettings, catalog: Catalog, splits: Splits, evaluator: Evaluator) -> None:
        self._settings, self._splits, self._evaluator = settings, splits, evaluator
        vectors = (
            None if settings.head_start == "random" else class_vectors(catalog, settings, splits.classes)
        )
        self.names = None if vectors is None else NAME_SCALE * torch.from_numpy(vectors)
        self.choices: dict[str, float] = {}

    @torch.no_grad()
    def start(self, network: Network, clusters: Rows) -> None:
        if self._settings.head_start == "names":
            assert self.names is not None
            weight, bias = self.names, torch.zeros(len(self.names))
        else:
            l2, prior, weight, bias = self._regression(network, clusters)
            self.choices = {"head_l2": l2, "prior": prior}
            log.info("The head starts as a logistic regression, with head_l2 %g and prior %g.", l2, prior)
        network.head.weight.zero_()[:, : weight.shape[1]].copy_(weight)
        network.head.bias.copy_(bias)

    def _regression(self, network: Network, clusters: Rows) -> tuple[float, float, Tensor, Tensor]:
        settings, parts = self._settings, [*self._splits.train.values()]
        rows = np.random.default_rng(0).permutation(union(self._splits.train))[:_MOST_ROWS]
        outputs = self._evaluator.outputs(network, rows, len(rows))
        features = torch.from_numpy(outputs.features[:, : network.featurizer.width])
        names = (
            torch.zeros(len(self._splits.classes), features.shape[1]) if self.names is None else self.names
        )
        prior, l2 = 0.0 if self.names is None else settings.prior, settings.head_l2
        if len(parts) > 1:
            folds = sum(index % _FOLDS * np.isin(outputs.rows, part) for index, part in enumerate(parts))
        else:
            # Images of the same domain would ask for a weaker penalty than a new domain does.
            # Copies stay together. Folds go by the order of appearance, which is random.
            folds, l2 = pd.factorize(clusters[outputs.rows])[0] % _FOLDS, l2 or PENALTIES[0]
        arrays = outputs.features, outputs.labels, names.numpy(), np.asarray(folds)
        key = digest(repr((l2, prior, settings.class_balanced, [digest(each.tobytes()) for each in arrays])))
        if key not in _fitted:
            if len(_fitted) >= _MOST_REMEMBERED:
                _fitted.clear()
            labels = torch.from_numpy(outputs.labels)
            weights = (
                1 / labels.bincount(minlength=len(names)).clamp_min(1) if settings.class_balanced else None
            )
            regression = Regression(features, labels, names, weights)
            l2, prior = regression.choose(np.asarray(folds), l2, prior)
            _fitted[key] = l2, prior, *regression.fit(l2, prior)
        return _fitted[key]
