"""All the images of a patient, lesion or video stay on one side of every split."""

import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from layouts import expand, rows, said, summary, write
from PIL import Image
from samples import TINY, catalog_of, picture, refusal, save

import nudg
from nudg.data.splits import split_catalog
from nudg.studies.probing import split_target

SUBJECT = {"columns": {"subject": "patient"}}
NONE = {"columns": {"subject": "none"}}
VISITS = "{lab,ward}/{0..9}{0..1}_{1..3}.png"


def visits(patient=lambda path: path[:-6], **more):
    """Two domains of 20 patients with three images each."""
    paths = expand(VISITS)
    labels = [("ill", "well")[int(path[-7])] for path in paths]
    columns = [[path.partition("/")[0] for path in paths], list(map(patient, paths)), *more.values()]
    table = rows(",".join(["path,label,domain,patient", *more]), VISITS, labels, *columns)
    return write(VISITS, {"visits.csv": table}) / "visits.csv"


def split(catalog, targets=(), trial=0, stratified=True):
    chosen = catalog.outline.choose(targets, [])
    return split_catalog(catalog, *chosen, trial=trial, holdout_fraction=0.2, stratified=stratified)


def subjects(catalog, *parts):
    return set(catalog.table["subject"].iloc[np.concatenate(parts)])


@pytest.mark.parametrize("stratified", [True, False])
def test_no_split_divides_a_subject(stratified):
    data = visits()
    catalog, blind = catalog_of(data, **SUBJECT), catalog_of(data, **NONE)
    assert catalog.fingerprint != blind.fingerprint
    splits = split(catalog, ["ward"], stratified=stratified)
    held = subjects(catalog, splits.validation["lab"])
    assert (len(held), len(splits.validation["lab"])) == (4, 12)
    assert not held & subjects(catalog, splits.train["lab"])
    if not stratified:
        assert not subjects(catalog, splits.oracle["ward"]) & subjects(catalog, splits.target["ward"])
    leaky = split(blind, ["ward"], stratified=stratified)
    assert subjects(catalog, leaky.validation["lab"]) & subjects(catalog, leaky.train["lab"])


def test_the_probe_keeps_subjects_whole():
    catalog = catalog_of(visits(), **SUBJECT)
    parts = split_target(catalog, split(catalog, ["ward"]), "ward", 0)
    assert sum(len(subjects(catalog, part)) for part in parts) == 20


def test_a_copy_ties_two_subjects_together():
    data = visits()
    shutil.copy("data/lab/00_1.png", "data/lab/10_1.png")
    catalog = catalog_of(data, **SUBJECT)
    held = [subjects(catalog, split(catalog, trial=trial).validation["lab"]) for trial in range(20)]
    assert {len(found & {"lab/00", "lab/10"}) for found in held} == {0, 2}


def test_subjects_that_are_in_every_domain_are_reported_and_still_kept_whole():
    data = visits(patient=lambda path: path[-8:-6])
    assert "20 subjects are in more than one domain" in said(data, "warning", **SUBJECT)
    splits = split(catalog := catalog_of(data, **SUBJECT))
    held = subjects(catalog, *splits.validation.values())
    assert len(held) == 4
    assert not held & subjects(catalog, *splits.train.values())


def test_a_subject_that_the_given_splits_divide_is_reported():
    data = visits(split="train train test")
    assert "40 subjects are in more than one split" in said(data, "warning", **SUBJECT)


def test_an_image_without_a_subject_stands_alone():
    catalog = catalog_of(visits(patient=lambda path: "" if "lab" in path else path[:-6]), **SUBJECT)
    assert (len(catalog), catalog.table["cluster"].nunique()) == (120, 80)


def test_one_subject_in_each_class_cannot_be_validated():
    data = write("ill/patient_1/{1..4}.png", "well/patient_2/{1..4}.png")
    assert "too small to validate" in said(data, "note")


@pytest.mark.parametrize("labels", ["folders", "table"])
def test_subjects_may_be_in_a_table_of_their_own(labels):
    table = {"patients.csv": rows("image,patient,sex", "x{1..6}", "a a b c c d", "f m")}
    if labels == "folders":
        data = write("ill/x{1..3}.png", "well/x{4..6}.png", table)
    else:
        data = write("images/x{1..6}.png", table, {"truth.csv": rows("id,label", "x{1..6}", "ill well")})
    assert summary(data) == summary(data, **SUBJECT) == "6: ill well | 4 subjects"
    assert "patients.csv" not in said(data)


VIEWS = "{00..23}.png"
PATIENTS = [number // 3 for number in range(24)]


def views(**columns):
    """Eight patients with three images each."""
    labels = [("ill", "well")[patient % 2] for patient in PATIENTS]
    table = rows(
        ",".join(["path,label", *columns]), VIEWS, labels, *([*map(str, it)] for it in columns.values())
    )
    return write(VIEWS, {"views.csv": table}) / "views.csv"


def units(data, **options):
    return pd.factorize(catalog_of(data, **options).table["cluster"])[0].tolist()


@pytest.mark.parametrize(
    "title",
    ["patient_id", "Patient ID", "subject", "anon_patient_id", "StudyInstanceUID", "animal_id", "videos"],
)
def test_a_repeated_column_is_the_subject_without_a_flag(title):
    data = views(**{title: PATIENTS})
    assert units(data) == units(data.parent) == PATIENTS
    assert f"subjects 0, 1 and 6 more (from {title})" in catalog_of(data).listing.describe()
    assert said(data, "warning") == ""
    assert units(data, **NONE) == list(range(24))


@pytest.mark.parametrize(
    "columns",
    [
        {"subject": [("sick", "fit")[patient % 2] for patient in PATIENTS]},
        {"person_id": [patient % 2 for patient in PATIENTS]},
        {"scan": ["CT", "MRI", "PET"] * 8},
        {"patient_age": PATIENTS},
        {"animal": PATIENTS},
        {"patient_id": range(24)},
        {"patient_id": PATIENTS, "domain": PATIENTS},
    ],
)
def test_a_topic_or_what_another_column_says_is_no_subject(columns):
    assert not catalog_of(views(**columns)).outline.has_subjects


def test_every_such_column_counts():
    patients = [patient if patient < 4 else "" for patient in PATIENTS]
    lesions = [f"L{2 * patient + (row % 3 == 2 and patient < 4)}" for row, patient in enumerate(PATIENTS)]
    assert units(views(lesion_id=lesions, patient_id=patients)) == PATIENTS


@pytest.mark.parametrize("other", [{"scan_no": [1, 2, 3] * 8}, {"study_id": [1] * 12 + [2] * 12}])
def test_a_count_within_each_patient_or_a_few_trials_join_no_patients(other):
    assert units(views(**other, patient_id=PATIENTS)) == PATIENTS


@pytest.mark.parametrize("marker", ["NA", "n/a", "#N/A", "Unknown", "-", "?", "-1", "0", "9999", "unbekannt"])
@pytest.mark.parametrize("options", [{}, SUBJECT])
def test_a_marker_of_a_missing_value_joins_no_strangers(marker, options):
    patients = [f"{1 + row // 2}" for row in range(14)] + [marker] * 10
    assert units(views(patient=patients), **options) == [*np.arange(14) // 2, *range(7, 17)]


def test_arrays_and_parquet_columns_are_subjects_too():
    features, labels = np.random.default_rng(0).normal(size=(24, 16)), np.array(PATIENTS) % 2
    np.savez("x.npz", features=features, labels=labels, patient_ids=PATIENTS, patients=range(8))
    table = pd.DataFrame({"label": labels, "PatientID": PATIENTS})
    table.assign(features=list(features)).to_parquet("features.parquet")
    files = [io.BytesIO() for _ in PATIENTS]
    for seed, file in enumerate(files):
        picture(seed).save(file, "PNG")
    table.assign(image=[file.getvalue() for file in files]).to_parquet("images.parquet")
    for data in ("x.npz", "features.parquet", "images.parquet"):
        assert (units(data), units(data, **NONE)) == (PATIENTS, list(range(24)))
        assert "Not read: PatientID" not in catalog_of(data).listing.describe()


def test_subjects_that_cannot_be_opened_are_not_passed_over():
    arrays = {"features": np.eye(24), "labels": np.arange(24) % 2, "patient_id": np.array(PATIENTS, object)}
    np.savez("x.npz", **arrays)
    assert "--subject-column none" in refusal("train", "x.npz")
    assert summary("x.npz", **NONE) == "24: 0 1"


def test_a_released_run_keeps_its_fingerprint_and_splits():
    before = catalog_of(views())
    now = catalog_of(views(patient_id=PATIENTS))
    released = now.without_safeguards
    assert (now.fingerprint, released.outline) == (before.fingerprint, before.outline)
    assert split(released).validation["all"].tolist() == split(before).validation["all"].tolist()
    assert split(now).validation["all"].tolist() != split(before).validation["all"].tolist()
    # Or else a run without subjects would pass for a finished one with them.
    assert catalog_of(views(patient_id=PATIENTS), **NONE).fingerprint != now.fingerprint


def test_coin_toss_labels_of_unnamed_patients_validate_at_chance():
    random, lines = np.random.default_rng(0), ["path,label,patient_id"]
    for patient, label in enumerate(random.choice(["ill", "well"], 60)):
        for view in range(4):
            # Too unlike to be copies, and enough alike to be recognised.
            image = Image.blend(picture(patient, spread=170), picture([patient, view, 1], spread=170), 0.3)
            lines.append(f"{save(image, Path(f'images/{patient}_{view}.png'))},{label},P{patient}")
    Path("images.csv").write_text("\n".join(lines))
    settings = TINY | {"method": "erm", "augment": "none", "steps": 100, "eval_every": 50, "batch_size": 32}
    honest = nudg.train("images.csv", holdout_fraction=0.4, **settings)
    leaky = nudg.train("images.csv", holdout_fraction=0.4, **settings, **NONE)
    assert honest.validation_accuracy < 0.75 < leaky.validation_accuracy
