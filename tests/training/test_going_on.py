"""A saved model can be refitted, trained further and saved again, without the run that made it."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from backbones import local_backbone
from samples import PROJECT, TINY, catalog_of, draw_photos
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import nudg
from nudg.base.device import choose_compute
from nudg.data.loading import DataSpec
from nudg.heads.initialisation import fit_head
from nudg.planning.planner import plan_run
from nudg.runs.checkpoint import Checkpoint
from nudg.training.setup import Setup


def test_a_head_is_the_logistic_regression_that_scikit_learn_finds():
    labels = torch.arange(90) % 3
    features = torch.randn(90, 5, generator=torch.Generator().manual_seed(0)) + torch.eye(3, 5)[labels]
    head = fit_head(features, labels, 3, np.arange(90), l2=4.0)
    expected = LogisticRegression(C=1 / 4, tol=1e-8).fit(features.numpy(), labels.numpy())
    found = (features @ head.weight.T + head.bias).softmax(1).numpy()
    assert found == pytest.approx(expected.predict_proba(features.numpy()), abs=5e-3)


@pytest.mark.parametrize(
    ("kind", "tune"), [(None, "all"), ("siglip", "adapter"), ("dinov2", "adapter"), ("dinov2", "last")]
)
def test_a_saved_models_head_is_refitted_as_the_architecture_page_shows(photos, kind, tune):
    backbone = local_backbone(kind) if kind else "small-cnn"
    settings = TINY | {"backbone": backbone, "tune": tune, "steps": 3, "augment": "none"}
    shutil.copytree(nudg.train(photos, out="run", **settings).model, "old")
    shutil.rmtree("run")
    shutil.rmtree("backbone", ignore_errors=True)
    files = sorted(draw_photos(Path("site"), ["new"], ["bolt", "nut"], count=20).rglob("*.*"))
    files = [files[place] for place in np.random.default_rng(0).permutation(len(files))]

    labels = torch.tensor([int(file.parent.name == "bolt") for file in files])
    subjects, manual = torch.arange(40), {}
    exec((PROJECT / "docs/architecture.md").read_text().split("```python")[1].split("```")[0], manual)
    manual["refit"]("old", Path("new"), ["nut", "bolt"], files, labels, subjects, subjects >= 28)

    old, new = nudg.load("old"), nudg.load("new")
    features, found = old.embed(files), new.predict(files[28:])
    assert new.embed(files) == pytest.approx(features, abs=1e-5)
    expected = LogisticRegression(C=2 / 3, tol=1e-8).fit(features[:28], labels[:28].numpy())
    margins = np.abs(expected.decision_function(features[28:])) / new.temperature
    assert [each.confidence for each in found] == pytest.approx(expit(margins), abs=0.02)
    assert np.mean([each.label == Path(each.path).parent.name for each in found]) > 0.8
    assert new.reference.validation.count == 12
    assert np.mean([each.novelty for each in found]) == pytest.approx(0.5, abs=0.15)


def test_the_trainer_goes_on_from_a_saved_network(photos):
    model = nudg.load(nudg.train(photos, out="run", **TINY).model)
    before, catalog = model.network.head.weight.clone(), catalog_of(photos)
    plan = plan_run(DataSpec.of(photos), catalog.outline, "erm", TINY | {"steps": 2, "lr": 1e-5})
    setup, records = Setup(plan, catalog, plan.split(catalog), choose_compute("cpu", "float32")), []
    setup.trainer(model.network, [plan.method.averaging]).train(Checkpoint(Path("more")), [], records.append)
    assert records[0]["validation_accuracy"] > 0.8
    assert 0 < (model.network.head.weight - before).abs().max() < 1e-4
