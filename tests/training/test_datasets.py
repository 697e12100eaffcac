"""Data as torch Datasets."""

import multiprocessing
import random
import shutil
import threading

import numpy as np
import pytest
import torch
from samples import TINY, assert_same_weights, catalog_of, read_lines, stopped_at
from signals import BRIEF, SITES, Waves, make_network, readings, waves
from torch import nn
from torch.utils.data import ConcatDataset, DataLoader, Subset, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder

import nudg

OWN = BRIEF | {"backbone": make_network, "target": "c"}


class Recorder(nn.Module):
    seen = []  # noqa: RUF012 - shared by its copies.

    def forward(self, inputs):
        if self.training:
            self.seen.append(inputs.clone())
        return inputs.flatten(1).float()


def batches_of(data, **options):
    Recorder.seen.clear()
    nudg.train(data, **OWN | {"backbone": Recorder, "loader_workers": 0} | options)
    return torch.stack(Recorder.seen)


def test_a_network_learns_from_tensors_and_predicts_from_them():
    result = nudg.train(waves(0.1), **OWN | {"steps": 61, "eval_every": 20, "lr": 0.02, "loader_workers": 0})
    model, held_out = nudg.load(result.model, backbone=make_network), Waves("c")
    assert result.target_accuracy == {"c": 1}
    assert model(held_out.waves).argmax(1).tolist() == held_out.labels.tolist()
    for given in (held_out, held_out.waves, held_out.waves.double().numpy()):
        assert [int(found.label) for found in model.predict(given)] == held_out.labels.tolist()
    assert model.embed(held_out).shape == (30, 8)


def test_tensors_are_passed_on_as_they_are():
    tokens = {
        site: TensorDataset(torch.arange(120).view(20, 3, 1, 2) + ord(site), torch.arange(20) % 2)
        for site in SITES
    }
    batches = batches_of(tokens)
    assert (batches.dtype, batches.shape) == (torch.int64, (9, 12, 3, 1, 2))
    assert (batches[:, :6, None] == tokens["a"].tensors[0]).flatten(3).all(3).any(2).all()


def test_augmentation_is_fresh_at_each_step_and_shared_by_the_methods_of_a_trial():
    erm = batches_of(waves(1), method="erm")
    assert len(erm.flatten(0, 1).unique(dim=0)) == 9 * 12
    assert torch.equal(batches_of(waves(1), method="swad-coral-nu"), erm)
    assert not torch.equal(batches_of(waves(1), method="erm", trial=1), erm)


def test_workers_and_a_stop_change_nothing_and_the_callers_generators_are_left_alone():
    data, before = waves(0.5), (torch.get_rng_state(), np.random.get_state()[1].copy(), random.getstate())
    nudg.train(data, out="whole", loader_workers=0, **OWN)
    assert torch.equal(torch.get_rng_state(), before[0])
    assert (np.random.get_state()[1] == before[1]).all()
    assert random.getstate() == before[2]
    with stopped_at(5):
        nudg.train(waves(0.5), out="stopped", loader_workers=2, **OWN)
    assert nudg.train(waves(0.5), out="stopped", **OWN).resumed_from_step == 6
    assert_same_weights("whole", "stopped")
    nudg.train(waves(0.5), out="workers", loader_workers=2, **OWN)
    assert not [child for child in multiprocessing.active_children() if child.daemon]
    with pytest.raises(ValueError, match="other data"):
        nudg.train(waves(0.6), out="stopped", **OWN)


def test_pillow_images_take_the_usual_way_and_folders_keep_their_class_names(photos, tmp_path):
    data = shutil.copytree(photos, tmp_path / "photos")
    shutil.rmtree(data / "yard" / "cup")  # ImageFolder now calls a mug 0.
    datasets = {folder.name: ImageFolder(folder) for folder in data.iterdir()}
    result = nudg.train(datasets, target="yard", method="erm", **TINY | {"steps": 61, "eval_every": 20})
    model = nudg.load(result.model)
    assert model.classes == ["cup", "mug", "pot"]
    by_file = [found.label == found.path.split("/")[-2] for found in model.predict(data / "yard")]
    assert result.target_accuracy["yard"] == np.mean(by_file) > 0.5


def test_image_tensors_go_to_a_named_backbone_without_being_normalised_again(photos):
    prepare = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.5, 0.2)])
    datasets = {folder.name: ImageFolder(folder, prepare) for folder in photos.iterdir()}
    result = nudg.train(datasets, backbone="small-cnn", method="mixstyle", loader_workers=0, **BRIEF)
    model, inputs = nudg.load(result.model), datasets["lab"][0][0][None]
    torch.testing.assert_close(model(inputs), model.network(inputs) / model.temperature)


def test_vectors_need_no_network():
    features, labels, domains = readings()
    data = {
        site: list(zip(features[domains == site].astype(float), labels[domains == site], strict=True))
        for site in SITES
    }
    result = nudg.train(data, target="c", method="swad", lr=3e-3, steps=101)
    assert result.target_accuracy == {"c": 1}
    assert nudg.load(result.model).predict(features[1])[0].label == "1"


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (DataLoader(Waves("b")), "is a DataLoader"),
        ([], "is empty"),
        ([torch.zeros(2, 12)], r"b\[0\] is a Tensor, and should be a pair"),
        (
            [(torch.zeros(2, 12), 0), (torch.zeros(2, 13), 1)],
            r"b\[1\] is one of float32 tensors of shape \(2, 13\)",
        ),
        ([(torch.zeros(2, 12), 0.5)], "one whole number or a name"),
        ([(torch.zeros(2, 12), torch.eye(3)[0])], "one whole number or a name"),
        ([(torch.full((2, 12), torch.nan), 0)], "NaN"),
        ([("words", 0)], "has a str as its input"),
    ],
)
def test_a_fault_of_a_dataset_is_named(second, cause):
    with pytest.raises(ValueError, match=cause):
        nudg.train(waves() | {"b": second}, loader_workers=0, **OWN)


def test_tensors_that_are_no_pictures_ask_for_a_network():
    with pytest.raises(ValueError, match="a network of your own"):
        nudg.train(waves(), loader_workers=0)


def test_random_pillow_images_are_refused(photos):
    with pytest.raises(ValueError, match="at random"):
        nudg.train(ImageFolder(photos / "lab", transforms.RandomRotation(30)), **TINY)


def test_a_dataset_with_its_own_generator_is_pointed_out_and_still_resumes(caplog):
    class Unseeded(Waves):
        def __getitem__(self, index):
            return self.waves[index] + np.random.default_rng().normal(), self.labels[index]

    data = {site: Unseeded(site) for site in SITES}
    with stopped_at(2):
        nudg.train(data, out="run", loader_workers=0, **OWN)
    assert nudg.train(data, out="run", loader_workers=0, **OWN).resumed_from_step == 3
    assert "a random generator of its own" in caplog.text


def test_what_cannot_reach_a_worker_is_refused_before_any_starts():
    data = waves()
    data["a"].lock = threading.Lock()
    with pytest.raises(ValueError, match="workers=0"):
        nudg.compare(data, methods="erm", trials=1, loader_workers=0, **OWN)


def test_a_callback_sees_each_evaluation():
    seen = []
    nudg.train(waves(), out="run", callback=seen.append, loader_workers=0, **OWN)
    about = {"run": "run", "method": "swad-nu", "targets": ["c"], "trial": 0, "draw": 0}
    assert seen == [about | record for record in read_lines("run/metrics.jsonl")]
    assert [record["step"] for record in seen] == [0, 4, 8]


@pytest.fixture
def without_cups(photos, tmp_path):
    root = shutil.copytree(photos, tmp_path / "photos")
    shutil.rmtree(root / "yard" / "cup")
    return root


@pytest.mark.parametrize(
    "open_folder",
    [
        lambda folder: ConcatDataset([ImageFolder(folder)]),
        lambda folder: Subset(ConcatDataset([ImageFolder(folder)] * 2), range(-24, 0)),
        lambda folder: ImageFolder(folder, target_transform=torch.tensor),
    ],
)
def test_class_names_are_found_through_wrappers(without_cups, open_folder):
    table = catalog_of(
        {"lab": ImageFolder(without_cups / "lab"), "yard": open_folder(without_cups / "yard")}
    ).table
    assert table["label"][table["domain"] == "yard"].tolist() == ["mug"] * 12 + ["pot"] * 12


def test_a_rare_augmentation_makes_other_data(photos):
    def fingerprint(chance):
        steps = transforms.Compose([transforms.RandomInvert(chance), transforms.ToTensor()])
        return catalog_of({name: ImageFolder(photos / name, steps) for name in ("lab", "shop")}).fingerprint

    assert fingerprint(0.1) == fingerprint(0.1)
    assert len({fingerprint(chance) for chance in (0, 0.1, 0.4)}) == 3


def test_a_list_of_datasets_is_told_to_name_them():
    with pytest.raises(ValueError, match="under the name of its domain"):
        nudg.train(list(waves().values()), **OWN)
