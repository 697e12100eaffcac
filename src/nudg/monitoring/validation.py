"""How a model answered for its validation examples, in summaries that tell of no single one."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

_QUANTILES, _KERNEL_POINTS = 200, 16


@dataclass(frozen=True)
class Validation:
    """The logits are calibrated.

    Attributes:
        count: It is 0 if nothing validated. The rest is then of training examples.
        labelled: How many labels `accuracy` and `threshold` rest on. After `adapt` or `distill`, few or 0.
        threshold: As many confidences are above it as answers were right (Garg et al., ICLR 2022).
        outlyingness: Quantiles of the second value that `Centroids` gives.
        margins: Quantiles of `margins`.
        support: How many examples lie in each of the centroids' groups.
        class_shares: The mean probability of each class. `answer_shares` is how often each was the answer,
            and `label_shares` how often the label, among all the model's examples.
    """

    count: Tensor
    labelled: Tensor
    accuracy: Tensor
    threshold: Tensor
    outlyingness: Tensor
    margins: Tensor
    support: Tensor
    mean_logits: Tensor
    class_shares: Tensor
    answer_shares: Tensor
    label_shares: Tensor

    @classmethod
    def of(cls, logits: Tensor, labels: Tensor, outlyingness: Tensor, support: Tensor) -> Self:
        confidences, answers = logits.softmax(1).max(1)
        right = (answers == labels).float()
        return cls(
            count=torch.tensor(len(logits)),
            labelled=torch.tensor(len(logits)),
            accuracy=right.mean(),
            threshold=confidence_threshold(confidences, right),
            outlyingness=smooth_quantiles(outlyingness),
            margins=smooth_quantiles(margins(logits)),
            support=support,
            mean_logits=logits.mean(0),
            class_shares=logits.softmax(1).mean(0),
            answer_shares=answers.bincount(minlength=logits.shape[1]) / len(logits),
            label_shares=label_shares(labels, logits.shape[1]),
        )


def label_shares(labels: Tensor, classes: int) -> Tensor:
    """A class without an example counts for half of one, so that it is not impossible."""
    counts = labels.long().bincount(minlength=classes).clamp_min(0.5)
    return counts / counts.sum()


def confidence_threshold(confidences: Tensor, right: Tensor) -> Tensor:
    """Without a mistake to go by, an answer counts if it is likelier than not."""
    if not (mistakes := round((1 - right).sum().item())):
        return torch.tensor(0.5)
    return confidences.sort().values[mistakes - 1 : mistakes + 1].mean()


def smooth_quantiles(values: Tensor) -> Tensor:
    """Those of a kernel density estimate, since a plain quantile is one example's own value."""
    first, third = values.quantile(torch.tensor([0.25, 0.75]))
    width = 0.5 * (third - first) * len(values) ** -0.2
    blurred = values[:, None] + width * torch.special.ndtri(_levels(_KERNEL_POINTS))
    return blurred.quantile(_levels(_QUANTILES)).clamp_min(0)


def margins(logits: Tensor) -> Tensor:
    """The lead of each row's largest logit over the next."""
    first, second = logits.topk(2).values.T
    return first - second


def share_below(known: Tensor, values: Tensor) -> Tensor:
    """For each value, the share of the known ones that are smaller."""
    return torch.gt(values[:, None], known).to(values.dtype).mean(1)


def _levels(count: int) -> Tensor:
    return (torch.arange(count) + 0.5) / count
