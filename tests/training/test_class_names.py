"""The fitted head, class names as its prior, `--describe`, and the two baselines."""

from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from backbones import image_text_backbone, local_backbone
from samples import CLASSES, TINY, catalog_of, cli, cli_json, refusal, weights
from sklearn.linear_model import LogisticRegression
from torch.nn.functional import cross_entropy, normalize

import nudg
from nudg.data.loading import DataSpec
from nudg.data.outline import Outline
from nudg.heads.logistic import Regression
from nudg.inputs.class_vectors import prompts
from nudg.planning.descriptions import read_descriptions
from nudg.planning.planner import plan_run

BRIEF = {"image_size": 16, "steps": 9, "nu_delay": 1, "device": "cpu", "precision": "float32"}


def embeddings(names, count=4, width=64, noise=0.35):
    """A file as `nudg embed` writes it. `names` gives, for each class, whose centre its name points at."""
    random, classes = np.random.default_rng(0), len(names)
    centres = normalize(torch.from_numpy(random.normal(size=(classes, width)))).numpy()
    counts = {"a": count, "b": count, "c": count, "new": 60}
    labels = np.concatenate([np.arange(each * classes) % classes for each in counts.values()])
    ids = random.integers(0, 2**63, len(labels), np.uint64)
    np.savez(
        "x.npz",
        features=centres[labels] + noise * random.normal(size=(len(labels), width)),
        labels=labels,
        domains=np.repeat([*counts], [each * classes for each in counts.values()]),
        image_digests=ids,
        image_clusters=ids,
        class_names=np.arange(classes).astype(str),
        class_name_features=centres[names],
    )
    return "x.npz"


def test_the_regression_is_scikit_learns_and_with_a_prior_is_at_its_optimum():
    generator = torch.Generator().manual_seed(0)
    labels, names = torch.arange(90) % 3, torch.randn(3, 5, generator=generator)
    features = torch.randn(90, 5, generator=generator) + 1 + torch.eye(5)[labels]
    weight, bias = Regression(features, labels, names).fit(l2=4, prior=0)
    expected = LogisticRegression(C=1 / 4, tol=1e-8).fit(features.double(), labels).predict_proba(features)
    np.testing.assert_allclose((features @ weight.T + bias).softmax(1), expected, atol=2e-3)

    weight, bias = Regression(features, labels, names).fit(l2=4, prior=0.5)
    weight.requires_grad_()
    (
        cross_entropy(features @ weight.T + bias, labels, reduction="sum")
        + 2 * (weight - names / 2).square().sum()
    ).backward()
    assert weight.grad.abs().max() < 0.1


def test_good_names_gain_and_misleading_ones_cost_nothing():
    def run(names, method):
        return nudg.train(embeddings(names), method=method, target="new", steps=2, nu_delay=0)

    good, misleading = [0, 1, 2, 3, 4, 5], [1, 2, 3, 4, 5, 0]
    linear, helped, misled = run(good, "linear"), run(good, "swad-nu"), run(misleading, "swad-nu")
    assert helped.details["prior"] > 0
    assert helped.target_accuracy["new"] > linear.target_accuracy["new"] + 0.05
    assert misled.details["prior"] == 0
    assert misled.target_accuracy["new"] > linear.target_accuracy["new"] - 0.03
    assert run(misleading, "zero-shot").target_accuracy["new"] < 0.1


@pytest.mark.parametrize("kind", ["siglip", "clip"])
def test_zero_shot_scores_as_the_library_does_and_saves_no_text_tower(photos, kind):
    folder = image_text_backbone(kind)
    model = nudg.load(nudg.train(photos, method="zero-shot", backbone=folder, out="run", **BRIEF).model)
    library, images = transformers.AutoModel.from_pretrained(folder).eval(), torch.rand(5, 3, 16, 16)
    tokenizer, means = transformers.AutoTokenizer.from_pretrained(folder), []
    with torch.no_grad():
        for name in CLASSES:
            tokens = tokenizer(prompts(name, {}), padding="max_length", max_length=12, return_tensors="pt")
            output = library(input_ids=tokens["input_ids"], pixel_values=model.preprocess(images))
            means.append(output.text_embeds.mean(0))
        expected = 100 * output.image_embeds @ normalize(torch.stack(means)).T
        found = model(images) * model.temperature
    if kind == "clip":  # Its projection leaves a factor for each image.
        expected, found = normalize(expected), normalize(found)
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=0)
    assert not [name for name in weights("run") if "text" in name]


def test_a_class_with_only_a_description_is_found(monkeypatch):
    catalog = catalog_of(embeddings([0, 1, 2, 3], count=20, noise=0.1))
    stored = dict(np.load("x.npz"))
    kept = (stored["labels"] != 3) | (stored["domains"] == "new")
    np.savez(
        "x.npz", **{name: each[kept] if len(each) == len(catalog) else each for name, each in stored.items()}
    )
    # Files of features take no words, and here their stored names stand in for those.
    monkeypatch.setattr("nudg.planning.planner.check_fit", lambda *_: None)
    result = nudg.train("x.npz", target="new", describe={"3": "a vase"}, steps=41, nu_delay=1)
    assert result.details["targets"]["new"]["images"] == 240
    assert result.target_accuracy["new"] > 0.95
    assert "no training image: 3" in result.details["warnings"][-1]


@pytest.mark.parametrize("prior", [0, 0.5])
def test_a_class_with_two_images_is_found(prior):
    stored = dict(np.load(embeddings([0, 1, 2, 3], count=60, noise=0.15)))
    kept = (stored["labels"] != 3) | (stored["domains"] == "new") | (np.arange(len(stored["labels"])) < 8)
    np.savez(
        "x.npz", **{name: each[kept] if len(each) == len(kept) else each for name, each in stored.items()}
    )
    found, plain = (
        nudg.train("x.npz", target="new", steps=2, **options).target_accuracy["new"]
        for options in ({"method": "erm", "prior": prior}, {"method": "linear"})
    )
    assert found > max(0.9, plain + 0.03)


def test_descriptions_change_the_run_and_add_classes(photos):
    options = ["train", photos, "--backbone", image_text_backbone("siglip"), "--image-size", 16, "--steps", 3]
    Path("words.txt").write_text("Cup: a red cup\nvase: a vase\n")
    described = cli_json(*options, "--describe", "words.txt", "--out", "run")
    assert nudg.load(described["model"]).classes == [*CLASSES, "vase"]
    Path("words.txt").write_text("Cup: a mug\nvase: a vase\n")
    assert "describe was" in refusal(*options, "--describe", "words.txt", "--out", "run")
    assert "a photo of a mug." in prompts("cup", read_descriptions("words.txt"))


def test_the_embedded_file_carries_the_names(photos):
    folder = image_text_backbone("siglip")
    cli("embed", photos, "--backbone", folder, "--image-size", 16, "--out", "x.npz")
    nudg.train(photos, backbone=folder, image_size=16, prior=1, steps=9, views=0, out="images")
    nudg.train("x.npz", prior=1, steps=9, out="file")
    assert weights("file")["network.head.weight"].equal(weights("images")["network.head.weight"])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "# Words\n\ntee: a short, thin shirt\r\nhat : a cap\nhat = a beret"),
        ("a.csv", 'class,description\ntee,"a short, thin shirt"\nhat,a cap\nhat,a beret\n'),
        ("a.csv", "\ufefftee;a short, thin shirt\nhat;a cap\nhat;a beret\n;\n"),
        ("a.csv", "tee,a short, thin shirt\nhat,a cap\nhat,a beret"),
        ("a.csv", 'Description,,Class\n"a short, thin shirt",1,tee\na cap,2,hat\na beret,3,hat'),
        ("a.toml", 'tee = "a short, thin shirt"\nhat = ["a cap", "a beret"]'),
        ("a.json", '{"tee": "a short, thin shirt", "hat": ["a cap", "a beret"]}'),
    ],
)
def test_descriptions_are_read_as_people_write_them(name, content):
    Path(name).write_text(content)
    assert read_descriptions(name) == {"hat": ["a cap", "a beret"], "tee": ["a short, thin shirt"]}


@pytest.mark.parametrize(
    ("name", "content"), [("a.txt", "tee"), ("a.txt", ""), ("a.json", "[1]"), ("a.toml", "a = 1")]
)
def test_bad_descriptions_are_refused_by_name(name, content):
    Path(name).write_text(content)
    with pytest.raises(ValueError, match=name):
        read_descriptions(name)


@pytest.mark.parametrize("asked", [{"method": "zero-shot"}, {"prior": 1}, {"describe": {"cup": "a cup"}}])
def test_names_need_a_text_tower_with_its_tokenizer(photos, asked):
    with pytest.raises(ValueError, match="needs a pretrained image-text backbone"):
        nudg.train(photos, backbone=local_backbone("siglip"), **BRIEF, **asked)


def test_linear_shares_a_table_with_fine_tuning(photos):
    table = nudg.compare(
        photos, methods="linear,erm", target="yard", trials=2, search=2, workers=0, out="out", **TINY
    )
    assert {(row["method"], len(row["values"])) for row in table.rows} == {("linear", 2), ("erm", 2)}
    assert len(list(Path("out/runs").glob("*linear*"))) == 2
    report = cli("report", "out").stdout
    assert ("--tune all" in report, "numbers of steps" in report) == (True, False)
    assert "takes no steps" in refusal("train", photos, "--method", "linear-nu")


def test_a_baselines_card_claims_no_training(photos):
    result = nudg.train(photos, method="linear", backbone="small-cnn", image_size=16)
    card = (result.model / "README.md").read_text()
    assert "| small-cnn, frozen |" in card
    assert "linear under the nudg protocol: a last layer alone, which takes no training steps |" in card


def test_the_default_backbone_is_the_same_at_any_image_size():
    def backbone(**given):
        outline = Outline("photos", None, ("a", "b"), ("a", "b"))
        return plan_run(DataSpec("photos"), outline, "erm", given).settings.backbone

    assert backbone() == backbone(image_size=112) == "hf:google/siglip-base-patch16-224"


def test_a_file_that_lacks_one_name_does_without_them_and_can_be_probed():
    stored = dict(np.load(embeddings([0, 1, 2], count=6)))
    np.savez("x.npz", **stored | {"class_names": np.array(["0", "1", "other"])})
    found = nudg.fit("x.npz", target="new", steps=3, nu=0, workers=0, out="fit")
    assert (found.details["prior"], [*found.details["baselines"]]) == (0, ["linear"])
    assert cli_json("probe", "fit")["images"] == 90
    with pytest.raises(ValueError, match="every class's name"):
        nudg.train("x.npz", prior=0.5)


@pytest.mark.parametrize(
    ("width", "largest", "is_fitted", "is_scaled"),
    [(8, 1, False, True), (64, 1, True, False), (64, 1e3, True, True)],
)
def test_a_wide_file_gets_a_fitted_head_and_is_scaled_only_if_its_units_differ(
    width, largest, is_fitted, is_scaled
):
    features = np.random.default_rng(0).normal(size=(60, width)) * np.r_[largest, np.ones(width - 1)]
    np.savez("x.npz", features=features, labels=np.arange(60) % 2)
    result = nudg.train("x.npz", method="erm", steps=2)
    assert ("head_l2" in result.details, nudg.load(result.model).preprocessing()["is_scaled"]) == (
        is_fitted,
        is_scaled,
    )


def test_a_choice_on_the_main_directions_scores_as_one_on_them_all():
    torch.manual_seed(0)
    labels, names, folds = torch.arange(900) % 3, torch.randn(3, 600) / 10, np.arange(900) // 300
    features = (torch.eye(40)[labels] + torch.randn(900, 40)) @ torch.randn(40, 600) / 10
    whole = Regression(features, labels, names)
    narrow = whole._narrowed()
    assert narrow.features.shape[1] == 256 + 3
    assert narrow._held_out_loss(folds, 3, 0.5) == pytest.approx(
        whole._held_out_loss(folds, 3, 0.5), rel=1e-3
    )
