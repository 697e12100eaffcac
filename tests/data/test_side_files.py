"""Labels and splits that are beside the images, or in their names, are read or asked about."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import yaml
from layouts import expand, rows, write
from samples import cli, cli_json
from samples import flags as tiny

from nudg.base.errors import UsageError
from nudg.data.loading import DataSpec, checked_listing
from nudg.data.sources.tables.documents import read_tree
from nudg.data.sources.tables.locating import ImageIndex

# Two shoots, whose folders would pass for classes.
SHOOTS = ["morning/x{1..6}.jpg", "evening/x{7..12}.jpg"]
PATHS = [path for pattern in SHOOTS for path in expand(pattern)]
THINGS = ["bowl", "kettle", "spoon"]
TRUTH = {f"x{number + 1}": THINGS[number % 3] for number in range(12)}
EACH = [(path, Path(path).stem, TRUTH[Path(path).stem]) for path in PATHS]
CLASSES = ["bowl/x{1,4,7,10}.jpg", "kettle/x{2,5,8,11}.jpg", "spoon/x{3,6,9,12}.jpg"]
HELD_OUT = {"x10", "x11", "x12"}


def listing_of(data, *flags):
    """`flags` are written as on the command line."""
    words = [piece for flag in flags for word in shlex.split(flag) for piece in word.split("=", 1)]
    given = dict(zip(words[::2], words[1::2], strict=True))
    columns = {flag[2:-7]: name for flag, name in given.items() if flag.endswith("-column")}
    options = {"layout": given.get("--layout"), "exclude_label": given.get("--exclude-label")}
    return checked_listing(DataSpec.of(data, columns=columns, **options))[0]


def column_of(listing, column="label"):
    names = [re.search(r"x\d+", path)[0] for path in listing.table["path"]]
    assert len(names) == len(set(names))
    return dict(zip(names, listing.table[column], strict=True))


def question(data, *flags):
    with pytest.raises(UsageError) as caught:
        listing_of(data, *flags)
    return str(caught.value)


def offered(message):
    return re.findall(r"^  (--\S+ (?:'.*?'|\S+))", message, re.MULTILINE)


def lines(each):
    return "".join(f"{line}\n" for line in each)


def table(header, cells):
    return lines([header, *(",".join(map(str, cells(*each))) for each in EACH)])


def as_json(name, content):
    return {name: json.dumps(content)}


def sidecars(name, text):
    return {name.format(path=path[:-4], stem=stem): text(label) for path, stem, label in EACH}


def voc(label):
    box = f"<object><name>{label}</name><pose>Left</pose><bndbox><xmin>1</xmin></bndbox></object>"
    return f"<annotation><path>C:/old.jpg</path><size><width>9</width></size>{box}{box}</annotation>"


def yolo(label):
    return f"{THINGS.index(label)} 0.5 0.5 0.2 1e-1\n" * 2


def studio(annotations, image="/data/upload/1/0a1b2c3d-{}.jpg"):
    tasks = [
        {"data": {"image": image.format(stem)}, "annotations": annotations(label)} for _, stem, label in EACH
    ]
    return as_json("export.json", tasks)


def chose(label, control="kind", **more):
    return {"result": [{"from_name": control, "value": {"choices": [label]}}], **more}


def other(label):
    return THINGS[THINGS.index(label) - 1]


NUMBERED = {"train.csv": table("id,label", lambda path, stem, label: (stem, THINGS.index(label)))}
LABELS = {
    "cvat": {
        "annotations.xml": "<annotations><version>1.1</version><meta><labels><label><name>bowl</name></label>"
        + "</labels></meta>"
        + "".join(
            f'<image id="1" name="{it}"><tag label="{label}" source="a"/></image>' for it, _, label in EACH
        )
        + "</annotations>"
    },
    "voc": sidecars("Annotations/{stem}.xml", voc),
    "voc-with-lists-for-each-class": sidecars("Annotations/{stem}.xml", voc)
    | {f"Main/{it}_train.txt": lines(f"{x} {1 if TRUTH[x] == it else -1}" for x in TRUTH) for it in THINGS},
    "yolo": sidecars("labels/{path}.txt", yolo) | {"data.yaml": f"nc: 3\nnames: {THINGS}"},
    "yolo-and-voc": sidecars("{path}.txt", yolo) | sidecars("{path}.xml", voc),
    "darknet": sidecars("{path}.txt", yolo) | {"obj.names": lines(THINGS)},
    "labelme-flags": sidecars(
        "{path}.json", lambda label: json.dumps({"flags": {it: it == label for it in THINGS}, "shapes": []})
    ),
    "labelme-shapes": sidecars(
        "{path}.json",
        lambda label: json.dumps({"flags": {}, "shapes": [{"label": label, "points": [[1, 2]]}]}),
    ),
    "supervisely": sidecars("ann/{stem}.jpg.json", lambda label: json.dumps({"tags": [{"name": label}]})),
    "a-table-for-each-image": sidecars("{path}.csv", lambda label: f"class,x\n{label},1\n{label},2"),
    "a-word-in-each-file": sidecars("{path}.txt", str),
    "nested-lines": {
        "output.manifest": lines(
            json.dumps(
                {
                    "source-ref": f"s3://b/{path}",
                    "job": THINGS.index(label),
                    "job-metadata": {"class-name": label},
                }
            )
            for path, _, label in EACH
        )
    },
    "create-ml": as_json("a.json", [{"image": path, "annotations": [{"label": it}]} for path, _, it in EACH]),
    "via": as_json(
        "via.json",
        {f"{x}.jpg9": {"filename": f"{x}.jpg", "file_attributes": {"class": it}} for _, x, it in EACH},
    ),
    "files-of-each-class": as_json(
        "labels.json", {it: [x for x in TRUTH if TRUTH[x] == it] for it in THINGS}
    ),
    "columns": as_json("a.json", {"file": PATHS, "label": [*TRUTH.values()]}),
    "yaml": {
        "a.yaml": yaml.dump({"version": 1, "items": [{"file": it, "class": label} for it, _, label in EACH]})
    },
    "lists-in-one-file": as_json(
        "a.json",
        {
            "images": [{"id": x[1:], "file": path} for path, x, _ in EACH],
            "answers": [{"image_id": x[1:], "label": it} for _, x, it in EACH],
        },
    ),
    "classes-in-the-same-file": as_json(
        "labels.json", {"classes": THINGS, "labels": {x: THINGS.index(it) for x, it in TRUTH.items()}}
    ),
    "joined-by-id": {
        "media.csv": table(
            "mediaID,deploymentID,filePath", lambda path, stem, _: (f"m{stem}", path[0], path)
        ),
        "seen.csv": table("deploymentID,mediaID,scientificName", lambda path, x, it: (path[0], f"m{x}", it)),
    },
    "joined-without-headers": {
        "images.txt": lines(f"{stem[1:]} {path}" for path, stem, _ in EACH),
        "image_class_labels.txt": lines(
            f"{x[1:]} {THINGS.index(it) + 1}" for x, it in reversed(TRUTH.items())
        ),
        "classes.txt": "1 bowl\n2 kettle\n3 spoon\n",
    },
    "joined-past-a-row-number": {
        "images.csv": table("id,file", lambda path, stem, _: (stem[1:], path)),
        "notes.csv": table("id,image_id,class", lambda _, x, it: (13 - int(x[1:]), x[1:], it)),
    },
    "names-on-lines": NUMBERED | {"classes.txt": lines(THINGS)},
    "names-by-number": NUMBERED | as_json("label_num_to_disease_map.json", dict(enumerate(THINGS))),
    "numbers-by-name": NUMBERED | {"labels.csv": "name,id\nspoon,2\nbowl,0\nkettle,1\n"},
    "names-from-one": {
        "train.csv": table("id,label", lambda path, stem, label: (stem, THINGS.index(label) + 1)),
        "labels.txt": lines(THINGS),
    },
    "a-row-for-each-vote": {
        "a.csv": "image,worker_id,label\n"
        + lines(f"{x},{who},{it if who else other(it)}" for x, it in TRUTH.items() for who in range(3))
    },
    "a-column-for-each-vote": {
        "a.csv": table("image,rater_1,rater_2,rater_3", lambda _, stem, it: (stem, other(it), it, it))
    },
    "votes-in-a-record": as_json(
        "a.json", [{"file": x, "votes": [other(it), it, it]} for x, it in TRUTH.items()]
    ),
    "label-studio-votes": studio(lambda it: [chose(other(it)), chose(it), chose(it)]),
    "label-studio-skipped": studio(lambda it: [chose(other(it), was_cancelled=True), chose(it)]),
    "label-studio-taxonomy": studio(lambda it: [{"result": [{"value": {"taxonomy": [["kitchen", it]]}}]}]),
    "label-studio-relation": studio(lambda it: [{"result": [{"type": "relation"}, *chose(it)["result"]]}]),
    "label-studio-taxonomy-in-csv": {
        "a.csv": table("image,label", lambda _, x, it: (x, f'"[{{""taxonomy"":[[""kitchen"",""{it}""]]}}]"'))
    },
    "a-fence": {"a.csv": f"```csv\n{table('path,label', lambda path, _, it: (path, it))}```\n"},
    "markdown": {
        "a.txt": lines(["|path|label|", "|---|:-:|", *(f"| {path} | {it} |" for path, _, it in EACH)])
    },
}


@pytest.mark.parametrize("name", LABELS)
def test_labels_beside_the_images_beat_the_folders(name):
    listing = listing_of(write(*SHOOTS, LABELS[name]))
    assert column_of(listing) == TRUTH
    assert not [problem for problem in listing.problems if problem.kind in ("incomplete-row", "missing")]


@pytest.mark.parametrize(("name", "file"), [("joined-by-id", "media.csv"), ("names-on-lines", "train.csv")])
def test_a_manifest_is_read_with_the_files_beside_it(name, file):
    assert column_of(listing_of(write(*SHOOTS, LABELS[name]) / file)) == TRUTH


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("disease", lambda it: [it]),
        ("bowl,kettle,spoon", lambda it: [int(it == name) for name in THINGS]),
        ("rater_1,rater_2", lambda it: [it, it]),
    ],
)
def test_a_manifest_with_labels_takes_no_other_files(header, cells):
    own = table(f"image_id,{header}", lambda _, x, it: (x, *cells(it)))
    answers = table("image_id,label", lambda _, x, it: (x, other(it)))
    data = write(*SHOOTS, {"train.csv": own, "output.csv": answers})
    assert column_of(listing_of(data / "train.csv")) == TRUTH


@pytest.mark.parametrize("key", ["image_id", "record_id"])
def test_a_folder_with_a_second_answer_for_its_images_asks(key):
    own = table("image_id,record_id,disease", lambda _, x, it: (x, f"r{x}", it))
    answers = table(f"{key},label", lambda _, x, it: (x if key == "image_id" else f"r{x}", other(it)))
    assert "train.csv" in question(write(*SHOOTS, {"train.csv": own, "output.csv": answers}))


def test_yaml_aliases_are_read_unless_they_multiply():
    levels = ["a0: &a0 [x, x]", *(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]" for n in range(16))]
    data = write(*SHOOTS, {"few.yaml": lines(levels[:2]), "labels.yaml": lines(levels)})
    assert read_tree(data / "few.yaml")["a1"] == [["x", "x"]] * 2
    assert "YAML aliases" in question(data)


def test_every_stem_of_many_images_can_be_looked_up():
    index = ImageIndex(Path(), {(str(n),): [f"X{n}.jpg"] for n in range(0, 100_000, 2)})
    assert [n for n in range(100_000) if index.has_stem(f"x{n}")] == [*range(0, 100_000, 2)]


@pytest.mark.parametrize(
    "files",
    [
        {"labels.csv": NUMBERED["train.csv"]},
        NUMBERED | {"imagenet_classes.txt": lines(f"thing {letter}" for letter in "abcdefghijklmnopq")},
    ],
)
def test_another_list_names_no_classes(files):
    assert set(listing_of(write(*SHOOTS, files)).table["label"]) == {"0", "1", "2"}


def test_many_sidecars_with_their_list_of_classes_among_them():
    boxes = {f"a/x{number}.txt": yolo(THINGS[number % 3]) for number in range(210)}
    for name in boxes:
        write({name.replace(".txt", ".jpg"): ""})
    listing = listing_of(write(boxes, {"a/classes.txt": lines(THINGS)}))
    assert column_of(listing) == {f"x{number}": THINGS[number % 3] for number in range(210)}


def test_label_studio_renames_uploads_and_may_have_two_controls():
    both = studio(
        lambda it: [{"result": chose(it)["result"] + chose("ab"[it == "bowl"], "light")["result"]}],
        "/data/upload/1/0a1b2c3d-my_{}_2.jpg",
    )
    data = write(*(f"images/my {stem} (2).jpg" for stem in TRUTH), both) / "export.json"
    assert offered(question(data)) == ["--label-column kind", "--label-column light"]
    assert column_of(listing_of(data, "--label-column kind")) == TRUTH


# Each is a question that names this, and whose first answer gives the true labels, if it has that one.
DOUBTS = {
    "an-unusual-column": ({"a.csv": table("file,thing", lambda path, _, it: (path, it))}, "a.csv", True),
    "an-unusual-key": (sidecars("{path}.json", lambda it: json.dumps({"thing": it})), "*.json", True),
    "annotators-by-name": (
        {"a.csv": table("file,ann,bo,cy", lambda path, _, it: (path, other(it), it, it))},
        "a.csv",
        False,
    ),
    "a-list-for-each-class": (
        {f"lists/{it}.txt": lines(path for path, _, label in EACH if label == it) for it in THINGS},
        "lists/",
        True,
    ),
    "a-question-and-its-answer": (
        as_json(
            "a.json",
            [{"file": x, "classifications": [{"name": "kind", "radio": it}]} for x, it in TRUTH.items()],
        ),
        "a.json",
        True,
    ),
    "no-suffix": ({"LABELS": lines(f"{path} {it}" for path, _, it in EACH)}, "LABELS", False),
    "a-few-images": ({"a.csv": rows("file,label", "x{1..4}", "bowl kettle")}, "a.csv", False),
    "matlab": ({"imagelabels.mat": "MATLAB 5.0"}, "imagelabels.mat", False),
    "matlab-for-each-image": (sidecars("annotations/{stem}.mat", lambda _: "MATLAB"), ".mat", False),
    "a-database": ({"project.sqlite": "SQLite\0" + "\0".join(PATHS)}, "project.sqlite", False),
    "broken-xml": ({"annotations.xml": "<annotations><image"}, "annotations.xml", False),
    "other-ids": ({"labels.csv": rows("id,label", "y{1..6}", "bowl kettle")}, "labels.csv", False),
    "labels-in-order": ({"labels.txt": lines(TRUTH.values())}, "labels.txt", False),
}


@pytest.mark.parametrize("name", DOUBTS)
def test_what_may_be_labels_is_never_passed_over(name):
    files, named, is_readable = DOUBTS[name]
    message = question(data := write(*SHOOTS, files))
    assert named in message
    assert set(listing_of(data, offered(message)[-1]).table["label"]) == {"morning", "evening"}
    if is_readable:
        assert column_of(listing_of(data, offered(message)[0])) == TRUTH


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("ann,bo,cy", lambda it: [other(it), it, it]),
        ("bowl,kettle,spoon", lambda it: [{it: 6, other(it): 3}.get(name, 1) for name in THINGS]),
    ],
)
def test_several_columns_may_be_votes_or_their_counts(header, cells):
    data = write(*SHOOTS, {"a.csv": table(f"file,{header}", lambda path, _, it: (path, *cells(it)))})
    assert column_of(listing_of(data, f"--label-column {header}")) == TRUTH


def test_a_tie_is_left_out_and_named():
    listing = listing_of(write(*SHOOTS, studio(lambda it: [chose(it), chose(it.replace("bowl", "spoon"))])))
    assert set(listing.table["label"]) == {"kettle", "spoon"}
    assert "tied on 4 images" in " ".join(str(it) for it in listing.problems if it.severity == "warning")


def in_classes(header, cells):
    return lines(
        [header, *(",".join([f"{it}/{x}.jpg", *map(str, cells(int(x[1:])))]) for x, it in TRUTH.items())]
    )


def beside_each(suffix, text):
    return {f"{it}/{x}{suffix}": text(int(x[1:]), it) for x, it in TRUTH.items()}


HARMLESS = {
    "notes": {"README.md": "See bowl/x1.jpg", "LICENSE.txt": "MIT", "notes.txt": "x1.jpg, x2.jpg: blurred"},
    "class-lists": {"classes.txt": lines(THINGS), "labels.txt": "Bowl\nKettle\nSpoon", "labels.csv": ""},
    "descriptions": {"labels.csv": "class,about\nbowl,round\nkettle,hot\nspoon,small\n"},
    "credits": {"credits.csv": in_classes("file,who", lambda n: ["ann" if n % 2 else "bo"])},
    "facts": {
        "metadata.csv": in_classes(
            "file,license,width,photographer", lambda n: ["ab"[n % 2], n % 2, "cd"[n % 2]]
        )
    },
    "checksums": {"md5sums.txt": lines(f"{x * 8}  {it}/{x}.jpg" for x, it in TRUTH.items())},
    "captions": beside_each(".txt", lambda n, it: f"a {it}, number {n}"),
    "exif": beside_each(
        ".json", lambda n, it: json.dumps({"iso": n % 2, "Model": "ab"[n % 2], "flash": {"on": n % 2 == 0}})
    ),
    "boxes-that-agree": beside_each(".xml", lambda n, it: voc(it)),
    "a-trainers-files": {
        "train_config.yaml": "lr: 1",
        "test_results.csv": in_classes("file,ms", lambda n: [n]),
    }
    | {
        "train.py": "",
        "label_encoder.pkl": "x",
        "train_log.txt": "1 0.5",
        "dataset-metadata.json": '{"id": "a"}',
    },
    "patients": {"a.csv": in_classes("file,patient,sex", lambda n: [n // 2, "fm"[n % 2]])},
    "thumbnails": {"bowl/Thumbs.db": "\0".join(f"{x}.jpg" for x in TRUTH), "LICENSE": "MIT"},
    "predictions": {
        "out.csv": in_classes("filename,predicted,confidence", lambda n: [THINGS[n % 2], n % 2]),
        "ours.csv": in_classes("path,label,confidence,error", lambda n: [THINGS[n % 2], 0.5, ""]),
    }
    | as_json(
        "ours.json",
        {
            "predictions": [
                {"path": x, "label": other(it), "confidence": 1, "error": None} for x, it in TRUTH.items()
            ]
        },
    ),
    "a-list-of-all": {"train.txt": lines(TRUTH)},
}


@pytest.mark.parametrize("name", HARMLESS)
def test_harmless_files_raise_no_question(name):
    listing = listing_of(write(*CLASSES, HARMLESS[name]))
    assert column_of(listing) == TRUTH
    assert not listing.table["split"].any()


@pytest.mark.parametrize(
    "name", ["{IMG,DSC}_#", "#_{left,right}", "{flickr,pixabay}_#", "{A,B}#", "{day,night}_#", "cam_{a,b}_#"]
)
def test_ordinary_file_names_raise_no_question(name):
    assert len(listing_of(write(*[f"{{cat,dog}}/{name}.jpg"] * 3)).table) == 12


@pytest.mark.parametrize("folder", ["{north,south}/", "images/", ""])
@pytest.mark.parametrize("name", ["{cat,big_dog}.#", "#_{cat,big_dog}", "IMG_#_{cat,big_dog}_#"])
def test_labels_in_file_names_are_a_question_whose_answer_works(folder, name):
    message = question(data := write(*[f"{folder}{name}.jpg"] * 3))
    assert "file names" in message
    found = listing_of(data, offered(message)[0]).table
    assert found["label"].tolist() == ["cat" if "cat" in path else "big_dog" for path in found["path"]]
    assert found["domain"].nunique() == len(expand(folder))


def test_a_pattern_may_give_any_role_and_keeps_the_folders_splits():
    data = write("{train,val}/p{1,2}-{cat,dog}-9.jpg", "train/cover.jpg")
    found = listing_of(data, "--layout '{subject}_{class}_#'").table.set_index("path")
    assert found.loc["val/p2-dog-9.jpg", ["subject", "label", "split"]].tolist() == [
        "p2",
        "dog",
        "validation",
    ]
    assert len(found) == 8
    assert "fits none" in question(data, "--layout '#{class}'")


def held(stem):
    return stem in HELD_OUT


TRAIN, TEST = ([x for x in TRUTH if held(x) == side] for side in (False, True))
SPLITS = {
    "lists": {"meta/train.txt": lines(f"{TRUTH[x]}/{x}" for x in TRAIN), "meta/test.txt": lines(TEST)},
    "one-list": {"TestImages.txt": lines(f"{TRUTH[x]}/{x}.jpg" for x in TEST)},
    "the-whole-and-a-part": {"trainval.txt": lines(TRUTH), "test.txt": lines(TEST)},
    "lists-with-numbers": {
        f"{name}_list.txt": lines(f"{TRUTH[x]}/{x}.jpg {THINGS.index(TRUTH[x])}" for x in part)
        for name, part in (("train", TRAIN), ("test", TEST))
    },
    "named-for-the-data": {"kitchen_train.txt": lines(TRAIN), "kitchen_test.txt": lines(TEST)},
    "a-selection-beside-them": {"test.txt": lines(TEST), "test_hard.txt": lines(TEST[:2])},
    "among-a-list-for-each-class": {"Main/train.txt": lines(TRAIN), "Main/test.txt": lines(TEST)}
    | {
        f"Main/{name}_{split}.txt": lines(f"{x} {(-1) ** at}" for at, x in enumerate(part))
        for name in ["person", "train", *"abcdefghijklmno"]
        for split, part in (("train", TRAIN), ("test", TEST))
    },
    "one-document": as_json("splits.json", {"train": TRAIN, "test": TEST}),
    "a-column": {"a.csv": in_classes("file,mode", lambda n: ["TEST" if n > 9 else "TRAIN"])},
    "yes-or-no": {"a.csv": in_classes("file,is_test", lambda n: ["yes" if n > 9 else "no"])},
    "cub": {
        "images.txt": lines(f"{x[1:]} {it}/{x}.jpg" for x, it in TRUTH.items()),
        "image_class_labels.txt": lines(f"{x[1:]} {THINGS.index(it) + 1}" for x, it in TRUTH.items()),
        "train_test_split.txt": lines(f"{x[1:]} {int(not held(x))}" for x in TRUTH),
    },
}


@pytest.mark.parametrize("name", SPLITS)
def test_a_split_beside_class_folders_is_taken(name):
    data = write(*CLASSES, SPLITS[name])
    for listing in (listing_of(data), listing_of(data, "--layout class")):
        assert column_of(listing) == TRUTH
        assert column_of(listing, "split") == {x: "test" if held(x) else "train" for x in TRUTH}
    assert not listing_of(data, "--split-column none").table["split"].any()


@pytest.mark.parametrize(
    ("header", "cells", "split"),
    [
        ("is_valid", lambda x: [held(x)], "validation"),
        ("train", lambda x: [int(not held(x))], "test"),
        ("is_train,is_val", lambda x: [int(not held(x)), int(held(x))], "validation"),
        ("set", lambda x: ["test" if held(x) else ""], "test"),
        ("ml use", lambda x: ["holdout" if held(x) else "training"], "test"),
    ],
)
def test_a_manifests_split_column_needs_no_flag(header, cells, split):
    data = write(*SHOOTS, {"a.csv": table(f"path,label,{header}", lambda path, x, it: (path, it, *cells(x)))})
    assert column_of(listing_of(data / "a.csv"), "split") == {x: split if held(x) else "train" for x in TRUTH}


def test_a_manifest_takes_the_lists_beside_it_or_its_paths_folders():
    data = write(
        *SHOOTS,
        {"a.csv": table("path,label", lambda path, _, it: (path, it))},
        SPLITS["the-whole-and-a-part"],
    )
    assert {
        x for x, split in column_of(listing_of(data / "a.csv"), "split").items() if split == "test"
    } == HELD_OUT
    data = write(
        "{train,val}/{1,2}.jpg", {"a.csv": rows("path,label", "{train,val}/{1,2}.jpg", "a b")}, root="b"
    )
    assert listing_of(data / "a.csv").table["split"].tolist() == ["train"] * 2 + ["validation"] * 2


def test_a_train_among_one_hot_columns_is_a_class():
    data = write("x{1..6}.jpg", {"a.csv": rows("file,bus,train", "x{1..6}", "1 0", "0 1")})
    assert set(listing_of(data).table["label"]) == {"bus", "train"}


@pytest.mark.parametrize(
    ("files", "named"),
    [
        (
            {"train1.txt": lines(TRAIN), "test1.txt": lines(TEST), "test2.txt": lines(TRAIN[:3] + TEST)},
            "test2.txt",
        ),
        ({"train.txt": lines(TRAIN)}, "9 of the 12"),
        ({"val_misclassified.txt": lines(TEST)}, "val_misclassified.txt"),
        ({"train_hard.txt": lines(TRAIN[:3]), "test_hard.txt": lines(TEST)}, "_hard.txt"),
        ({"train_list.mat": "M", "test_list.mat": "M"}, "test_list.mat"),
        ({"splits.json": '{"train": [900, 901], "test": [902]}'}, "splits.json"),
        ({"a.csv": in_classes("file,is_valid", lambda n: [n > 1])}, "is_valid"),
        ({"a.csv": in_classes("file,partition", lambda n: [n % 3])}, "the split '"),
    ],
    ids=range(8),
)
def test_what_may_be_a_split_is_never_passed_over(files, named):
    message = question(data := write(*CLASSES, files))
    assert named in message
    assert column_of(listing_of(data, offered(message)[-1])) == TRUTH


def test_splits_in_the_names_of_files_or_of_odd_folders_are_a_question():
    data = write("{cat,dog}/{train,test}_{1..3}.jpg")
    found = listing_of(data, offered(question(data))[0]).table
    assert found["split"].tolist() == [path[4:-6] for path in found["path"]]
    data = write("{train,unseen}/{cat,dog}/#.jpg", root="b")
    assert set(listing_of(data, offered(question(data))[0]).table["domain"]) == {"train", "unseen"}


def labels_read(cells, *flags):
    data = write("x{1..6}.jpg", {"a.csv": rows("path,label", "x{1..6}.jpg", cells)})
    return " ".join(sorted(set(listing_of(data / "a.csv", *flags).table["label"])))


@pytest.mark.parametrize(
    ("cells", "classes"),
    [
        ("0 1 0.0 1.00 2.0 1E+00", "0 1 2"),
        ("1.1 1.10 007 7", "007 1.1 1.10 7"),
        ("0 1 NA None - ?", "0 1"),
        ("0 1 inf １", "0 1"),
        ("cat dog NaN #N/A null", "cat dog"),
        ("EU NA SA", "EU NA SA"),
        ("Na Ca None dent", "Ca Na None dent"),
        ("+ -", "+ -"),
        ("-1 0 1", "-1 0 1"),
    ],
)
def test_a_cell_means_what_its_writer_meant(cells, classes):
    assert labels_read(cells) == classes


@pytest.mark.parametrize(
    ("cells", "marker"),
    [
        ("NA cat dog", "NA"),
        ("-1 0 1 2", "-1"),
        ("? a b", "?"),
        ("- a b", "-"),
        ("undefined up x", "undefined"),
    ],
)
def test_a_marker_that_may_be_a_class_is_a_question(cells, marker):
    with pytest.raises(UsageError, match=re.escape(f"--exclude-label={shlex.quote(marker)}")):
        labels_read(cells)
    assert labels_read(cells, f"--exclude-label={marker}") == cells.removeprefix(f"{marker} ")
    assert labels_read(cells, "--label-column label") == cells


def test_a_file_of_features_has_the_same_cells_and_asks_about_a_split():
    np.savez("x.npz", features=np.eye(4), labels=["0", "1.0", "1", "nan"], is_test=[False, True, False, True])
    assert "--split-column is_test" in question("x.npz")
    found = listing_of("x.npz", "--split-column is_test").table
    assert found[["label", "split"]].to_numpy().tolist() == [["0", "train"], ["1", "test"], ["1", "train"]]
    assert not listing_of("x.npz", "--split-column none").table["split"].any()


def test_a_model_of_numbered_classes_is_scored_after_a_list_names_them():
    old, new = (write(f"{{0,1}}/{name}{{1..8}}.png", root=name) for name in ("old", "new"))
    cli("train", old, "--method", "erm", *tiny(steps=2), "--out", "numbers")
    before = cli_json("evaluate", "numbers", new)
    for data in (old, new):
        (data / "classes.txt").write_text("spoon\nbowl\n")
    cli("train", old, "--method", "erm", *tiny(steps=2), "--out", "names")
    assert cli_json("evaluate", "numbers", new)["classes"] == before["classes"]
    both = cli_json("evaluate", "names", new, "--against", "numbers")
    assert both["difference"]["mean"] == pytest.approx(both["accuracy"] - before["accuracy"])
