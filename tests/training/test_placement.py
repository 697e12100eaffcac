"""Steps on the meta device, which stands in for a GPU: it has shapes but no values, so it needs no card."""

from contextlib import contextmanager
from unittest import mock

import pytest
import torch
from samples import TRAINED_METHODS, assemble, write_manifest
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import nudg
from nudg.averaging.moving import MovingAverage
from nudg.base.device import Compute

aten = torch.ops.aten
# On a GPU each of these waits for the device, to learn a value, the size of its result, or if it failed.
READS = {
    *(aten._local_scalar_dense, aten.equal, aten.allclose, aten.is_nonzero),
    *(aten.nonzero, aten.masked_select, aten.bincount, aten._unique2, aten.unique_dim),
    *(aten._linalg_check_errors, aten._linalg_eigh, aten._linalg_svd),
}


class MisplacedError(Exception):
    pass


class LikeAGpu(TorchDispatchMode):
    """Refuses what would fail on a GPU, or make the host wait for it."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs, operation = kwargs or {}, function.overloadpacket
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        if any(tensor.is_meta for tensor in tensors):
            is_masked = operation is aten.index and any(each.dtype == torch.bool for each in tensors[1:])
            is_fetched = operation is aten._to_copy and kwargs.get("device") == torch.device("cpu")
            is_written_to_host = function._schema.is_mutable and not tensors[0].is_meta
            if operation in READS or is_masked or is_fetched or is_written_to_host:
                raise MisplacedError(f"{function} reads the device")
            # A GPU takes a single number from the host in any operation.
            if operation is not aten.copy_ and any(each.ndim and not each.is_meta for each in tensors):
                raise MisplacedError(f"{function} mixes devices")
        return function(*args, **kwargs)


class FetchingZeros(TorchDispatchMode):
    """Setting up may read the device, as an adapter does to standardise its inputs."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function is aten._to_copy.default and args[0].is_meta and str(kwargs.get("device")) == "cpu":
            return torch.zeros(args[0].shape)
        return function(*args, **kwargs or {})


@pytest.fixture(scope="module")
def data(photos, tmp_path_factory):
    path = tmp_path_factory.mktemp("grouped") / "list.csv"
    write_manifest(photos, path, group=lambda domain, label, index: label)
    assemble(path, tune="adapter")  # The features must come from a real device.
    return path


@contextmanager
def on_meta(data, method, norm_in=torch.float32, **settings):
    with (
        mock.patch("samples.choose_compute", return_value=Compute(torch.device("meta"))),
        mock.patch("nudg.nuclear._iteration_type", return_value=norm_in),
        mock.patch("torch.optim.adam._device_dtype_check_for_fused"),
    ):
        with FetchingZeros():
            trainer = assemble(data, method, **{"dropout": 0.1, "augment": "none"} | settings)
        with LikeAGpu():
            yield trainer


def step_and_average(trainer, steps):
    averages = nudg.SWAD(trainer.network), MovingAverage(trainer.network, start=1)
    for step in steps:
        assert trainer.method.step(trainer.batch(step)).is_meta
        for average in averages:
            average.update()
    assert trainer.method.penalties
    assert all(penalty.is_meta for penalty in trainer.method.penalties)


@pytest.mark.parametrize("name", TRAINED_METHODS)
def test_every_method_stays_on_the_device(data, name):
    waits = dict.fromkeys(TRAINED_METHODS[name].waits, 4)
    with on_meta(data, f"{name}-nu", **waits) as trainer:
        step_and_average(trainer, (3, 4, 5) if waits else (3, 4))


@pytest.mark.parametrize(
    "settings",
    [
        {"augment": "full", "batch_size": 24},
        {"augment": "crop", "norm_in": torch.float64},
        {"tune": "adapter"},
        {"backbone": "resnet10t", "pretrained": False, "image_size": 32, "freeze_bn": False},
    ],
    ids=["full augmentation", "float64 norm", "adapter", "resnet"],
)
@pytest.mark.parametrize("is_held", [True, False])
def test_every_input_stays_on_the_device(data, monkeypatch, settings, is_held):
    monkeypatch.setattr(Compute, "room_for_data", 2**30 * is_held)
    with on_meta(data, "erm-nu", **settings) as trainer:
        step_and_average(trainer, [3])


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        (lambda features: features * torch.ones(features.shape[1]), "mixes"),
        (lambda features: features[torch.randperm(len(features))], "mixes"),
        (lambda features: features @ torch.eye(features.shape[1]), "mixes"),
        (lambda features: torch.zeros(()).add_(features.sum()), "reads"),
        (lambda features: features / features.max().item(), "reads"),
        (lambda features: features if features.isfinite().all() else -features, "reads"),
        (lambda features: features[features[:, 0] > 0], "reads"),
        (lambda features: features.cpu(), "reads"),
        (lambda features: torch.linalg.svdvals(features), "reads"),
    ],
)
def test_a_planted_fault_is_caught(data, fault, complaint):
    with on_meta(data, "erm-nu") as trainer:
        trainer.method.loss = lambda features, batch: fault(features).sum()
        with pytest.raises(MisplacedError, match=complaint):
            step_and_average(trainer, [3])
