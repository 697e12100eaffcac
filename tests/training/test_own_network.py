"""A network and a method of the user's own."""

import copy
import json
import subprocess
import sys
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
from samples import (
    PROJECT,
    TINY,
    TRAINED_METHODS,
    assert_same_weights,
    cli,
    cli_json,
    read_json,
    refusal,
    wait_until,
    weights,
)
from signals import BRIEF, Damped, Waves, make_network, readings, waves
from torch import nn
from torch.utils.data import TensorDataset

import nudg

OWN = BRIEF | {"target": "c", "loader_workers": 0}
NETWORK_FILE = """
from pathlib import Path
from torch import nn

Path("ran").touch()

def make():
    return nn.Sequential(nn.Unflatten(1, (1, -1)), nn.Conv1d(1, 4, 3), nn.ReLU(), nn.Flatten())
"""
SCRIPT = """
import json, sys
import nudg, signals
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = signals.make_network()

    def forward(self, inputs):
        return self.layers(inputs)

class Gentle(signals.Damped):
    name = "gentle"

seen = []
table = nudg.compare(
    signals.waves(2), backbone=Net, methods=[Gentle, "swad-gentle-nu"], damping=0.1, target="c", trials=1,
    workers=int(sys.argv[2]), loader_workers=1, keep_models=True, checkpoint_every=0, callback=seen.append,
    out=sys.argv[1], **signals.BRIEF | {"steps": 41, "eval_every": 10},
)
print(json.dumps([table.failed, table.rows, sorted({each["method"] for each in seen})]))
"""


@pytest.mark.parametrize(
    "name", [name for name, kind in TRAINED_METHODS.items() if "groups" not in kind.needs]
)
def test_every_method_works_or_says_what_it_needs(name):
    options = {"method": f"sma-{name}-nu", "backbone": make_network, "sma_start": 2, **OWN}
    if name in ("arm", "miro", "mixstyle"):
        with pytest.raises(ValueError, match=f"{name} needs .*images"):
            nudg.train(waves(), **options)
        return
    result = nudg.train(waves(), **options)
    predicted = nudg.load(result.model, backbone=make_network).predict(Waves("c"))
    assert (
        np.mean([int(found.label) for found in predicted] == Waves("c").labels) == result.target_accuracy["c"]
    )


def test_a_module_is_never_changed_and_its_frozen_parts_stay_so():
    module = make_network()
    module[0].bias.requires_grad_(False)
    before = copy.deepcopy(module.state_dict())
    for backbone in (module, lambda: module):
        trained = nudg.load(nudg.train(waves(), backbone=backbone, **OWN).model, backbone=backbone)
        torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
        assert module.training
        first = trained.network.backbone.body[0]
        assert torch.equal(first.bias, before["0.bias"])
        assert not torch.equal(first.weight, before["0.weight"])


def test_a_function_gives_the_methods_of_a_trial_the_same_start():
    def start(**options):
        run = nudg.train(waves(), backbone=make_network, lr=1e-20, **OWN | options).model.parent
        return weights(run)["network.featurizer.backbone.body.0.weight"]

    assert torch.equal(start(method="erm"), start(method="dann"))
    assert not torch.equal(start(method="erm"), start(method="erm", trial=1))


def test_an_untrained_network_gets_a_higher_rate_and_live_statistics():
    trained = make_network()
    nn.init.uniform_(trained[1].weight)
    trained(Waves("a").waves)
    found = []
    for backbone in (make_network, trained):
        stored = read_json(nudg.train(waves(), backbone=backbone, **OWN).model.parent / "settings.json")
        found.append((stored["settings"]["lr"], stored["settings"]["freeze_bn"]))
    assert found == [(1e-3, False), (5e-5, True)]


def test_another_network_is_refused_the_run_folder_and_the_weights():
    nudg.train(waves(), backbone=make_network(), out="run", **OWN)
    with pytest.raises(ValueError, match="the function that makes it"):
        nudg.train(waves(), backbone=make_network(), out="run", **OWN)
    with pytest.raises(ValueError, match="is not the network"):
        nudg.load("run", backbone=nn.Flatten())
    with pytest.raises(ValueError, match="Give the network again"):
        nudg.load("run")


@pytest.mark.parametrize("tune", ["all", "adapter"])
def test_images_reach_a_network_with_lazy_tied_and_viewed_layers(photos, tune):
    class Odd(nn.Module):
        def __init__(self):
            super().__init__()
            self.convolution, self.lazy = nn.Conv2d(3, 4, 3, 2), nn.LazyLinear(8)
            self.first, self.second = nn.Linear(8, 8), nn.Linear(8, 8)
            self.second.weight = self.first.weight

        def forward(self, images):
            return self.second(self.first(self.lazy(self.convolution(images).view(len(images), -1))))

    result = nudg.train(photos, target="yard", **TINY | {"backbone": Odd, "tune": tune})
    predicted = nudg.load(result.model, backbone=Odd).predict(photos / "yard")
    assert (
        np.mean([it.label == Path(it.path).parent.name for it in predicted]) == result.target_accuracy["yard"]
    )


@pytest.mark.parametrize(
    ("backbone", "cause"),
    [
        (lambda: nn.Conv1d(2, 4, 3), r"the shape \(2, 4, 10\) for 2 inputs"),
        (lambda: nn.LSTM(12, 4), "gives a tuple"),
        (lambda: nn.Linear(5, 4), r"cannot take a batch of float32 tensors of shape \(2, 12\)"),
        (lambda width: nn.Linear(width, 4), "a function of no arguments"),
        (lambda: "resnet18", "gives a str"),
    ],
)
def test_a_fault_of_a_network_is_named(backbone, cause):
    with pytest.raises(ValueError, match=cause):
        nudg.train(waves(), backbone=backbone, **OWN)


def test_a_file_names_the_network_and_runs_only_when_the_user_names_it():
    features, labels, domains = readings()
    np.savez("x.npz", features=features, labels=labels, domains=domains)
    Path("net.py").write_text(NETWORK_FILE)
    own, run = (
        ("--backbone", "net.py:make"),
        ("train", "x.npz", "--target", "c", "--steps", 41, "--out", "run"),
    )
    accuracy = cli_json(*run, "--method", "swad", "--lr", 0.02, *own)["target_accuracy"]["c"]
    assert accuracy > 0.9  # Unscaled, the features that tell the class would be lost among the others.

    Path("ran").unlink()
    Path("net.py").write_text(f"{NETWORK_FILE}\n# A comment is no change.\n")
    for command in (
        ["predict", "run", "x.npz"],
        ["evaluate", "run", "x.npz"],
        ["export", "run"],
        ["probe", "run"],
    ):
        assert "--backbone FILE.py:NAME" in refusal(*command)
    assert not Path("ran").exists()
    assert cli_json("evaluate", "run", "x.npz", "--target", "c", *own)["accuracy"] == accuracy
    assert cli_json("probe", "run", *own)["images"] > 0
    cli(*run, "--method", "swad", "--lr", 0.02, *own)

    assert "Did you mean 'make'" in refusal(*run, "--backbone", "net.py:mkae")
    assert "net.py:make_network" in refusal(*run, "--backbone", "net.py")
    Path("net.py").write_text(NETWORK_FILE.replace("ReLU", "GELU"))
    assert "its code has" in refusal(*run, "--method", "swad", "--lr", 0.02, *own)


def test_a_method_class_trains_as_its_loss_says():
    options = {"backbone": make_network, **OWN}
    nudg.train(waves(), method="swad-nu", out="built-in", **options)
    nudg.train(waves(), method="swad-damped-nu", plugin=Damped, out="idle", **options)
    assert_same_weights("built-in", "idle")
    assert nudg.train(waves(), method=Damped, damping=1, **options).method == "damped"
    with pytest.raises(ValueError, match="needs a name"):
        nudg.train(waves(), method=type("Nameless", (nudg.Method,), {}), **options)
    with pytest.raises(ValueError, match="which is taken"):
        nudg.train(waves(), method=type("Twin", (Damped,), {"name": "erm"}), **options)


def test_a_script_compares_in_workers_is_killed_and_resumes_to_the_same_result():
    Path("script.py").write_text(f"import sys; sys.path.append({str(PROJECT / 'tests')!r})\n{SCRIPT}")

    def start(out, workers):
        command = [sys.executable, "script.py", out, str(workers)]
        return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)

    killed = start("killed", 1)
    wait_until(lambda: any(Path("killed").glob("runs/*/checkpoint/state.pt")), killed)
    killed.kill()
    killed.communicate()
    resumed, whole = (json.loads(start(*each).communicate()[0]) for each in (("killed", 1), ("whole", 0)))
    assert resumed == whole
    assert (whole[0], whole[2]) == ([], ["gentle", "swad-gentle-nu"])
    for run in Path("whole/runs").iterdir():
        assert_same_weights(run, Path("killed/runs", run.name))


class Scaled(nn.Module):
    def __init__(self, scale=1.0):
        super().__init__()
        self.layers, self.scale = make_network(), scale

    def forward(self, inputs):
        return self.scale * self.layers(inputs)


def test_another_argument_is_another_network():
    first, second = (nudg.train(waves(), backbone=partial(Scaled, scale), **OWN) for scale in (1.0, 0.0))
    assert first.model != second.model
    with pytest.raises(ValueError, match="computes something else"):
        nudg.load(first.model, backbone=Scaled(2.0))

    config = read_json(first.model / "config.json")
    del config["fingerprint"]  # As format 2 stored it.
    (first.model / "config.json").write_text(json.dumps(config))
    nudg.load(first.model, backbone=Scaled())
    with pytest.raises(ValueError, match='delete "layers"'):
        nudg.load(first.model, backbone=Scaled(2.0))
    with patch("importlib.metadata.version", return_value="99.0"):  # It may print the same layers otherwise.
        nudg.load(first.model, backbone=type("Renamed", (Scaled,), {}))
    del config["backbone"]["arguments"]["layers"]
    (first.model / "config.json").write_text(json.dumps(config))
    nudg.load(first.model, backbone=type("Renamed", (Scaled,), {}))


def with_forward(forward):
    return type("Renamed", (Scaled,), {"forward": lambda self, inputs: forward(self.layers, inputs)})


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_an_edited_forward_is_refused_and_a_rewritten_one_loads(precision):
    model = nudg.train(waves(), backbone=Scaled, precision=precision, **OWN).model
    nudg.load(model, backbone=with_forward(lambda layers, inputs: layers(inputs / 3 * 3) * (1 + 1e-5)))
    for edited in (
        lambda layers, inputs: layers(inputs.flip(-1)),
        lambda layers, inputs: layers(inputs.abs()),
        lambda layers, inputs: layers(inputs.clamp(-20, 20)),
        lambda layers, inputs: layers(inputs).roll(1, 1),
        lambda layers, inputs: layers(inputs) * float("nan"),
    ):
        with pytest.raises(ValueError, match="computes something else"):
            nudg.load(model, backbone=with_forward(edited))


def test_a_network_that_is_always_random_loads_whatever_it_draws():
    def noisy(sign):
        return with_forward(lambda layers, inputs: layers(inputs + sign * 0.3 * torch.randn_like(inputs)))

    model = nudg.train(waves(), backbone=noisy(1), **OWN).model
    assert nudg.load(model, backbone=noisy(-1)).classes == ["0", "1", "2"]


@pytest.mark.parametrize("protocol", ["nudg", "domainbed"])
def test_new_batch_norms_learn_their_statistics_even_with_random_scales(protocol):
    def make():
        network = make_network()
        nn.init.normal_(network[1].weight, 1, 0.02)
        return network

    nudg.train(waves(), backbone=make, protocol=protocol, method="erm", out="run", **OWN)
    assert weights("run")["network.featurizer.backbone.body.1.running_mean"].any()


def test_tokens_train_a_sparse_embedding_and_are_never_blended_or_rounded():
    labels = torch.arange(30) % 3
    tokens = {
        site: TensorDataset(torch.stack([labels, 3 + torch.arange(30) + 30 * place], 1), labels)
        for place, site in enumerate("abc")
    }
    options = OWN | {"backbone": lambda: nn.EmbeddingBag(93, 4, sparse=True)}
    model = nudg.load(nudg.train(tokens, **options).model, backbone=options["backbone"])
    with pytest.raises(ValueError, match="fractions"):
        model.predict(torch.tensor([0.5, 4]))
    with pytest.raises(ValueError, match="cannot blend whole numbers"):
        nudg.train(tokens, method="mixup", **options)


def test_float64_trains_a_network_of_that_type_and_is_named_to_another():
    doubles = {
        site: TensorDataset(each.waves.double(), torch.tensor(each.labels)) for site, each in waves().items()
    }
    longer = OWN | {"steps": 61, "lr": 0.02}
    assert nudg.train(doubles, backbone=lambda: make_network().double(), **longer).target_accuracy == {"c": 1}
    with pytest.raises(ValueError, match="Make them float32"):
        nudg.train(doubles, backbone=make_network, **OWN)
