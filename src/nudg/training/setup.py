"""From a plan to the parts of its training: the inputs, the network, the method and the trainer."""

from collections.abc import Iterable
from functools import cache, cached_property, partial

import numpy as np
import torch
from torch import Tensor

from nudg.base.device import Compute
from nudg.base.progress import log
from nudg.data.catalog import Catalog
from nudg.data.splits import Splits, union
from nudg.evaluation.evaluator import Evaluator
from nudg.heads.initialisation import fit_head
from nudg.heads.zero_shot import zero_shot_weights
from nudg.inputs.class_vectors import class_vectors
from nudg.inputs.opening import open_inputs
from nudg.inputs.sampling import Sampler
from nudg.methods.method import Context
from nudg.methods.optimizers import make_optimizer
from nudg.models.backbones.backbone import placed
from nudg.models.networks import Network
from nudg.nuclear import NuclearNormPenalty
from nudg.planning.plan import Plan
from nudg.training.model_selection import make_selector
from nudg.training.trainer import Trainer

_ROWS_FOR_A_FEATURIZER, _ROWS_FOR_A_HEAD = 8192, 20_000


class Setup:
    """
    Attributes:
        clusters: For each row, a number that it shares with the copies and the subject that it is split with.
        head_choices: The `head_l2` and `prior` that the first head was fitted with, if it was.
    """

    def __init__(self, plan: Plan, catalog: Catalog, splits: Splits, compute: Compute) -> None:
        self.plan, self.catalog, self.splits, self.compute = plan, catalog, splits, compute
        settings = self.settings = plan.settings.model_copy(update={"precision": compute.precision})
        self.clusters = (
            (catalog if settings.safeguards else catalog.without_safeguards).table["cluster"].to_numpy()
        )
        if plan.pools:
            log.info("The %d sources train in %d pools, or validate whole.", len(plan.sources), plan.pools)
        self.backbone = cache(plan.load_backbone)
        self.inputs = open_inputs(plan, catalog, splits, compute, self.backbone)
        self.evaluator = Evaluator(plan, catalog, splits, self.inputs)
        self.head_choices: dict[str, float] = {}

    @cached_property
    def names(self) -> Tensor | None:
        """K×d weights that score the classes by their words alone, if there are any."""
        vectors = class_vectors(self.catalog, self.settings, self.splits.classes)
        return None if vectors is None else zero_shot_weights(vectors)

    def new_network(self) -> Network:
        plan, settings, compute = self.plan, self.settings, self.compute
        compute.seed(settings.weight_seed("featurizer"))
        featurizer = plan.tuning.featurizer(settings, self.backbone, self._sample)
        featurizer.compiles = settings.compile == "on"
        if self.inputs.pairs:
            with compute.session(threads=1):
                featurizer.learn_nuisance(*self.inputs.pairs)
        compute.seed(settings.weight_seed("head"))
        kind = plan.method_type.network_for(plan.method_type.Settings.checked(plan.own))
        network = kind(featurizer, len(self.splits.classes), settings.batch_size)
        if settings.head_start != "random":
            # On one thread, the head is the same on any share of the cores.
            with compute.session(threads=1 if plan.tuning.is_light else None):
                self._initialise_head(placed(network, compute.device))
        return network

    def trainer(self, network: Network, averagings: Iterable[str] = ()) -> Trainer:
        """Of any network that takes these inputs.

        The method draws its helper networks now, so the methods of a trial start from the same `network`.
        """
        plan, settings, evaluator = self.plan, self.settings, self.evaluator
        penalty = NuclearNormPenalty(settings.nu, settings.nu_delay, whole_batch=False)
        rates = settings.lr, 0.0 if settings.optimizer == "adamw" else settings.weight_decay
        optimizer = partial(make_optimizer, settings)
        context = Context(plan.facts, len(self.catalog.groups), *rates, penalty, optimizer)
        method = plan.method_type(network, plan.method_type.Settings.checked(plan.own), context)
        weights = rare.weights**rare.drawn if (rare := evaluator.rare) and rare.drawn else None
        sampler = Sampler(list(self.splits.train.values()), evaluator.labels, settings, weights)
        trainer = Trainer(method, self.inputs, sampler, evaluator, settings, self.compute)
        for kind in averagings:
            trainer.selectors[kind] = make_selector(
                kind, network, evaluator, settings, trainer.batches, plan.erm_steps
            )
        return trainer

    def _initialise_head(self, network: Network) -> None:
        settings, parts = self.settings, self.splits.train.values()
        if settings.head_start == "names":
            assert self.names is not None
            network.set_head(self.names, torch.zeros(len(self.names)))
            return
        rows = np.random.default_rng(0).permutation(union(self.splits.train))[:_ROWS_FOR_A_HEAD]
        outputs = self.evaluator.outputs(network, rows, len(rows))
        domains = np.sum([index * np.isin(outputs.rows, part) for index, part in enumerate(parts)], 0)
        head = fit_head(
            torch.from_numpy(outputs.features[:, : network.featurizer.width]),
            torch.from_numpy(outputs.labels),
            len(self.splits.classes),
            self.clusters[outputs.rows],
            domains=domains if len(parts) > 1 else None,
            names=self.names,
            l2=settings.head_l2,
            prior=settings.prior,
            class_balanced=settings.class_balanced,
        )
        network.set_head(head.weight, head.bias)
        self.head_choices = {"head_l2": head.l2, "prior": head.prior}
        log.info("The head starts as a logistic regression, with head_l2 %g and prior %g.", *head[2:])

    def _sample(self) -> Tensor:
        rows = np.random.default_rng(0).permutation(union(self.splits.train))[:_ROWS_FOR_A_FEATURIZER]
        self.inputs.include(rows)
        return next(self.inputs.batches([rows]))
