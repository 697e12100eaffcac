"""Tables of labels as competitions, annotation tools and research code write them."""

import csv
import json
import re
import shlex

import openpyxl
import pytest
from layouts import expand, rows, said, summary, write
from samples import catalog_of, cli_json, refusal

IMAGES, IDS, NAMES = "images/x{1..6}.jpg", "x{1..6}", "x{1..6}.jpg"
# x1, x3 and x5 are cats.
PETS = {f"x{number}": ("dog", "cat")[number % 2] for number in range(1, 7)}


def tasks(choices):
    return json.dumps(
        [
            {
                "id": 1,
                "data": {"image": f"/data/upload/1/0a1b2c3d-{name}.jpg"},
                "annotations": [{"result": [{"value": {"choices": choices(label)}}]}],
            }
            for name, label in PETS.items()
        ]
    )


COCO = {
    "images": [{"id": name, "file_name": f"{name}.jpg", "width": 9} for name in PETS],
    "annotations": [
        {"image_id": name, "category_id": len(label) + (label == "cat")} for name, label in PETS.items()
    ],
    "categories": [{"id": 4, "name": "cat"}, {"id": 3, "name": "dog"}],
}
# A table's name and text, and any images that are not those of IMAGES.
TABLES = {
    "ids": ("labels.csv", rows("image_id,label", IDS, "cat dog")),
    "bare-names": ("train.csv", rows("filename,label", NAMES, "cat dog"), "train/x{1..6}.jpg"),
    "unusual-columns": ("labels.csv", rows("photo ref;animal", IDS, "cat dog", separator=";")),
    "title-and-unusual-columns": ("labels.csv", "Spring batch\n\n" + rows("ref,animal", IDS, "cat dog")),
    "pandas-index": ("labels.csv", rows(",file_name,class", "{0..5}", expand(NAMES), "cat dog")),
    "number-and-name": ("labels.csv", rows("image,class_id,class_name", IDS, "0 1", "cat dog")),
    "two-parts": (
        "metadata.csv",
        rows("image_id,dx,sex", IDS, "cat dog", "f f m"),
        "part_1/x{1..3}.jpg",
        "part_2/x{4..6}.jpg",
    ),
    "parts-twice": (
        "metadata.csv",
        rows("image_id,dx", IDS, "cat dog"),
        "<{HAM,ham}>_part_1/x{1..3}.jpg",
        "<{HAM,ham}>_part_2/x{4..6}.jpg",
    ),
    "chest-x-ray-14": (
        "Data_Entry.csv",
        rows("Image Index,Finding Labels", NAMES, "cat dog"),
        "images_001/images/x{1..3}.jpg",
        "images_002/images/x{4..6}.jpg",
    ),
    "one-hot": ("truth.csv", rows("image,cat,dog,UNK", IDS, "1.0 0.0", "0.0 1.0", "0.0")),
    "beside-masks": ("labels.csv", rows("id,label", IDS, "cat dog"), IMAGES, "masks/x{1..6}.png"),
    "converted-to-png": (
        "labels.csv",
        rows("path,label", "images/x{1..6}.dcm", "cat dog"),
        "images/x{1..6}.png",
    ),
    "other-case": ("labels.csv", rows("path,label", "Images/X{1..6}.JPG", "cat dog")),
    "another-machine": ("labels.csv", rows("path,label", r"C:\Users\ann\pets\x{1..6}.jpg", "cat dog")),
    "addresses": ("labels.csv", rows("image,label", "s3://pets/all/x{1..6}.jpg?v=1", "cat dog")),
    "same-ids-in-test": ("train.csv", rows("id,label", IDS, "cat dog"), "{train,test}/x{1..6}.jpg"),
    "a-neighbouring-folder": ("meta/labels.csv", rows("id,label", IDS, "cat dog")),
    "list": ("list.txt", rows("", IMAGES, "cat dog", separator=" ")),
    "list-with-spaces": (
        "list.txt",
        rows("", "my images/x{1..6}.jpg", "cat dog", separator=" "),
        "my images/x{1..6}.jpg",
    ),
    "list-of-ids": ("train.txt", rows("", IDS, "cat dog", separator=" ")),
    "list-with-a-header": ("list.txt", rows("path label", IMAGES, "cat dog", separator="  ")),
    "no-header": ("labels.csv", rows("", NAMES, "cat dog")),
    "ids-and-no-header": ("labels.csv", rows("", IDS, "cat dog")),
    "label-studio-csv": (
        "export.csv",
        rows(
            "image,annotator,choice,id,lead_time",
            "/data/upload/1/0a1b2c3d-x{1..6}.jpg",
            "1 1 2",
            "cat dog",
            "1 2 3 4 5 6",
            "1.5 2.5",
        ),
        "images/x{1..3}.jpg",
        "images/0a1b2c3d-x{4..6}.jpg",
    ),
    "label-studio-local": (
        "export.csv",
        rows("image,choice", "/data/local-files/?d=my%20pets/x{1..6}.jpg", "cat dog"),
        "my pets/x{1..6}.jpg",
    ),
    "label-studio-json": ("export.json", tasks(lambda label: [label])),
    "coco": ("annotations.json", json.dumps(COCO)),
    "a-label-for-each-name": (
        "labels.json",
        json.dumps({f"{name}.jpg": label for name, label in PETS.items()}),
    ),
    "imagefolder-jsonl": (
        "metadata.jsonl",
        "\n".join(
            json.dumps({"file_name": f"images/{name}.jpg", "label": label}) for name, label in PETS.items()
        ),
    ),
    "folders-of-places": (
        "labels.csv",
        rows("image,place,diagnosis", IDS, "a a a b b b", "cat dog"),
        "a/x{1..3}.jpg",
        "b/x{4..6}.jpg",
    ),
    "folders-of-patients": (
        "labels.csv",
        rows("image,animal", IDS, "cat dog"),
        "patient_1/x{1..3}.jpg",
        "patient_2/x{4..6}.jpg",
    ),
    "one-folder-and-an-unusual-column": (
        "trainLabels.csv",
        rows("image,level", IDS, "cat dog"),
        "train/x{1..6}.jpg",
    ),
    "corrected-labels": (
        "labels.csv",
        rows("image,label", IDS, "cat dog"),
        "cat/x{1..3}.jpg",
        "dog/x{4..6}.jpg",
    ),
}


def labels_of(data, **options):
    table = catalog_of(data, **options).table
    assert not any(re.search("mask|test", path) for path in table["path"])
    return dict(zip((re.search(r"x\d", path)[0] for path in table["path"]), table["label"], strict=True))


@pytest.mark.parametrize("name", TABLES)
def test_each_image_gets_its_label_from_the_table_or_its_folder(name):
    file, text, *images = TABLES[name]
    data = write({file: text}, *(images or [IMAGES]))
    assert labels_of(data / file) == labels_of(data) == PETS
    assert file in catalog_of(data).listing.describe()


def test_a_workbook_with_notes_a_title_and_numbers_for_ids():
    book = openpyxl.Workbook()
    book.active.append(["Labelled in May"])
    sheet = book.create_sheet("labels")
    for row in [["Spring batch"], [], ["Image", "Label"], [1, 7], [2, "n/a"], [], [3, 7]]:
        sheet.append(row)
    data = write("images/00{1..3}.jpg")
    book.save(data / "labels.xlsx")
    assert summary(data) == summary(data / "labels.xlsx") == "3: 7 n/a"
    book.copy_worksheet(sheet)
    book.save(data / "labels.xlsx")
    assert "'labels' and 'labels Copy'" in refusal("inspect", data / "labels.xlsx")
    (data / "labels.xlsx").write_text("path,label")
    assert "cannot be read as a workbook" in refusal("inspect", data / "labels.xlsx")


ONE_HOT = rows("filename, cat, dog", "{1..4}.jpg", "1 0", "0 1", separator=", ")
SPLIT = "8: cat dog | test 4 train 4"
# What is on disk, how it is read, and a name that the problems must mention.
FOLDERS = {
    "competition": (
        [
            "train_images/a{1..6}.png",
            "test_images/b{1..9}.png",
            {
                "train.csv": rows("id_code,diagnosis", "a{1..6}", "0 1 2"),
                "test.csv": rows("id_code", "b{1..9}"),
            },
            {"sample_submission.csv": rows("id_code,diagnosis", "b{1..9}", "0 1")},
        ],
        "6: 0 1 2",
        "test_images",
    ),
    "placeholders-for-test-labels": (
        [
            "{train,test}/{1..4}.png",
            {"train.csv": rows("id,label", "{1..4}", "a b"), "test.csv": rows("id,label", "{1..4}", "-1")},
        ],
        "4: a b",
        "test.csv",
    ),
    "roboflow": (
        [
            "{train,valid,test}/{1..4}.jpg",
            {f"{split}/_classes.csv": ONE_HOT for split in ("train", "valid", "test")},
        ],
        "12: cat dog | test 4 train 4 validation 4",
        "",
    ),
    "imagefolder": (
        [
            "{train,test}/{1..4}.jpg",
            {
                f"{at}/metadata.csv": rows("file_name,label", "{1..4}.jpg", "cat dog")
                for at in ("train", "test")
            },
        ],
        SPLIT,
        "",
    ),
    "a-list-for-each-split": (
        [
            "images/{1..8}.jpg",
            {
                "train.txt": rows("", "{1..4}.jpg", "cat dog", separator=" "),
                "test.txt": rows("", "{5..8}.jpg", "cat dog", separator=" "),
            },
        ],
        SPLIT,
        "",
    ),
    "the-whole-and-its-splits": (
        [
            "images/{1..8}.jpg",
            {
                f"{name}.csv": rows("id,label", ids, "cat dog")
                for name, ids in (("all", "{1..8}"), ("train", "{1..4}"), ("test", "{5..8}"))
            },
        ],
        SPLIT,
        "all.csv",
    ),
    "one-table-over-split-folders": (
        ["train/{1..4}.jpg", "test/{5..8}.jpg", {"labels.csv": rows("id,label", "{1..8}", "cat dog")}],
        SPLIT,
        "",
    ),
    "a-set-column": (
        [
            "images/{1..8}.jpg",
            {"labels.csv": rows("id,label,set", "{1..8}", "cat dog", "train train test test")},
        ],
        SPLIT,
        "",
    ),
    "a-table-in-each-domain": (
        [
            "{lab,shop}/images/{1..4}.jpg",
            {f"{at}/labels.csv": rows("id,label", "{1..4}", "cat dog") for at in ("lab", "shop")},
        ],
        "8: cat dog | in lab shop",
        "",
    ),
    "names-repeat-in-the-rows-folders": (
        [
            "{lab,shop}/{1,2}.jpg",
            {"labels.csv": rows("file,label,domain", "{1,2,1,2}.jpg", "cat dog", "lab lab shop shop")},
        ],
        "4: cat dog | in lab shop",
        "",
    ),
    "gtsrb": (
        [
            "Train/{0,1}/{a,b}.png",
            "{Test/0000,Meta/}{0,1}.png",
            {
                "Train.csv": rows("Path,ClassId,Width", "Train/{0,1}/{a,b}.png", "0 0 1 1", "30 31"),
                "Test.csv": rows("Path,ClassId,Width", "Test/0000{0,1}.png", "0 1", "30 31"),
                "Meta.csv": rows("Path,ClassId,ShapeId", "Meta/{0,1}.png", "0 1", "1"),
            },
        ],
        "6: 0 1 | test 2 train 4",
        "Meta",
    ),
    "isic-2019": (
        [
            IMAGES,
            {
                "GroundTruth.csv": rows("image,MEL,NV", IDS, "1 0", "0 1"),
                "Metadata.csv": rows("image,sex,lesion_id", IDS, "f m", "a a b"),
            },
        ],
        "6: MEL NV | 2 subjects",
        "lesion_id",
    ),
    "class-folders-and-domains-in-a-table": (
        [
            "{cat,dog}/{1,2}.jpg",
            {
                "metadata.csv": rows(
                    "file_name,label,domain", "{cat,dog}/{1,2}.jpg", "cat cat dog dog", "lab shop"
                )
            },
        ],
        "4: cat dog | in lab shop",
        "",
    ),
    "a-row-for-each-box": (
        [IMAGES, {"boxes.csv": rows("filename,class,xmin", "x{1,1,2,2}.jpg", "cat cat dog dog", "1 2 3 4")}],
        "2: cat dog",
        "no table gives a label to 4",
    ),
}


@pytest.mark.parametrize("name", FOLDERS)
def test_a_folder_is_read_through_its_tables(name):
    items, expected, named = FOLDERS[name]
    data = write(*items)
    assert summary(data) == expected
    assert named in said(data)


# A table, any other images than IMAGES, and what an offered answer gives.
QUESTIONS = {
    "two-usual-labels": (
        rows("image_name,diagnosis,target", IDS, "a b c", "0 1"),
        [],
        "--label-column target",
        ["0", "1"],
    ),
    "no-usual-label": (
        rows("image,animal,coat", IDS, "cat dog", "a b c"),
        [],
        "--label-column coat",
        ["a", "b", "c"],
    ),
    "one-hot-or-not": (
        rows("image,kind,f,m", IDS, "a b c", "1 0", "0 1"),
        [],
        "--label-column f,m",
        ["f", "m"],
    ),
    "attributes": (rows("image,hat,scarf", IDS, "1 1 0", "1 1 1 0"), [], "--label-column hat", ["0", "1"]),
    "two-sizes": (rows("image,label", IDS, "a b"), ["{large,small}/x{1..6}.jpg"], "small", ["a", "b"]),
    "two-eyes": (
        rows("left,right,label", "x{1..3}.jpg", expand("x{4..6}.jpg"), "a b"),
        [],
        "--path-column right",
        ["a", "b"],
    ),
}


@pytest.mark.parametrize("name", QUESTIONS)
@pytest.mark.parametrize("given", ["data", "data/labels.csv"])
def test_a_doubtful_table_is_a_question_whose_answers_work(name, given):
    text, images, answer, classes = QUESTIONS[name]
    write({"labels.csv": text}, *(images or [IMAGES]))
    offered = re.findall(r"^  (--\S+ \S+)", refusal("inspect", given), re.MULTILINE)
    (flag,) = (flag for flag in offered if flag.endswith(answer))
    assert cli_json("inspect", given, *shlex.split(flag))["classes"] == classes


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("a.csv", rows("path,label", IMAGES, "Haze Spot Haze|Spot")),
        ("a.csv", rows("path,label", IMAGES, ["Haze", "Spot", '"Haze, Spot"'])),
        ("a.csv", rows("image,labels", IDS, ["scab", "rust", "scab rust", "rot", "rot scab"])),
        (
            "a.csv",
            rows(
                "id,tags",
                IDS,
                ["clear primary", "haze primary", "clear primary water", "clear water", "haze primary water"],
            ),
        ),
        ("a.csv", rows("image,choice", IDS, ["cat", '"{""choices"": [""cat"", ""dog""]}"'])),
        ("a.csv", rows("image,cat,dog", IDS, "1 0 1 0 1 1", "0 1 0 1 0 1")),
        ("a.csv", rows("image,cat,dog", IDS, "1", "1 0")),
        ("a.csv", rows("image,label", "x{1,1,2,2,3}", "cat dog")),
        ("a.json", tasks(lambda label: [label, "pet"])),
    ],
    ids=range(9),
)
def test_several_labels_for_an_image_are_refused(file, text):
    assert "multi-label" in refusal("inspect", write(IMAGES, {file: text}) / file)


@pytest.mark.parametrize(
    "labels",
    [
        ["sea lion", "lion", "sea"],
        ["red pear", "red plum", "green pear", "green plum"],
        ['"crane, bird"', "crane"],
    ],
)
def test_a_label_of_several_words_is_one_label(labels):
    data = write(IMAGES, {"a.csv": rows("path,label", IMAGES, labels)})
    assert "several" not in said(data / "a.csv")


def test_rows_with_several_labels_can_be_excluded():
    data = write(IMAGES, {"a.csv": rows("path,label", IMAGES, "A B A|B")})
    assert summary(data, exclude_label=["A|B"]) == "4: A B"


def test_a_missing_file_is_not_replaced_by_its_namesake():
    data = write("train/{1..3}.jpg", "test/{1..4}.jpg")
    for cells in ("{1..4}", "/old/train/{1..4}.jpg"):
        write({"labels.csv": rows("id,label", cells, "cat dog")})
        assert list(catalog_of(data / "labels.csv").table["path"]) == expand("train/{1..3}.jpg")
        assert "missing" in said(data / "labels.csv", "warning")


def test_right_paths_stay_as_they_are_however_many_are_missing():
    data = write("{lab,shop}/1.jpg", {"a.csv": rows("path,label", "{lab,shop}/{1..3}.jpg", "a a a b b b")})
    assert summary(data / "a.csv") == "2: a b"


def test_tables_that_differ_are_a_question():
    data = write(IMAGES, {"ann.csv": rows("id,label", IDS, "a b"), "bo.csv": rows("id,label", IDS, "b a")})
    assert re.findall(r"^  \S+/(\S+)", refusal("inspect", data), re.MULTILINE) == ["ann.csv", "bo.csv"]


def test_images_far_from_their_table():
    write("x{1..6}.jpg", root="disk/scans")
    table = write({"labels.csv": rows("id,label", IDS, "cat dog")}, root="notes/may") / "labels.csv"
    assert "--image-root" in refusal("inspect", table)
    assert labels_of(table, image_root="disk") == labels_of(table.parent, image_root="disk/scans") == PETS
    assert "never writes" in refusal("inspect", table, "--image-root", "disk", "--out", "disk/sheet.png")


def test_a_table_that_matches_nothing_is_named_in_the_refusal():
    message = refusal("inspect", write(IMAGES, {"labels.csv": rows("id,label", "y{1..6}", "a b")}))
    assert "labels.csv" in message
    assert "'y1'" in message


def test_patches_by_patient_beside_a_table_that_names_none_are_a_question():
    table = rows("patient,node,tumor", "{1,1,2,2}", "0", "0 1")
    message = refusal("inspect", write("patches/patient_{1,2}_node_0/patch_#.png", {"metadata.csv": table}))
    assert "metadata.csv" in message
    assert "--layout class" in message


def test_a_slip_in_a_one_hot_column_is_named():
    data = write(IMAGES, {"a.csv": rows("image,cat,dog", IDS, "1 0 1 0 n/a 0", "0 1E+00")})
    assert "line 6: the one-hot column 'cat' holds 'n/a'" in refusal("inspect", data / "a.csv")


def test_a_table_of_dicom_files():
    data = write({"a.csv": rows("id,label", "{1,2}", "a b"), "scans/1.dcm": "", "scans/2.dcm": ""})
    assert "DICOM" in refusal("inspect", data / "a.csv")


def test_wilds_splits_keep_the_training_domains_rows_apart():
    data = write(
        "{1..10}.jpg",
        {"a.csv": rows("path,label,split", "{1..10}.jpg", "a b", "train id_val val id_test test")},
    )
    assert summary(data / "a.csv") == "10: a b | id_test 2 id_val 2 test 2 train 2 validation 2"


@pytest.mark.parametrize(
    ("column", "cells", "flag"),
    [
        ("Site ID", "1 1 2 3", "--domain-column 'Site ID'"),
        ("hospital", "a b", "--domain-column hospital"),
        ("patient_id", "1 2 3 4 5 6", None),
        ("patient_age", "30 30 40", None),
    ],
)
def test_a_column_that_should_have_a_role_is_pointed_out(column, cells, flag):
    data = write(IMAGES, {"a.csv": rows(f"path,label,{column}", IMAGES, "a b", cells)})
    assert re.findall(r"--\w+-column (?:'.*'|\w+)", said(data / "a.csv")) == [flag] * bool(flag)


def test_real_clothing_is_read_as_it_was_downloaded(real_data):
    excluded = ["Not sure", "Other", "Skip"]
    with (real_data("clothing") / "images.csv").open() as file:
        listed = [row for row in csv.DictReader(file) if row["label"] not in excluded]
    expected = {
        f"images/{row['image']}.jpg": (row["label"], row["sender_id"])
        for row in listed
        if (real_data("clothing") / f"images/{row['image']}.jpg").exists()
    }
    catalog = catalog_of(real_data("clothing"), columns={"domain": "sender_id"}, exclude_label=excluded)
    assert {row.path: (row.label, row.domain) for row in catalog.table.itertuples()} == expected
