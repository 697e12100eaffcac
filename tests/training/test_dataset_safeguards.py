"""Datasets whose class numbers disagree, and Datasets that augment at random."""

import shutil

import numpy as np
import pytest
import torch
from samples import TINY, catalog_of, stopped_at
from signals import BRIEF, SITES, Waves, make_network, waves
from torch import nn
from torch.utils.data import ConcatDataset, Dataset, Subset, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import nudg
from nudg.data.sources.torch_datasets import scan

OWN = BRIEF | {"backbone": make_network, "target": "c", "loader_workers": 0}


class Hidden(Dataset):
    """Like DomainBed's splits."""

    def __init__(self, inner, relabel=int):
        self.underlying_dataset, self.relabel = inner, relabel

    def __len__(self):
        return len(self.underlying_dataset)

    def __getitem__(self, index):
        value, label = self.underlying_dataset[index]
        return value, self.relabel(label)


class Bypassing(Hidden):
    def __getitem__(self, index):
        path, label = self.underlying_dataset.samples[index]
        return self.underlying_dataset.loader(path), label


def check(domains):
    scan(domains, 0).require_one_numbering(0)


@pytest.fixture
def folders(photos, tmp_path):
    """The yard has no cups, and the shop no pots."""
    root = shutil.copytree(photos, tmp_path / "photos")
    shutil.rmtree(root / "yard" / "cup")
    shutil.rmtree(root / "shop" / "pot")
    return {folder.name: ImageFolder(folder) for folder in root.iterdir()}


@pytest.mark.parametrize(
    "wrap", [Hidden, Bypassing, lambda inner: Subset(Hidden(ConcatDataset([inner, inner])), range(9, 30))]
)
def test_a_wrapper_that_hides_another_numbering_is_refused(folders, wrap):
    for lab in (folders["lab"], wrap(folders["lab"])):
        with pytest.raises(ValueError, match="'mug' has the label 1 in 'lab', and 0 in 'yard'"):
            nudg.train({"lab": lab, "yard": wrap(folders["yard"])}, loader_workers=0, **TINY)
    check({name: wrap(folders[name]) for name in ("lab", "shop")})


def test_a_wrapper_may_set_the_numbers_right_or_join_classes(folders):
    lab, yard = folders["lab"], folders["yard"]
    check({"lab": Hidden(lab), "yard": Hidden(yard, lambda label: label + 1)})
    check({"lab": Hidden(lab, lambda label: label == 2), "yard": Hidden(yard)})
    with pytest.raises(ValueError, match="1 in 'lab', and mug in 'yard'"):
        check({"lab": lab, "yard": Hidden(yard, yard.classes.__getitem__)})


def test_a_list_of_classes_objects_unless_it_may_be_a_translation():
    def named(*lists):
        domains = {site: Waves(site) for site in "ab"}
        for dataset, names in zip(domains.values(), lists, strict=True):
            dataset.classes = names.split()
        return domains

    check(named("cup mug pot", "Tasse Becher Topf"))
    with pytest.raises(ValueError, match="'mug' has the label 1 in 'a', and 0 in 'b'"):
        check(named("cup mug pot", "mug cup pot"))
    with pytest.raises(ValueError, match="label 2 is 'pot' in 'a', and 'vase' in 'b'"):
        check(named("cup mug pot", "cup mug vase"))


@pytest.mark.parametrize(
    ("numbers", "cause"),
    [
        ([1, 2, 0], "0 like 2, 1 like 0, 2 like 1"),
        ([1, 0, 2], "0 like 1, 1 like 0"),
        ([1, 2, 3], "'c' 1, 2, 3"),
    ],
)
def test_plain_numbers_that_are_permuted_or_start_at_one_are_refused(numbers, cause):
    data = {site: Waves(site, count=60) for site in SITES}
    data["c"].labels = np.array(numbers)[data["c"].labels]
    for function in (nudg.train, nudg.fit, nudg.compare):
        with pytest.raises(ValueError, match=cause):
            function(data, **OWN)


def test_a_run_that_has_begun_is_not_refused(monkeypatch):
    data = waves()
    data["c"].labels += 1
    with monkeypatch.context() as earlier, stopped_at(2):
        earlier.setattr("nudg.data.sources.torch_datasets.other_scheme", lambda table: None)
        earlier.setattr("nudg.data.sources.torch_datasets.renumbering", lambda domains: None)
        nudg.train(data, out="run", **OWN)
    assert nudg.train(data, out="run", **OWN).resumed_from_step == 3


def test_a_hard_shift_is_no_renumbering():
    random = np.random.default_rng(0)

    def domain(centres, labels=None):
        classes = np.arange(300) % len(centres)
        features = np.asarray(centres)[classes] + random.normal(size=(300, len(centres[0])))
        return TensorDataset(
            torch.tensor(features), torch.tensor(classes if labels is None else labels(classes))
        )

    # A strong spurious feature is reversed, and a weak true one is not.
    check({"a": domain([[-0.4, -4], [0.4, 4]]), "b": domain([[-0.4, 4], [0.4, -4]])})
    check({"a": domain([[20, 20], [26, 26]]), "b": domain([[-20, -20], [-26, -26]])})
    check({str(site): domain(3 * random.normal(size=(3, 16))) for site in range(30)})
    centres = 3 * random.normal(size=(4, 16))
    check({"a": domain(centres), "b": domain(centres[1:], lambda classes: classes + 1)})
    for shifted in (centres[1:], centres[::-1] + 10):
        with pytest.raises(ValueError, match="look just like"):
            check({"a": domain(centres), "b": domain(shifted)})


class Watcher(nn.Module):
    seen = {True: [], False: []}  # noqa: RUF012 - by mode, and shared by its copies.

    def forward(self, inputs):
        if len(inputs) > 2:  # Not a trial pass.
            self.seen[self.training] += inputs.flatten(1)
        return inputs.flatten(1)


def watched(data, plain, **options):
    """The share of plain inputs in training and in evaluation, and what the result says of it."""
    Watcher.seen = {True: [], False: []}
    result = nudg.train(data, **OWN | {"backbone": Watcher, "method": "erm"} | options)
    known = torch.stack([each[index][0].flatten() for each in plain.values() for index in range(len(each))])
    shares = [
        (torch.cdist(torch.stack(Watcher.seen[mode]), known, p=torch.inf).amin(1) < 0.02).float().mean()
        for mode in (True, False)
    ]
    return *shares, [each for each in result.details["warnings"] if "randomly augmented" in each]


def with_steps(photos, *steps, only=("lab", "shop", "yard")):
    ending = [transforms.Resize((8, 8)), transforms.ToTensor(), transforms.Normalize(0.5, 0.5)]
    return {
        name: Hidden(
            ImageFolder(photos / name, transforms.Compose([*(steps if name in only else ()), *ending]))
        )
        for name in ("lab", "shop", "yard")
    }


@pytest.mark.parametrize("library", [transforms, v2])
def test_torchvisions_augmentation_is_left_out_of_evaluation(photos, library):
    steps = library.RandomResizedCrop(8), library.RandomHorizontalFlip(), library.ColorJitter(0.5, 0.5)
    data = with_steps(photos, *steps)
    training, evaluation, notes = watched(data, with_steps(photos), target="yard")
    assert (training < 0.1, evaluation, notes) == (True, 1, [])
    assert data["lab"].underlying_dataset.transform.transforms[:3] == [*steps]
    _, evaluation, notes = watched(data, with_steps(photos), target="yard", safeguards=False)
    assert evaluation < 0.1
    assert "lab, shop, yard" in notes[0]


def test_a_random_transform_that_makes_a_domain_stays(photos):
    for data, named in (
        (with_steps(photos, transforms.ColorJitter(0.9), only=["yard"]), "of yard are"),
        (with_steps(photos, transforms.RandomRotation((30, 60)), only=["lab"]), "of lab are"),
    ):
        _, evaluation, notes = watched(data, with_steps(photos), target="yard")
        assert evaluation < 1
        assert named in notes[0]


class Flat(Waves):
    def __getitem__(self, index):
        wave, label = super().__getitem__(index)
        return wave.flatten(), label


class Switched(Waves):
    def __init__(self, site):
        super().__init__(site)
        self.training = True

    def __getitem__(self, index):
        noise = np.random.default_rng().normal() if self.training else 0
        return self.waves[index] + noise, self.labels[index]


def test_a_datasets_own_augmentation_is_switched_off_or_else_named_with_the_figures():
    assert watched({site: Switched(site) for site in SITES}, waves())[1:] == (1, [])
    assert "a, b, c" in watched(waves(1), waves())[2][0]
    result = nudg.train({site: Flat(site, 1) for site in SITES}, loader_workers=0, **BRIEF)
    assert "randomly augmented" in (result.model / "README.md").read_text()


def test_copies_are_found_under_different_augmentations(photos):
    steps = [transforms.RandomResizedCrop(8), transforms.Lambda(lambda image: image.rotate(np.random.rand()))]
    augmented, plain = with_steps(photos, *steps), with_steps(photos)
    for data, count in (
        ({"a": augmented["lab"], "b": plain["lab"], "c": augmented["shop"]}, 36),
        ({"a": Switched("a"), "b": Switched("a"), "c": Switched("c")}, 30),
    ):
        clusters = catalog_of(data).table.groupby("domain")["cluster"].agg(set)
        assert (len(clusters["a"] & clusters["b"]), len(clusters["a"] & clusters["c"])) == (count, 0)
