"""What holds for every method: plain, with NU and with SWAD."""

import copy
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image
from samples import (
    CLASSES,
    PROJECT,
    TINY,
    TRAINED_METHODS,
    assemble,
    assert_same_weights,
    cli,
    cli_json,
    draw_photos,
    flags,
    refusal,
    save,
    stopped_at,
    write_manifest,
)

import nudg
from nudg.training import finish, model_selection

BASES = list(TRAINED_METHODS)
PLUGIN = PROJECT / "examples/spectral_decoupling.py"
# These defaults suit pretrained features, and would swamp a network that starts from nothing.
GENTLER = {"irm": {"irm_lambda": 1}, "miro": {"ld": 0.01}, "dann": {"lambda": 0.1}, "cdann": {"lambda": 0.1}}
GENTLER |= {
    "ib-erm": {"ib_lambda": 0.1},
    "ib-irm": {"ib_lambda": 0.1, "irm_lambda": 1},
    "iga": {"penalty": 0.01},
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """The classes differ in their stripes too: a tint alone is just what Mixstyle would swap."""
    root = draw_photos(tmp_path_factory.mktemp("striped") / "photos")
    for place, label in enumerate(CLASSES[:2]):
        stripes = np.indices((24, 24, 1))[place] // 3 % 2
        for file in root.glob(f"*/{label}/*"):
            save(Image.fromarray((np.asarray(Image.open(file)) * stripes).astype(np.uint8)), file)
    return write_manifest(root, root.parent / "list.csv", group=lambda domain, label, index: label)


@pytest.mark.parametrize("form", ["{}", "{}-nu", "swad-{}"])
@pytest.mark.parametrize("base", [*BASES, "plugin"])
def test_it_learns_resumes_exactly_and_saves_what_it_learned(data, base, form, monkeypatch):
    monkeypatch.setattr(model_selection, "_STATISTICS_BATCHES", 10)
    own = {"method": form.format("sd"), "plugin": PLUGIN} if base == "plugin" else GENTLER.get(base, {})
    arguments = TINY | {"method": form.format(base), "target": "yard", "dropout": 0.1} | own
    with mock.patch.object(finish, "save_model", wraps=finish.save_model) as saving:
        result = nudg.train(data, out="unbroken", **arguments)
    assert result.target_accuracy["yard"] > 0.8

    images, live = torch.rand(6, 3, 16, 16), saving.call_args.args[0]
    assert nudg.load("unbroken")(images).equal(live.eval()(images))

    with stopped_at(9):
        nudg.train(data, out="resumed", **arguments)
    assert nudg.train(data, out="resumed", **arguments).resumed_from_step == 10
    assert_same_weights("resumed", "unbroken")


def after_steps(data, method, **settings):
    trainer = assemble(data, method, **settings)
    before = copy.deepcopy(dict(trainer.method.named_parameters()))
    for step in range(8):
        trainer.compute.seed(step)
        trainer.method.step(trainer.batch(step))
    return before, {
        name: parameter for name, parameter in trainer.method.named_parameters() if parameter.requires_grad
    }


@pytest.mark.parametrize(
    ("base", "tune"),
    [
        (name, tune)
        for name, method in TRAINED_METHODS.items()
        for tune in ("all", "adapter")
        if tune == "all" or not {"images", "stages"} & set(method.needs)
    ],
)
def test_every_trainable_parameter_moves_and_nu_changes_the_update(data, base, tune):
    settings = {"tune": tune} | GENTLER.get(base, {})
    before, plain = after_steps(data, base, **settings)
    assert [name for name, parameter in plain.items() if parameter.equal(before[name])] == []
    _, penalised = after_steps(data, f"{base}-nu", **settings)
    _, idle = after_steps(data, f"{base}-nu", **settings, nu_delay=100)
    torch.testing.assert_close(idle, plain, rtol=0, atol=0)
    assert not any(
        penalised[name].equal(plain[name]) for name in plain if name.startswith("network.featurizer")
    )


@pytest.mark.parametrize(
    "base",
    [
        "coral",
        "mmd",
        "dann",
        "cdann",
        "groupdro",
        "irm",
        "vrex",
        "fishr",
        "and-mask",
        "mldg",
        "fish",
        "mixup",
        "mdsdi",
        "ib-irm",
        "iga",
        "causirl-coral",
        "causirl-mmd",
        "rdm",
        "eqrm",
        "sand-mask",
    ],
)
def test_a_method_that_needs_two_domains_says_so(photos, base):
    assert "two source domains" in refusal("train", photos, "--method", base, "--source", "lab", *flags())
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("base", "settings", "cause"),
    [
        ("arm", {"tune": "adapter"}, "--tune all"),
        ("miro", {"tune": "adapter"}, "feature maps"),
        ("mixstyle", {"tune": "adapter"}, "feature maps"),
        ("coral", {"batch_size": 1}, "--batch-size"),
        ("dfr", {}, "group labels"),
        ("groupdro", {"groupdro_over": "groups"}, "group labels"),
    ],
)
def test_other_needs(photos, base, settings, cause):
    assert cause in refusal("train", photos, "--method", base, *flags(**settings))


def test_a_wait_that_outlasts_the_run_is_said(photos):
    assert (
        "plain ERM" in cli("train", photos, "--method", "fishr", "--protocol", "swad", *flags(steps=5)).stderr
    )


def test_groupdro_weights_groups_where_there_are_any(data):
    assert len(assemble(data, "groupdro", sources=["lab"]).method.log_weights) == 3
    assert (
        len(assemble(data, "groupdro", sources=["lab", "shop"], groupdro_over="domains").method.log_weights)
        == 2
    )


@pytest.mark.parametrize("base", ["arm", "mtl"])
def test_predicting_from_the_batch_is_stated(photos, base):
    nudg.train(photos, method=base, out="run", **TINY | {"steps": 3})
    assert "depends on the images given with it" in Path("run/model/README.md").read_text()
    predicted = cli("predict", "run", photos / "lab/cup/00.png")
    assert "depends on the images given with it" in predicted.stderr
    assert len(predicted.stdout.splitlines()) == 2


@pytest.mark.parametrize(("output", "lowest"), [("tanh", -1), ("relu", 0)])
def test_urms_features_keep_their_bounds_in_prediction(photos, output, lowest):
    options = TINY | {"tune": "adapter", "steps": 3, "urm_generator_output": output}
    network = nudg.load(nudg.train(photos, method="urm", **options).model).network
    inputs = torch.randn(50, network.width)
    raw = network.featurizer(inputs)
    assert raw.min() < lowest
    assert network(inputs).equal(network.head(getattr(torch, output)(raw)))


def test_a_plugin_is_listed_and_searched(photos):
    listed = {record["name"]: record for record in cli_json("methods", "--plugin", PLUGIN)["methods"]}
    assert listed.keys() == {*BASES, "linear", "zero-shot"}
    assert listed["dann"]["settings"]["lambda"]["search"] == "10^U(-2, 2)"
    jobs = cli_json(
        "compare",
        photos,
        "--plugin",
        PLUGIN,
        "--methods",
        "swad-sd-nu",
        "--search",
        3,
        "--trials",
        1,
        "--target",
        "lab",
        "--dry-run",
    )["jobs"]
    assert len({job["sd_weight"] for job in jobs}) == 3


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("x = 1", "defines no method"),
        ("import nudg\n1 / 0", "line 2"),
        ("import nudg\nclass A(nudg.Method): name = 'erm'", "taken"),
        ("import nudg\nclass A(nudg.Method): name = 'mine-nu'", "cannot name"),
    ],
)
def test_a_faulty_plugin(source, cause):
    Path("mine.py").write_text(source)
    assert cause in refusal("methods", "--plugin", "mine.py")


def test_an_edited_plugin_is_another_method_but_for_its_comments(photos):
    mine, command = (
        Path("mine.py"),
        ["train", photos, "--plugin", "mine.py", "--method", "sd", "--out", "run", *flags(steps=3)],
    )
    mine.write_text(PLUGIN.read_text())
    cli(*command)
    mine.write_text(PLUGIN.read_text() + "# A remark.\n")
    assert cli_json(*command)["resumed_from_step"] == 3
    mine.write_text(PLUGIN.read_text().replace("square", "abs"))
    assert "plugin_code was" in refusal(*command)
    assert "and is now None" in refusal(*command[:2], *command[4:])  # The built-in sd is not the plugin.


def test_a_plugin_with_its_own_step_cannot_forget_nu(photos):
    step = "def step(self, batch): return self.descend(self.network(batch.inputs).square().mean())"
    Path("mine.py").write_text(f"import nudg\nclass Mine(nudg.Method):\n name = 'mine'\n {step}")
    assert "never uses NU" in refusal("train", photos, "--plugin", "mine.py", "--method", "mine-nu", *flags())
