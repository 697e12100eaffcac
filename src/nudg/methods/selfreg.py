"""SelfReg: pull examples of one class together, in features and in logits."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss

from nudg.methods.method import Batch, Method

_FEATURE_WEIGHT = 0.3


def shuffle_within_classes(labels: Tensor, shuffle: Tensor) -> Tensor:
    """A permutation that keeps each row's class, made from any random one."""
    partners = torch.empty_like(shuffle)
    partners[labels.argsort(stable=True)] = shuffle[labels[shuffle].argsort(stable=True)]
    return partners


def pull(own: Tensor, targets: Tensor, first: Tensor, second: Tensor, share: float) -> Tensor:
    """The distance to one classmate, and to a blend of two, weighted `share` to 1 − `share`."""
    one, other = targets.index_select(0, first), targets.index_select(0, second)
    return share * mse_loss(own, one) + (1 - share) * mse_loss(own, torch.lerp(other, one, share))


class SelfReg(Method):
    """Pull examples of one class together, in logits and through a projector in features.

    The projector learns; in the code behind the published row it was left out of the optimizer.
    """

    name = "selfreg"
    paper = "Kim et al., ICCV 2021"
    needs = ("two examples",)

    def setup(self) -> None:
        width = self.network.featurizer.width
        hidden = width if width == 2048 else 2 * width
        # A bias before BatchNorm would be subtracted again.
        layers: list[nn.Module] = []
        for before, after in ((width, hidden), (hidden, hidden), (hidden, width)):
            layers += [nn.Linear(before, after, bias=False), nn.BatchNorm1d(after), nn.ReLU()]
        self.projector = nn.Sequential(*layers[:-1])

    def loss(self, features: Tensor, batch: Batch) -> Tensor:
        logits = self.network.classify(features)
        share = float(batch.random.beta(0.5, 0.5))
        first, second = (
            shuffle_within_classes(batch.labels, batch.tensor(batch.random.permutation(len(features))))
            for _ in range(2)
        )
        in_logits = pull(logits, logits, first, second, share)
        in_features = pull(features, self.projector(features), first, second, share)
        loss = cross_entropy(logits, batch.labels)
        return loss + loss.detach().clamp_max(1) * (in_logits + _FEATURE_WEIGHT * in_features)
