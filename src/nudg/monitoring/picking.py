"""Which inputs are most worth labelling (Prabhu et al., ICCV 2021)."""

import numpy as np
from sklearn.cluster import KMeans
from torch import Tensor
from torch.nn.functional import normalize

# A model can be sure of inputs that are unlike any it knows, and those must have a chance too.
_WORTH_OF_NOVELTY, _LEAST_WORTH = 0.05, 1e-4


def worth_labelling(features: Tensor, confidences: Tensor, novelty: Tensor, count: int) -> list[int]:
    """One from each of so many clusters, which gather round the doubtful inputs. The weightiest is first."""
    worth = (1 - confidences + _WORTH_OF_NOVELTY * novelty + _LEAST_WORTH).double().numpy()
    points = normalize(features - features.mean(0)).numpy()
    distinct = np.sort(np.unique(points.round(4), axis=0, return_index=True)[1])
    if not 0 < count < len(distinct):
        return distinct[np.argsort(-worth[distinct])][:count].tolist()
    points, worth = points[distinct], worth[distinct]
    clusters = KMeans(count, n_init=1, max_iter=30, random_state=0).fit(points, sample_weight=worth)
    members = [np.flatnonzero(clusters.labels_ == index) for index in np.unique(clusters.labels_)]
    members.sort(key=lambda own: -worth[own].sum())
    # Each cluster's most typical member, leaning to its doubtful ones.
    picks = (own[np.argmax(points[own] @ (worth[own] @ points[own]) * worth[own] ** 0.25)] for own in members)
    return [int(distinct[pick]) for pick in picks]
