"""The loop at a new site, on features whose truth is known: monitor, label, adapt, and check."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from samples import cli, cli_json, refusal
from scipy.stats import binomtest
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

import nudg
from nudg.models.seen import store_seen

NAMES = np.array(["good", "=dent", "rust, deep", "crack"])
CENTRES = 0.6 * np.random.default_rng(0).normal(size=(4, 64))
# The new site moves everything far towards the first class.
PUSH = 1.5 * CENTRES[0] - CENTRES[1] / 2 - CENTRES[2] / 2


def draw(seed, count=300, push=PUSH, shares=(1 / 3,) * 3):
    random = np.random.default_rng(seed)
    labels = random.choice(len(shares), count, p=shares)
    return (CENTRES[labels] + push + random.normal(size=(count, 64))).astype("f4"), NAMES[labels]


def site(seed=1, name="site.npz", **options):
    """Saves the features, and gives each row's label by its name."""
    features, labels = draw(seed, **options)
    np.savez(name, features=features)
    return {f"{name}[{row}]": str(label) for row, label in enumerate(labels)}


def table(truth, names, file="labels.csv"):
    with Path(file).open("w", newline="") as out:
        csv.writer(out).writerows([("path", "label"), *((name, truth[name]) for name in names)])
    return file


def answers(model, features):
    return np.array([each.label for each in nudg.load(model).predict(features)])


def accuracy(model, **options):
    features, labels = draw(99, 1000, **options)
    return np.mean(answers(model, features) == labels)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, (features, labels) = tmp_path_factory.mktemp("old"), draw(0, push=0)
    np.savez(folder / "data.npz", features=features, labels=labels)
    nudg.train(folder / "data.npz", method="erm", steps=3, out=folder / "run")
    return folder / "run"


def picked(run, truth, *flags):
    return table(truth, cli_json("monitor", run, "site.npz", *flags)["to_label"])


def test_twenty_labels_mend_a_model_that_has_left_its_run(run):
    truth, before = (
        site(),
        {file: file.read_bytes() for file in shutil.copytree(run / "model", Path("old")).iterdir()},
    )
    labels = picked("old", truth)
    measured = cli_json("monitor", "old", "site.npz", "--labels", labels)["measured"]
    found = cli_json("adapt", "old", "site.npz", "--labels", labels, "--out", "new")
    old, new = accuracy("old"), accuracy(found["model"])
    assert old < 0.6 < 0.9 < new
    assert found["before"] == measured
    assert measured["low"] < old < measured["high"]
    assert found["after"]["low"] < new <= found["after"]["high"]
    assert {file: file.read_bytes() for file in Path("old").iterdir()} == before
    assert f"Accuracy after:  {found['after']['mean']:.1%}" in Path("new/model/README.md").read_text()

    stored = load_file("new/model/reference.safetensors")
    rows = nudg.load("new").embed("site.npz")
    gaps = np.square(rows[:, None] - stored["centre"] - stored["means"]).sum(2).min(1)
    assert gaps.min() > 0.4 * np.median(gaps)
    assert not {20, 100, 200, 300} & {
        size for name, each in stored.items() if each.ndim == 2 for size in each.shape
    }

    site(2, "later.npz")
    later = cli_json("monitor", "new", "later.npz", "--fail-below", 0.1, status=1)
    assert (later["shifted"], later["estimate"]) == (False, None)
    assert nudg.load("new").monitor(draw(3, push=-3 * PUSH)[0]).shifted


def test_labels_decide_the_gate(run):
    truth = site(push=0)
    right = dict(zip(truth, answers(run, "site.npz"), strict=True))
    names = cli_json("monitor", run, "site.npz")["to_label"]
    gate = "monitor", run, "site.npz", "--labels", table(right, names), "--fail-below"
    found = cli_json(*gate, 0.8)
    assert [*found["measured"].values()] == pytest.approx(
        [1, *binomtest(20, 20).proportion_ci(0.95, "wilson")], abs=1e-3
    )
    assert (found["more_labels"], set(found["to_label"]) & set(names)) == (0, set())
    assert "15 more labels would settle it" in cli(*gate, 0.9, status=1).stderr
    table(right, [*names, *found["to_label"][:15]])
    cli(*gate, 0.9)
    table(dict.fromkeys(names[1:], "crack") | {names[0]: right[names[0]]}, names)
    assert "That is below" in cli(*gate, 0.5, status=1).stderr
    table(truth, [name for name in truth if truth[name] == "good"][:30])
    assert "no random sample" in cli(*gate, 0.5, status=1).stderr
    assert "Every label is 'good'" in refusal("adapt", *gate[1:5])


def test_rows_go_by_any_names_that_their_file_gives_them(run):
    features, labels = draw(1)
    names = [f"-id {row}" if row % 2 else str(row) for row in range(300)]
    np.savez("site.npz", features=features, paths=names)
    given = table(dict(zip(names, labels, strict=True)) | {"absent": "good"}, [*names[:30], "absent"])
    found = cli_json("monitor", run, "site.npz", "--labels", given)
    assert (found["labelled"], found["measured"]["mean"]) == (
        30,
        np.mean(answers(run, features[:30]) == labels[:30]),
    )


def test_a_model_is_never_scored_on_labels_that_it_learnt_from(run):
    truth = site()
    first = cli_json("monitor", run, "site.npz")["to_label"]
    cli("adapt", run, "site.npz", "--labels", table(truth, first), "--out", "new")
    assert "learnt from all 20" in refusal("monitor", "new", "site.npz", "--labels", "labels.csv")
    more = [name for name in truth if name not in first][:40]
    wrong = {name: NAMES[(NAMES.tolist().index(truth[name]) + 1) % 3] for name in first}
    table(truth | wrong, first + more)
    said = dict(zip(truth, answers("new", "site.npz"), strict=True))
    found = cli_json("monitor", "new", "site.npz", "--labels", "labels.csv")
    assert (found["labelled"], found["measured"]["mean"]) == (
        40,
        np.mean([said[name] == truth[name] for name in more]),
    )

    again = cli_json("adapt", run, "site.npz", "--labels", table(truth, first + more), "--out", "new")
    assert again["labels"] == 60
    assert nudg.load("new").monitor(draw(5)[0]).estimate["mean"] == pytest.approx(accuracy("new"), abs=0.1)
    np.savez("all.npz", features=np.load("site.npz")["features"], labels=[*truth.values()])
    assert cli_json("evaluate", "new", "all.npz")["left_out"] == 60
    assert cli_json("evaluate", "new", run.parent / "data.npz")["trained_on"] == 300


def test_the_old_head_stays_where_a_new_one_is_no_better(run):
    features, _ = draw(1, push=0)
    predictions = nudg.load(run).predict(features)
    found = nudg.adapt(
        run, features, labels={place: predictions[place].label for place in range(20)}, out="new"
    )
    assert (found.kept_old_head, found.after) == (True, found.before)
    assert [each.top for each in nudg.load("new").predict(features)] == [each.top for each in predictions]


def test_a_new_class_and_a_site_of_mostly_one(run):
    for shares in ((0.25,) * 4, (0.1, 0.8, 0.1)):
        found = nudg.adapt(run, "site.npz", labels=picked(run, site(shares=shares)), out="new")
        assert found.new_classes == NAMES[3 : len(shares)].tolist()
        assert accuracy(found.model, shares=shares) > 0.85
    assert "Accuracy before" in repr(found)


@pytest.mark.parametrize(
    ("typed", "shares"),
    [
        ("same", np.mean(draw(0)[1][:, None] == NAMES[:3], 0)),
        ("Rust, deep = 80%", (0.1, 0.1, 0.8)),
        ("good=0.05,=dent=.9,rust, deep=0.05", (0.05, 0.9, 0.05)),
    ],
)
def test_true_class_shares_need_no_labels(run, typed, shares):
    site(shares=shares)
    found = cli_json("adapt", run, "site.npz", "--class-shares", typed)
    assert (found["before"], found["after"]) == (None, None)
    assert [found["class_shares"][name] for name in NAMES[:3]] == pytest.approx(shares, abs=0.02)
    assert accuracy(found["model"], shares=shares) > 0.9


def test_same_shares_are_those_of_training_after_an_adaptation_too(run):
    first = nudg.adapt(run, draw(1, shares=(0.8, 0.1, 0.1))[0], class_shares={"good": 0.8})
    shares = nudg.adapt(first.model, draw(2)[0], class_shares="same").class_shares
    assert shares == pytest.approx({name: np.mean(draw(0)[1] == name) for name in NAMES[:3]}, abs=0.01)


def test_each_site_in_memory_has_a_folder_of_its_own(run):
    first, second, again = (nudg.adapt(run, draw(seed)[0], class_shares="same").model for seed in (1, 2, 1))
    assert first == again != second


def test_a_new_class_needs_three_subjects(run):
    features, labels = draw(1, shares=(0.25,) * 4)
    old, new = np.flatnonzero(labels != "crack")[:17], np.flatnonzero(labels == "crack")[:3]
    np.savez("site.npz", features=features)
    rows = [f'site.npz[{row}],"{labels[row]}",p{row}\n' for row in (*old, *new)]
    words = "adapt", run, "site.npz", "--labels", "labels.csv"
    for last in ("", f"site.npz[{new[2]}],crack,p{new[1]}\n"):
        Path("labels.csv").write_text("".join(["path,label,patient\n", *rows[:-1], last]))
        assert "'crack' needs labels of 3" in refusal(*words)
    Path("labels.csv").write_text("".join(["path,label,patient\n", *rows]))
    assert cli_json(*words)["new_classes"] == ["crack"]


def test_rows_keep_their_names_beside_the_files_that_they_were_made_from(run):
    features, labels = draw(1)
    names = [f"{row}.png" for row in range(300)]
    np.savez("site.npz", features=features, paths=names)
    Path("photos").mkdir()
    for name in names[:20]:
        Path("photos", name).touch()
    given = table(dict(zip(names, labels, strict=True)), names[:20], "photos/labels.csv")
    assert cli_json("monitor", run, "site.npz", "--labels", given)["labelled"] == 20


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_labels_are_for_tensors_that_numpy_refuses_too(run, dtype):
    features, labels = draw(1)
    tensor = torch.tensor(features, dtype=dtype, requires_grad=True)
    found = nudg.load(run).monitor(tensor, labels=dict(enumerate(labels[:20])))
    assert found.measured["mean"] == np.mean(answers(run, tensor.detach().float()[:20]) == labels[:20])


def test_a_record_of_digests_alone_tells_embedded_rows_and_gains_subjects(run):
    """A release listed only the digests of the images, and here of the first ten."""
    features, labels = draw(1)
    digests = np.arange(1, 301, dtype=np.uint64)
    np.savez("site.npz", features=features, image_digests=digests, image_clusters=digests)
    store_seen(
        shutil.copytree(run / "model", Path("old/model")),
        {"digests": digests[:10], "is_trained": np.ones(10, bool)},
    )

    def patients(rows):
        lines = (f'site.npz[{row}],"{labels[row]}",p{row % 100 // 2}\n' for row in rows)
        Path("labels.csv").write_text("".join(["path,label,patient\n", *lines]))
        return "site.npz", "--labels", "labels.csv"

    assert cli_json("monitor", "old", *patients(range(40)))["labelled"] == 30
    assert not cli_json("adapt", "old", *patients(range(10, 40)), "--out", "new")["kept_old_head"]
    # Of these, four trained the release, and ten are of the patients that trained the adaptation.
    assert cli_json("monitor", "new", *patients([*range(4), *range(130, 150)]))["labelled"] == 10
    copies = nudg.load("new").monitor(features + 1e-4, labels={row: labels[row] for row in range(30, 50)})
    assert copies.labelled == 10


def test_mistakes_are_refused_and_write_nothing(run):
    truth = site()
    names = [*truth][:20]
    site(name="few.npz", count=19)
    Path("mine").mkdir()
    Path("mine/notes.txt").write_text("mine")
    Path("twice.csv").write_text("path,label\nsite.npz[0],good\nsite.npz[0],crack\n")
    for words, cause in [
        ([], "--class-shares same"),
        (["--class-shares", "same", "--labels", table(truth, names)], "Leave out --class-shares"),
        (["--class-shares", "goood=0.9"], "Did you mean 'good'"),
        (["--class-shares", "good=0.9,=dent=0.5"], "add up to 1.4"),
        (["--class-shares", "good=98"], "0.9 or 90%"),
        (["--class-shares", "good=0.9,dent"], "takes `same`"),
        (["--class-shares", "same", "--out", run], "stays as it is"),
        (["--class-shares", "same", "--out", "mine"], "already holds other files"),
        (["--labels", "absent.csv"], "There is no file"),
        (["--labels", "twice.csv"], "more than one label"),
        (["--labels", table(truth, names[:1], "one.csv")], "all of one image"),
        (["--labels", table(dict.fromkeys(names, "7"), names, "numbers.csv")], "none of the model's classes"),
        (["--labels", table({"other.npz[1]": "good"}, ["other.npz[1]"], "other.csv")], "No row of other.csv"),
    ]:
        assert cause in refusal("adapt", run, "site.npz", *words)
    assert "needs 20 different" in refusal("adapt", run, "few.npz", "--class-shares", "same")
    shutil.copytree(run / "model", "bare", ignore=shutil.ignore_patterns("reference.*"))
    assert "repeat the `nudg train`" in refusal("adapt", "bare", "site.npz", "--labels", "labels.csv")
    assert not Path("runs").exists()


@pytest.mark.parametrize("method", ["mtl", "mdsdi"])
def test_any_network_can_be_adapted(run, method):
    np.savez("data.npz", **np.load(run.parent / "data.npz"), domains=np.arange(300) % 2)
    nudg.train("data.npz", method=method, steps=3, out="old")
    features, labels = draw(1)
    found = nudg.adapt("old", features, labels=dict(enumerate(labels[:40])))
    assert accuracy(found.model) > 0.85


def test_the_check_before_release(run):
    nudg.adapt(run, "site.npz", labels=picked(run, site(shares=(0.25,) * 4)), out="new")
    features, labels = draw(7, shares=(0.25,) * 4)
    np.savez("test.npz", features=features, labels=labels)
    found = cli_json("evaluate", "new", "test.npz", "--against", run)
    old, new, classes = answers(run, features), answers("new", features), found["confusion_matrix"]["classes"]
    assert found["confusion_matrix"]["counts"] == confusion_matrix(labels, new, labels=classes).tolist()
    expected = np.transpose(precision_recall_fscore_support(labels, new, labels=classes))[:, [0, 1, 3]]
    rows = [[found["classes"][name][key] for key in ("precision", "recall", "count")] for name in classes]
    assert np.array(rows) == pytest.approx(expected)
    interval = binomtest(int(sum(new == labels)), 300).proportion_ci(0.95, "wilson")
    assert (found["interval"]["low"], found["interval"]["high"]) == pytest.approx(tuple(interval), abs=1e-3)
    confidences = np.array([each.confidence for each in nudg.load("new").predict(features)])
    for row in found["thresholds"]:
        is_kept = confidences >= row["threshold"]
        assert (row["coverage"], row["accuracy"]) == pytest.approx(
            (is_kept.mean(), (new == labels)[is_kept].mean())
        )

    gain, difference = np.mean(new == labels) - np.mean(old == labels), found["difference"]
    assert 0 < difference["low"] < gain == pytest.approx(difference["mean"])
    assert {each["path"] for each in found["changed"]} == {
        f"test.npz[{row}]" for row in np.flatnonzero(old != new)
    }
    # The class that only one of them knows counts against the other, whichever is scored.
    assert cli_json("evaluate", run, "test.npz", "--against", "new")["difference"]["mean"] == pytest.approx(
        -gain
    )
    assert "The model is better" in cli("evaluate", "new", "test.npz", "--against", run).stdout
