"""Raise the classes that training pushes down until they are never chosen: rare, scarce or only described."""

import numpy as np
import torch

from nudg.data.spelling import some_of
from nudg.data.splits import union
from nudg.evaluation.evaluator import FINAL_SAMPLE
from nudg.evaluation.rare_classes import are_scarce
from nudg.models.networks import Network
from nudg.training.trainer import Trainer

# The shares of the other classes' validation images that one scarce class may claim, and that all may.
_CLAIM, _ALL_CLAIMS = 0.01, 0.03
_MOST_FOR_OFFSETS = 10_000


@torch.no_grad()
def raise_rare_classes(trainer: Trainer, network: Network) -> bool:
    """Move their offsets into the head. Says if there are any."""
    evaluator = trainer.evaluator
    if not (rare := evaluator.rare):
        return False
    offsets, rows = rare.offsets, union(trainer.splits.validation)
    if len(rows):
        rows = np.random.default_rng(0).permutation(rows)[:_MOST_FOR_OFFSETS]
        outputs = evaluator.outputs(network, rows, len(rows))
        offsets = rare.fitted_offsets(outputs.logits, outputs.labels)
    network.head.bias += network.head.bias.new_tensor(offsets)
    return True


@torch.no_grad()
def raise_scarce_classes(trainer: Trainer, network: Network) -> bool:
    """Give each the standing that its words have, or else that of a usual class. Says if any was raised."""
    evaluator, names, head = trainer.evaluator.for_final_models(), trainer.head_start.names, network.head
    counts = evaluator.counts
    usual, is_scarce = np.median(counts[counts > 0]), are_scarce(counts)
    rows = union(trainer.splits.validation)
    rows = rows[~np.isin(evaluator.labels[rows], np.flatnonzero(is_scarce))]
    if (
        trainer.settings.head_start != "fitted"
        or trainer.method.fixed_settings
        or not (is_scarce.any() and len(rows))
    ):
        return False
    outputs, others = evaluator.outputs(network, rows, FINAL_SAMPLE), torch.from_numpy(~is_scarce)
    features, logits = torch.from_numpy(outputs.features), torch.from_numpy(outputs.logits)
    weight, bias, top = head.weight.cpu().clone(), head.bias.cpu().clone(), logits[:, others].amax(1)
    claim = min(_CLAIM, _ALL_CLAIMS / float(is_scarce.sum()))
    for index in np.flatnonzero(is_scarce):
        if names is not None and (trainer.head_start.choices["prior"] or not counts[index]):
            lean, width = names[index] - names[others].mean(0), names.shape[1]
            weight[index], bias[index] = weight[others].mean(0), bias[others].mean()
            weight[index, :width] += lean
            leads = logits[:, others].mean(1) + features[:, :width] @ lean - top
            by_name = features[:, :width] @ names.T
            wanted = (by_name[:, index] - by_name[:, others].amax(1) - leads).mean().item()
        else:  # As if it were as common as the others (Menon et al., ICLR 2021).
            leads, wanted = logits[:, index] - top, float(np.log(usual / counts[index]))
        bias[index] += min(wanted, -leads.quantile(1 - claim, interpolation="higher").item() - 1e-3)
    head.weight.copy_(weight)
    head.bias.copy_(bias)
    return True


def described_only(trainer: Trainer) -> list[str]:
    """A warning, since a misspelt name in `--describe` becomes such a class."""
    counts = zip(trainer.splits.classes, trainer.evaluator.counts, strict=True)
    added = [name for name, count in counts if not count]
    return [f"These classes have a description, but no training image: {some_of(added)}."] if added else []
