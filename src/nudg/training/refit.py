"""For a method that fits its head again on the validation set, after training."""

import numpy as np
import torch

from nudg.base.errors import UsageError
from nudg.base.seeds import stream
from nudg.data.splits import union
from nudg.evaluation.outputs import Outputs
from nudg.methods.method import Labelled
from nudg.models.networks import Network
from nudg.training.trainer import Trainer

_TRAINING_SAMPLE, _FOLDS = 20_000, 5


def refit_head(trainer: Trainer, network: Network) -> dict[str, Outputs]:
    """Refit the head, and give each domain's validation outputs from heads that never saw those images."""
    method, splits, seed = trainer.method, trainer.splits, trainer.settings.seed
    random = stream(seed, 0, "refit")
    training, validation = (
        trainer.evaluator.outputs(network, rows, sample=len(rows))
        for rows in (random.permutation(union(splits.train))[:_TRAINING_SAMPLE], union(splits.validation))
    )
    clusters = trainer.clusters[validation.rows]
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
            logits[own] = network.classify(trainer.compute.send(validation.features[own])).cpu()
    method.refit(network, _labelled(training), _labelled(validation), random)
    return {name: validation.rescored(logits).only(rows) for name, rows in splits.validation.items()}


def _labelled(outputs: Outputs) -> Labelled:
    return Labelled(outputs.features, outputs.labels, outputs.groups)
