"""Features as data, in a .npz or a Parquet file."""

import csv
import io
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from samples import assert_same_weights, catalog_of, cli, cli_json, read_json, refusal, weights
from signals import BRIEF, readings
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import nudg

FEATURES, LABELS, DOMAINS = readings()
NAMES = np.array(["low", "mid", "high"])[LABELS]


def write(name="x.npz", **changes):
    arrays = {"features": FEATURES, "labels": NAMES, "domains": DOMAINS} | changes
    np.savez(name, **{key: value for key, value in arrays.items() if value is not None})
    return name


def write_parquet(name="x.parquet", **changes):
    pd.DataFrame({"features": list(FEATURES), "label": NAMES, "domain": DOMAINS} | changes).to_parquet(name)
    return name


def test_inspect_counts_a_file_of_features():
    found = cli_json("inspect", write())
    assert (found["images"], found["classes"], found["problems"]) == (90, ["high", "low", "mid"], [])
    assert found["domains"]["b"] == {"high": 10, "low": 10, "mid": 10}
    assert cli("inspect", "x.npz").stdout.startswith("Read as rows of 6 features: domains a, b, c")


@pytest.mark.parametrize(
    ("saved", "columns"),
    [
        (write_parquet, None),
        (lambda: write("y.npz", features=np.asfortranarray(FEATURES, ">f8"), labels=NAMES.astype("S")), None),
        (lambda: write("y.npz", labels=None, Label=NAMES[:, None], notes=np.array([{}])), None),
        (
            lambda: write("y.npz", labels=None, domains=None, y=NAMES, site=DOMAINS),
            {"label": "y", "domain": "site"},
        ),
        (lambda: write_parquet(label=pd.Categorical(NAMES)), None),
    ],
)
def test_other_ways_to_save_it_are_the_same_data(saved, columns):
    assert catalog_of(saved(), columns=columns).fingerprint == catalog_of(write()).fingerprint


def with_value(value, dtype=np.float32):
    features = FEATURES.astype(dtype)
    features[7, 2] = value
    return features


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (lambda: write(features=with_value(np.nan)), "column 2 of row 7, counting from 0, is NaN"),
        (lambda: write(features=with_value(-np.inf)), "is infinite"),
        (lambda: write(features=with_value(1e300, float)), "too large for float32"),
        (lambda: write(features=np.array([[1.0], [1.0, 2.0]], object)), "pickled"),
        (lambda: write(labels=NAMES.astype(object)), "dtype=str"),
        (lambda: write(features=FEATURES[:, 0]), "the shape (90,)"),
        (lambda: write(features=FEATURES.astype(str)), "needs real numbers"),
        (lambda: write(labels=NAMES[:-1]), "one value for each of the 90 rows"),
        (lambda: write(labels=np.eye(3)[LABELS]), "the shape (90, 3)"),
        (lambda: write(labels=None), "--label-column"),
        (lambda: write(features=None, X=FEATURES), "only labels, domains, X"),
        (lambda: write(splits=np.repeat(["train", "spare"], 45)), "the split 'spare'"),
        (
            lambda: write_parquet(features=[*FEATURES[:-1], FEATURES[0, :4]]),
            "row 89 has 4 numbers, and most have 6",
        ),
        (lambda: write_parquet(features=[None, *FEATURES[1:]]), "row 0 has 0 numbers"),
        (lambda: write_parquet(features=[[1.0, None]] * 90), "is NaN"),
        (lambda: write_parquet(features=FEATURES[:, 0]), "a list of numbers"),
    ],
)
def test_a_fault_is_named(saved, cause):
    assert cause in refusal("train", saved())


def test_a_pickle_or_a_cut_file_is_refused_unopened():
    class Trap:
        def __reduce__(self):
            return Path.touch, (Path("sprung"),)

    Path("pickled.npz").write_bytes(pickle.dumps(Trap()))
    Path("cut.npz").write_bytes(Path(write()).read_bytes()[:-200])
    assert "not a whole .npz" in refusal("inspect", "pickled.npz")
    assert "not a whole .npz" in refusal("inspect", "cut.npz")
    assert "pickled" in refusal("inspect", write(labels=np.array([Trap()] * 90)))
    assert not Path("sprung").exists()


def test_a_row_without_a_label_is_left_out_and_shifts_nothing():
    labels = LABELS.astype(float)
    labels[3] = np.nan
    catalog = catalog_of(write(labels=labels), exclude_label=[2])
    assert "x.npz[3]" in [problem.path for problem in catalog.problems]
    stored = catalog.listing.examples[catalog.places]
    assert stored[:, :3].argmax(1).astype(str).tolist() == catalog.table["label"].tolist()


def test_small_features_count_as_much_as_large_ones_and_the_target_has_no_say():
    result = nudg.train(write(), target="c", out="run", steps=101, nu_delay=10)
    assert result.target_accuracy["c"] == 1
    nudg.train(
        write(features=FEATURES * np.where(DOMAINS == "c", 50, 1)[:, None]),
        target="c",
        out="other",
        steps=101,
        nu_delay=10,
    )
    assert_same_weights("run", "other")
    np.testing.assert_allclose(weights("run")["scaling.centre"], FEATURES[:60].mean(0), rtol=0.1)


def test_numbered_classes_keep_their_numbers():
    features, labels, domains = readings(count=48, classes=12)
    model = nudg.load(
        nudg.train(write(features=features, labels=labels, domains=domains), steps=101, method="erm").model
    )
    assert model.classes == [str(number) for number in range(12)]
    assert model(torch.from_numpy(features)).argmax(1).tolist() == labels.tolist()


def test_a_model_evaluates_predicts_and_exports_raw_features(photos):
    runtime = pytest.importorskip("onnxruntime")
    result = nudg.train(write(), target="c", out="run", **BRIEF)
    scored = cli_json("evaluate", "run", write_parquet(), "--target", "c")
    assert (scored["accuracy"], scored["trained_on"]) == (result.target_accuracy["c"], 0)

    paths = [f"clip{row}.wav" for row in range(90)]
    rows = list(
        csv.DictReader(io.StringIO(cli("predict", "run", write("new.npz", labels=None, paths=paths)).stdout))
    )
    assert [row["path"] for row in rows] == paths
    assert np.mean([row["label"] for row in rows[60:]] == NAMES[60:]) == scored["accuracy"]
    assert [found.label for found in nudg.load("run").predict(FEATURES)] == [row["label"] for row in rows]

    classes = cli_json("export", "run", "--out", "m.onnx")["classes"]
    (logits,) = runtime.InferenceSession("m.onnx").run(None, {"features": FEATURES})
    assert [classes[index] for index in logits.argmax(1)] == [row["label"] for row in rows]

    assert "has rows of 5" in refusal("predict", "run", write("narrow.npz", features=FEATURES[:, :5]))
    assert "no file of features" in refusal("predict", "run", photos)
    assert "the data is images" in refusal("evaluate", "run", photos)


def test_compare_and_fit_take_features():
    options = {"workers": 0, "method": "swad", **BRIEF}
    assert list(nudg.fit(write(), lr=1e-3, out="fit", **options).estimate["domains"]) == ["a", "b", "c"]
    table = nudg.compare("x.npz", methods=options.pop("method"), trials=1, **options)
    assert [row["target"] for row in table.rows] == ["a", "b", "c", "average"]
    assert " px" not in str(table)
    assert "image_size" not in read_json("fit/settings.json")["settings"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--method", "mixstyle"], "needs only features"),
        (["--method", "arm"], "needs the images"),
        (["--backbone", "resnet18"], "is for images"),
        (["--tune", "all"], "no backbone to tune"),
        (["--image-size", "64"], "applies to images"),
    ],
)
def test_what_needs_images_says_so(flags, cause):
    assert cause in refusal("train", write(), *flags)


def test_the_default_is_level_with_logistic_regression_on_drifting_sensors(real_data):
    data = np.load(file := real_data("gas-sensors.npz"))
    features, labels, held = data["features"], data["labels"], data["domains"] == "batch1"
    linear = make_pipeline(StandardScaler(), LogisticRegression(max_iter=300)).fit(
        features[~held], labels[~held]
    )
    assert nudg.train(file, target="batch1").target_accuracy["batch1"] >= linear.score(
        features[held], labels[held]
    )


def test_dates_name_their_domains_and_an_array_that_is_not_read_is_named():
    arrays = {"features": np.eye(4), "labels": [0, 1, 0, 1]}
    days = np.array(["2020-01-01", "2020-02-03"], "datetime64[ns]").repeat(2)
    np.savez("dated.npz", domains=days, **arrays)
    assert catalog_of("dated.npz").outline.domains == ("2020-01-01", "2020-02-03")
    np.savez("other.npz", envs=days, **arrays)
    assert "Not read: envs" in catalog_of("other.npz").listing.describe()
