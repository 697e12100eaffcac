"""What is done to a head after training: it is refitted on validation, or some classes are raised."""

import numpy as np
import torch

from nudg.base.errors import UsageError
from nudg.base.seeds import stream
from nudg.data.splits import union
from nudg.evaluation.evaluator import FINAL_SAMPLE
from nudg.evaluation.outputs import Outputs
from nudg.heads.rare_classes import are_scarce, raised_scarce
from nudg.methods.method import Labelled, Method
from nudg.models.networks import Network
from nudg.training.setup import Setup

_TRAINING_SAMPLE, _FOLDS = 20_000, 5
_MOST_FOR_OFFSETS = 10_000


def refit_head(setup: Setup, method: Method, network: Network) -> dict[str, Outputs]:
    """Refit the head, and give each domain's validation outputs from heads that never saw those images."""
    splits, seed = setup.splits, setup.settings.seed
    random = stream(seed, 0, "refit")
    training, validation = (
        setup.evaluator.outputs(network, rows, sample=len(rows))
        for rows in (random.permutation(union(splits.train))[:_TRAINING_SAMPLE], union(splits.validation))
    )
    clusters = setup.clusters[validation.rows]
    _, firsts, copies = np.unique(clusters, return_index=True, return_inverse=True)
    if len(firsts) < _FOLDS:
        raise UsageError(f"{method.name} needs {_FOLDS} validation images or more. Add images.")
    # Each group is dealt evenly among the folds, and an image's copies go with it.
    folds = np.argsort(np.argsort(validation.groups[firsts], kind="stable"))[copies] % _FOLDS
    logits = torch.empty(validation.logits.shape)
    for fold in range(_FOLDS):
        others, own = validation.only(validation.rows[folds != fold]), folds == fold
        method.refit(network, _labelled(training), _labelled(others), stream(seed, 1 + fold, "refit"))
        with torch.no_grad():
            logits[own] = network.classify(setup.compute.send(validation.features[own])).cpu()
    method.refit(network, _labelled(training), _labelled(validation), random)
    return {name: validation.rescored(logits).only(rows) for name, rows in splits.validation.items()}


def _labelled(outputs: Outputs) -> Labelled:
    return Labelled(outputs.features, outputs.labels, outputs.groups)


@torch.no_grad()
def raise_rare_classes(setup: Setup, network: Network) -> bool:
    """Move the rare classes' offsets into the head. Says if there are any."""
    evaluator = setup.evaluator
    if not (rare := evaluator.rare):
        return False
    offsets, rows = rare.offsets, union(setup.splits.validation)
    if len(rows):
        rows = np.random.default_rng(0).permutation(rows)[:_MOST_FOR_OFFSETS]
        outputs = evaluator.outputs(network, rows, len(rows))
        offsets = rare.fitted_offsets(outputs.logits, outputs.labels)
    network.head.bias.add_(network.head.bias.new_tensor(offsets))
    return True


@torch.no_grad()
def raise_scarce_classes(setup: Setup, method: Method, network: Network) -> bool:
    """Says if any was raised."""
    evaluator, rows = setup.evaluator.for_final_models(), union(setup.splits.validation)
    is_scarce = are_scarce(evaluator.counts)
    rows = rows[~np.isin(evaluator.labels[rows], np.flatnonzero(is_scarce))]
    applies = setup.settings.head_start == "fitted" and not setup.plan.method.is_baseline
    if not (applies and is_scarce.any() and len(rows)):
        return False
    outputs = evaluator.outputs(network, rows, FINAL_SAMPLE)
    head = network.head.weight.cpu(), network.head.bias.cpu()
    validation = torch.from_numpy(outputs.features), torch.from_numpy(outputs.logits)
    prior = setup.head_choices.get("prior", 0)
    network.set_head(*raised_scarce(*head, *validation, evaluator.counts, setup.names, prior))
    return True
