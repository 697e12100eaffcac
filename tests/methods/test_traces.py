"""nudg's trainer, methods and averages, step for step against the code behind the papers.

reference_traces.json holds figures only: what two programs computed on the small problem below, in float64.
ERM, ERM-NU and SWAD are from the NU authors' code (Shi, Ming, Fan, Sala and Liang), and the others from
DomainBed (Gulrajani, Lopez-Paz and contributors). Its `sources` name the commits. Their formulas ran
unchanged, with calls that need a GPU removed, and with the random draws that are given here.
"""

import itertools
import json
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from nudg.base.device import choose_compute
from nudg.data.loading import DataSpec
from nudg.data.outline import Outline
from nudg.methods.method import Batch, Context
from nudg.methods.optimizers import make_optimizer
from nudg.nuclear import NuclearNormPenalty
from nudg.planning.planner import plan_run
from nudg.training.losses import LossLog
from nudg.training.model_selection import make_selector
from nudg.training.trainer import Trainer

REFERENCE = json.loads(Path(__file__).with_name("reference_traces.json").read_text())
TRACES = REFERENCE["traces"]
OUR_NAMES = {"theta": "nu", "linear_lr": "warm_start_lr", "eval_every": "eval_every"}
# nudg has only these values of them. That of `linear_steps` is its default, which the trace thus checks.
FIXED = {
    "linear_steps": 500,
    "lars": False,
    "urm_discriminator_optimizer": "adam",
    "urm_discriminator_label_smoothing": 0,
}


def layers(random, *sizes):
    for inputs, outputs in itertools.pairwise(sizes):
        for shape in ((outputs, inputs), outputs):
            yield torch.from_numpy((2 * random.random(shape) - 1) / np.sqrt(inputs))


def problem():
    """The first weights, and for training and validation the inputs and labels of three domains."""
    random = np.random.default_rng(0)
    weights = list(layers(random, 12, 16, 8, 3))
    centres, shifts = 2 * random.random((2, 3, 12)) - 1

    def examples(count):
        labels = np.floor(3 * random.random((3, count))).astype(np.int64)
        inputs = centres[labels] + shifts[:, None] + 2 * (2 * random.random((3, count, 12)) - 1)
        return torch.from_numpy(inputs), torch.from_numpy(labels)

    return weights, examples(40), examples(32)


def checksum(tensor):
    values = tensor.detach().double().flatten().numpy()
    return [values.sum(), np.linalg.norm(values), np.arange(1, len(values) + 1) @ values / len(values)]


def assert_matches(found, stored, tolerance=1e-10):
    assert np.asarray(found) == pytest.approx(np.asarray(stored), rel=tolerance, abs=tolerance)


def assert_same_weights(tensors, stored, tolerance=1e-10):
    assert_matches([*map(checksum, tensors)], [*stored.values()], tolerance)


def planned(name):
    trace = TRACES[name]
    swad = trace.get("swad", {}).get("settings", {})
    given = {OUR_NAMES.get(key, key): value for key, value in trace["hparams"].items() - FIXED.items()}
    given |= {OUR_NAMES.get(key, f"swad_{key}"): value for key, value in swad.items()}
    given |= {"protocol": "domainbed", "steps": trace["steps"], "batch_size": 8, "track_targets": False}
    outline = Outline("problem", None, ("a", "b", "c"), ("a", "b", "c"))
    return plan_run(DataSpec(outline.name), outline, name.removesuffix("-stop"), given)


def train(name):
    """The trainer at the end of a trace's run, and the loss of each step."""
    plan, (weights, training, validation), noise = planned(name), problem(), np.random.default_rng(2)
    settings, own = plan.settings, plan.method_type.Settings.checked(plan.own)
    featurizer = nn.Sequential(nn.Linear(12, 16), nn.ReLU(), nn.Linear(16, 8))
    featurizer.width = 8
    penalty = NuclearNormPenalty(settings.nu, settings.nu_delay)
    context = Context(
        plan.facts, 0, settings.lr, settings.weight_decay, penalty, partial(make_optimizer, settings)
    )
    method = plan.method_type(plan.method_type.network_for(own)(featurizer, 3, 8), own, context).double()
    # Only URM has further weights.
    for parameter, value in zip(
        method.parameters(), [*weights, *layers(noise, 8, 100, 100, 1)], strict=False
    ):
        parameter.data.copy_(value)

    def batches(steps):
        for step in steps:
            inputs, labels = (each[:, step % 5 * 8 :][:, :8].flatten(0, 1) for each in training)
            cuts = SimpleNamespace(integers=lambda *_, step=step, **__: np.array(TRACES[name]["cuts"][step]))
            yield Batch(inputs, labels, labels, 3, step, cuts)

    def validate(network, step):
        loss = cross_entropy(network(validation[0].flatten(0, 1)), validation[1].flatten()).item()
        return {"validation_loss": loss, "validation_accuracy": None}

    evaluator, compute = SimpleNamespace(validate=validate), choose_compute("cpu", "float32")
    with (
        mock.patch.object(Trainer, "batches", staticmethod(batches)),
        mock.patch.object(LossLog, "add", autospec=True, side_effect=LossLog.add) as logged,
        mock.patch("torch.rand_like", lambda like: torch.from_numpy(noise.random(like.shape))),
    ):
        trainer = Trainer(method, None, None, evaluator, settings, compute)
        kind = plan.averaging
        trainer.selectors[kind] = make_selector(kind, trainer.network, evaluator, settings, batches)
        trainer.train(mock.Mock(), [], lambda record: None)
    return trainer, [call.args[2].item() for call in logged.call_args_list]


def test_the_problem_is_the_references():
    weights, training, validation = problem()
    stored = dict(REFERENCE["problem"])
    assert_same_weights(weights, stored.pop("initial_weights"))
    assert_same_weights([*training, *validation], stored)


@pytest.mark.parametrize("name", [name for name in TRACES if name != "sand-mask-default"])
def test_every_loss_and_the_last_weights_match(name):
    trace, (trainer, losses) = TRACES[name], train(name)
    tolerance = 1e-7 if name == "and-mask" else 1e-10  # Its reference takes the kept share in float32.
    assert_matches(losses, trace["loss"], tolerance)
    assert_same_weights(trainer.network.parameters(), trace["weights"], tolerance)

    (selector,) = trainer.selectors.values()
    if "discriminator_weights" in trace:
        assert_same_weights(trainer.method.discriminator.parameters(), trace["discriminator_weights"])
    if "average_weights" in trace:
        assert_same_weights(selector.chosen().parameters(), trace["average_weights"])
    if swad := trace.get("swad"):
        assert_matches([record["validation_loss"] for record in selector.records], swad["validation_loss"])
        assert (selector.swad.segments, selector.finished) == (swad["segments"], swad["stopped_early"])
        assert_same_weights(selector.chosen().parameters(), swad["weights"])


def test_domainbeds_default_for_sand_mask_learns_nothing_and_is_refused():
    assert_same_weights(problem()[0], TRACES["sand-mask-default"]["weights"])
    outline = Outline("problem", None, ("a", "b"), ("a", "b"))
    with pytest.raises(ValueError, match="tau cannot be 1"):
        plan_run(DataSpec(outline.name), outline, "sand-mask", {"tau": 1})
