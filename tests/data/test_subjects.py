"""All the images of a patient, lesion or video stay on one side of every split."""

import shutil

import numpy as np
import pytest
from layouts import expand, rows, said, summary, write
from samples import catalog_of

from nudg.data.splits import split_catalog
from nudg.studies.probing import split_target

SUBJECT = {"columns": {"subject": "patient"}}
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
    catalog, blind = catalog_of(data, **SUBJECT), catalog_of(data)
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
    assert sum(len(subjects(catalog, part)) for part in (parts.train, parts.validation, parts.scored)) == 20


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
    assert "too small to validate" in said(data, "warning")


@pytest.mark.parametrize("labels", ["folders", "table"])
def test_subjects_may_be_in_a_table_of_their_own(labels):
    table = {"patients.csv": rows("image,patient,sex", "x{1..6}", "a a b c c d", "f m")}
    if labels == "folders":
        data = write("ill/x{1..3}.png", "well/x{4..6}.png", table)
    else:
        data = write("images/x{1..6}.png", table, {"truth.csv": rows("id,label", "x{1..6}", "ill well")})
    assert "--subject-column patient" in said(data, "warning")
    assert summary(data, **SUBJECT) == "6: ill well | 4 subjects"
    assert "--subject-column" not in said(data, **SUBJECT)
