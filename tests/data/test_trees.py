"""Trees of folders as public data sets have them. Each is read rightly, or is a question."""

import re
import shlex

import pytest
from layouts import rows, said, summary, write
from samples import catalog_of, cli, cli_json, refusal

PETS = "{cat,dog}/{a,b}#.jpg"
SPLIT_PETS = "8: cat dog | test 4 train 4"

# What is on disk, how it is read, and a name that the problems must mention.
READ = {
    "domains": ([f"{{lab,shop}}/{PETS}"], "8: cat dog | in lab shop", ""),
    "office-31": ([f"{{amazon,dslr}}/images/{PETS}"], "8: cat dog | in amazon dslr", ""),
    "eurosat": ([f"EuroSAT/2750/{PETS}"], "4: cat dog", ""),
    "stanford-dogs": ([f"images/Images/{PETS}", {"annotations/Annotation/cat/a": "<x/>"}], "4: cat dog", ""),
    "numbered-classes": (["{mnist,svhn}/{0..2}/#.png"], "6: 0 1 2 | in mnist svhn", ""),
    "few-classes-in-one-domain": (
        ["all/{a,b,c,d,e,f}/#.png", "few/{a,b}/#.png"],
        "8: a b c d e f | in all few",
        "",
    ),
    "people-by-camera": (
        ["camera_{1,2}/person_{1,2}/#.jpg"],
        "4: person_1 person_2 | in camera_1 camera_2",
        "",
    ),
    "each-class-unpacked-into-itself": (["cat/cat/#.jpg", "dog/dog/#.jpg"], "2: cat dog", ""),
    # Splits
    "class-split": (["{cat,dog}/{train,test}/{a,b}#.jpg"], SPLIT_PETS, ""),
    "class-with-one-split": (
        ["{cat,dog}/{train,test}/#.jpg", "owl/train/#.jpg"],
        "5: cat dog owl | test 2 train 3",
        "",
    ),
    "domain-split-class": (
        [f"{{lab,shop}}/{{train,val,test}}/{PETS}"],
        "24: cat dog | in lab shop | test 8 train 8 validation 8",
        "",
    ),
    "split-domain-class": (
        [f"{{train,test}}/{{lab,shop}}/{PETS}"],
        "16: cat dog | in lab shop | test 8 train 8",
        "",
    ),
    "domain-class-split": (
        ["{lab,shop}/{cat,dog}/{train,test}/#.jpg"],
        "8: cat dog | in lab shop | test 4 train 4",
        "",
    ),
    "a-new-domain-to-test-on": (
        [f"{{train/lab,train/shop,test/yard}}/{PETS}"],
        "12: cat dog | in lab shop yard | test 4 train 8",
        "",
    ),
    "no-domains-in-test": (
        [f"{{train/lab,train/shop,test}}/{PETS}"],
        "12: cat dog | in lab shop test | test 4 train 8",
        "",
    ),
    "plant-diseases": (
        [f"plants/plants/{{train,test}}/{PETS}", "test/test/{1..3}.jpg"],
        SPLIT_PETS,
        "unlabelled",
    ),
    "classes-in-parts": ([f"part_{{1,2}}/{PETS}"], "8: cat dog | in part_1 part_2", "--layout _/class"),
    "intel": (
        [f"seg_train/seg_train/{PETS}", f"seg_test/seg_test/{PETS}", "seg_pred/seg_pred/{1..6}.jpg"],
        SPLIT_PETS,
        "seg_pred",
    ),
    "spellings": (
        [f"{{TrainingSet,Validation_Set,test-data}}/{PETS}"],
        "12: cat dog | test 4 train 4 validation 4",
        "",
    ),
    "food-11": (
        [f"{{training,validation,evaluation}}/{PETS}"],
        "12: cat dog | test 4 train 4 validation 4",
        "",
    ),
    "splits-named-for-their-classes": (["{train,test}{A,B}/#.jpg"], "4: a b | test 2 train 2", ""),
    "splits-named-for-their-domains": (
        [f"{{lab,shop}}_{{train,test}}/{PETS}"],
        "16: cat dog | in lab shop | test 8 train 8",
        "",
    ),
    "classes-that-mention-splits": (
        ["{bullet_train,test_tube,cat,dog,owl}/#.jpg"],
        "5: bullet_train cat dog owl test_tube",
        "",
    ),
    "a-train-and-a-test-tube": (["{bus,train,test_tube}/#.jpg"], "3: bus test_tube train", ""),
    "vehicles": (["{bus,car,train}/#.jpg"], "3: bus car train", ""),
    "valid-and-invalid": (["{valid,invalid}/#.jpg"], "2: invalid valid", ""),
    # Subjects
    "class-patient": (
        ["sick/patient_{1,3}/{a,b}.jpg", "well/patient_{2,4}/{a,b}.jpg"],
        "8: sick well | 4 subjects",
        "",
    ),
    "class-number": (["real/{001..002}/a.jpg", "fake/{003..004}/a.jpg"], "4: fake real | 4 subjects", ""),
    "a-patient-in-both-classes": (
        ["sick/P{1..5}/#.jpg", "well/P{5..9}/#.jpg"],
        "10: sick well | 9 subjects",
        "",
    ),
    "split-class-video": (
        ["{train,test}/{jump,run}/v_#/{1,2}.jpg", "train/{jump,run}/v_#/1.jpg"],
        "10: jump run | test 4 train 6 | 10 subjects",
        "",
    ),
    "domain-class-patient": (
        ["{lab,ward}/{sick,well}/case_{a,b}#/1.png"],
        "8: sick well | in lab ward | 8 subjects",
        "",
    ),
    "patient-class": (
        ["patient_{1,2}/sick/#.png", "patient_{3,4}/well/#.png"],
        "4: sick well | 4 subjects",
        "",
    ),
    # Masks
    "radiographs": (["{clear,hazy}/{images,masks}/x{1,2}.png"], "4: clear hazy", "hazy/masks"),
    "covid-qu-ex": (
        ["{Train,Test}/{clear,hazy}/{images,lung masks,infection masks}/x1.png"],
        "4: clear hazy | test 2 train 2",
        "lung masks",
    ),
    "ultrasound": (
        ["{benign,normal}/scan ({1,2}){,_mask}.png", "benign/scan (1)_mask_1.png"],
        "4: benign normal",
        "_mask",
    ),
    "cub": (
        ["images/{001.Gull,002.Tern}/b.jpg", "segmentations/{001.Gull,002.Tern}/b.png"],
        "2: 001.Gull 002.Tern",
        "segmentations",
    ),
    "masks-among-classes": (
        ["cat/c{1,2}.jpg", "dog/d{1,2}.jpg", "masks/{c,d}{1,2}.png"],
        "4: cat dog",
        "masks",
    ),
    "masks-inside-classes": (["{cat,dog}/{,masks/}x{1,2}.png"], "4: cat dog", "cat/masks"),
    "face-masks": (["{mask,no_mask}/{1,2}.png"], "4: mask no_mask", ""),
    "protective-gear": (["{gloves,helmets,masks}/{1,2}.jpg"], "6: gloves helmets masks", ""),
    # No labels
    "cvat": (["{cat,dog,no_label}/#.jpg"], "2: cat dog", "no_label"),
    "roboflow-unlabeled": (["{train,test}/{cat,dog,Unlabeled}/{a,b}#.jpg"], SPLIT_PETS, "Unlabeled"),
    "seedlings": ([f"train/{PETS}", "test/{1..9}.png"], "4: cat dog | train 4", "test"),
    "one-folder-in-test": ([f"train/{PETS}", "test/unknown/{1..9}.png"], "4: cat dog | train 4", "test"),
    "test-among-classes": ([PETS, "test/{1..3}.jpg"], "4: cat dog", "test"),
    "samples-beside-splits": ([f"{{train,test}}/{PETS}", "samples/{1,2}.jpg"], SPLIT_PETS, "samples"),
    "loose-beside-classes": ([PETS, "loose{1..3}.jpg"], "4: cat dog", "loose1.jpg"),
    # A trainer's output
    "yolo-beside-splits": (
        [
            f"{{train,val}}/{PETS}",
            "runs/classify/train/{train_batch0.jpg,val_batch0_pred.jpg,results.png}",
            {
                "runs/classify/train/args.yaml": "epochs: 3",
                "runs/classify/train/results.csv": "epoch,loss\n1,2",
            },
        ],
        "8: cat dog | train 4 validation 4",
        "runs",
    ),
    "plots-among-classes": ([PETS, "results/{loss,confusion_matrix}.png"], "4: cat dog", "results"),
    "wandb-among-domains": (
        [f"{{lab,shop}}/{PETS}", "wandb/run-1/media/#.png"],
        "8: cat dog | in lab shop",
        "wandb",
    ),
    "photos-and-masks": (["{train,test}/{photos,mask}/{1,2}.png"], "8: mask photos | test 4 train 4", ""),
    "logs-of-wood": (["{logs,planks,runs}/#.jpg"], "3: logs planks runs", ""),
    "split-folders-output": ([f"output/{{train,test}}/{PETS}"], SPLIT_PETS, ""),
    # Second copies
    "chest-x-ray": (
        ["chest_xray/<{,chest_xray/,__MACOSX/}>{train,test}/{cat,dog}/{a,b}.jpeg"],
        SPLIT_PETS,
        "chest_xray/chest_xray",
    ),
    "natural-images": (["<{,data/}>natural/{cat,dog}/{a,b}.jpg"], "4: cat dog", "second copy"),
    "finder-copy": (["photos<{, copy}>/{cat,dog}/{a,b}.jpg"], "4: cat dog", "photos copy"),
    "same-names-in-each-domain": (["{lab,shop}/{cat,dog}/{1,2}.jpg"], "8: cat dog | in lab shop", ""),
    # Class folders that have tables beside them
    "tiny-imagenet": (
        [
            "train/{n01,n02}/images/x_#.JPEG",
            "{val/images/val,test/images/test}_{0..3}.JPEG",
            {"val/val_annotations.txt": rows("", "val_{0..3}.JPEG", "n01 n02", "0 0 5 5", separator="\t")},
            {
                f"train/{at}/{at}_boxes.txt": rows("", name, "0 0 5 5", separator="\t")
                for at, name in (("n01", "x_1000.JPEG"), ("n02", "x_1001.JPEG"))
            },
            {"wnids.txt": "n01\nn02\n", "words.txt": "n01\tcat\nn02\tdog\n"},
        ],
        "6: n01 n02 | train 2 validation 4",
        "test",
    ),
    "food-101": (
        [
            "images/{pie,soup}/{1,2}.jpg",
            {"meta/train.txt": "pie/1\nsoup/1\n", "meta/test.txt": "pie/2\nsoup/2\n"},
            {"meta/classes.txt": "pie\nsoup"},
        ],
        "4: pie soup | test 2 train 2",
        "",
    ),
    "domainnet": (
        [
            "{real,sketch}/{cat,dog}/1.jpg",
            {f"{name}_train.txt": f"{name}/cat/1.jpg 0\n{name}/dog/1.jpg 1\n" for name in ("real", "sketch")},
        ],
        "4: cat dog | in real sketch",
        "real_train.txt",
    ),
    "a-table-of-sizes": (
        ["{cat,dog}/{1,2}.jpg", {"info.csv": rows("file,owner", "{cat,dog}/{1,2}.jpg", "ann bo")}],
        "4: cat dog",
        "info.csv",
    ),
    "predictions": (
        [
            "{cat,dog}/{1,2}.jpg",
            {"out.csv": rows("path,label,confidence,error", "{cat,dog}/{1,2}.jpg", "cat dog", ["1"], [""])},
        ],
        "4: cat dog",
        "out.csv",
    ),
}


@pytest.mark.parametrize("name", READ)
def test_a_tree_is_read_as_meant(name):
    items, expected, named = READ[name]
    data = write(*items)
    assert summary(data) == expected
    assert named in said(data)


# What is on disk, and what two of the offered layouts give.
QUESTIONS = {
    "no-name-recurs": (
        ["fruit/{apple,pear}/#.jpg", "greens/{kale,leek}/#.jpg"],
        {"class/subject": "4: fruit greens | 4 subjects", "_/class": "4: apple kale leek pear"},
    ),
    "patients-numbered-in-each-class": (
        ["{sick,well}/patient_{1,2}/#.jpg"],
        {
            "class/subject": "4: sick well | 2 subjects",
            "domain/class": "4: patient_1 patient_2 | in sick well",
        },
    ),
    "class-site": (["{cat,dog}/site_{a,b}/#.jpg"], {"class/domain": "4: cat dog | in site_a site_b"}),
    "verdict-magnification": (
        ["{benign,malignant}/{40X,100X}/#.png"],
        {"class/subject": "4: benign malignant | 2 subjects"},
    ),
    "class-date": (
        ["{ok,dent}/2024-01-0{1,2}/#.jpg"],
        {"class/domain": "4: dent ok | in 2024-01-01 2024-01-02"},
    ),
    "class-batch": (["{cat,dog}/batch{1,2}/#.jpg"], {"class/_": "4: cat dog"}),
    "parts": (["images_part_{1,2}/#.jpg"], {"class": "2: images_part_1 images_part_2"}),
    "svhn-extra": (
        [f"{{train,test,extra}}/{PETS}"],
        {"split/class": SPLIT_PETS, "domain/class": "12: cat dog | in extra test train"},
    ),
    "three-levels": (
        [f"{{2023,2024}}/{{lab,shop}}/{PETS}"],
        {"_/domain/class": "16: cat dog | in lab shop"},
    ),
    "split-class-kind": (
        ["{train,test}/fruit/{apple,pear}/#.jpg", "{train,test}/greens/{kale,leek}/#.jpg"],
        {"split/_/class": "8: apple kale leek pear | test 4 train 4"},
    ),
    "uneven": ([f"{{lab,shop}}/{PETS}", "docs/{1,2}.png"], {"domain/class": "8: cat dog | in lab shop"}),
}


@pytest.mark.parametrize("name", QUESTIONS)
def test_a_doubtful_tree_is_a_question_whose_answers_work(name):
    items, expected = QUESTIONS[name]
    data = write(*items)
    offered = re.findall(r"^  --layout (\S+)", refusal("inspect", data), re.MULTILINE)
    assert {layout: summary(data, layout=layout) for layout in offered if layout in expected} == expected


@pytest.mark.parametrize(
    ("items", "cause"),
    [
        (
            ["train/good/{1..4}.png", "test/{good,dent}/{1,2}.png", "ground_truth/dent/{1,2}_mask.png"],
            "only one class",
        ),
        (
            [
                "{nut,screw}/{train/good,test/good,test/dent}/{1,2}.png",
                "{nut,screw}/ground_truth/dent/1_mask.png",
            ],
            "only one class",
        ),
        (["train/{cat,dog}.{1,2}.jpg", "test1/{1,2}.jpg"], "not in class folders"),
        (["{train,test}_images/{1,2}.png"], "not in class folders"),
        (["{images,masks}/{1,2}.png"], "not in class folders"),
        (["{train,val}/images/{1,2}.jpg", {"train/labels/1.txt": "0 .5 .5 .1 .1"}], "only one class"),
        (["train/patient_{1,2}/1.png", "test/patient_{3,4}/1.png"], "none of the classes"),
        ([f"{{val,test}}/{PETS}"], "to train on"),
        ([{"sick/1.dcm": "", "well/1.DCM": ""}], "DICOM"),
        ([{"train.zip": ""}], "train.zip"),
    ],
    ids=range(10),
)
def test_a_tree_that_cannot_be_trained_on_is_refused_by_inspect(items, cause):
    assert cause in refusal("inspect", write(*items))


@pytest.mark.parametrize(
    ("pattern", "layout", "expected"),
    [
        ("{cat,dog}/{grass,snow}/#.jpg", "class/domain", "4: cat dog | in grass snow"),
        ("nico/{cat,dog}/{grass,snow}/images/#.jpg", "Class/Domain/image", "4: cat dog | in grass snow"),
        ("nico/{cat,dog}/{grass,snow}/#.jpg", "_/class/domain", "4: cat dog | in grass snow"),
        (
            "{1,2}/{ill,well}/{Train,Test}/#.jpg",
            "subject/class/split",
            "8: ill well | test 4 train 4 | 2 subjects",
        ),
        ("{ill/1,well/2}/{,visit/x/}#.jpg", "class/subject", "4: ill well | 2 subjects"),
        ("{cat,dog,test}/#.jpg", "class", "3: cat dog test"),
    ],
)
def test_a_layout_names_the_levels(pattern, layout, expected):
    assert summary(write(pattern), layout=layout) == expected


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--layout domain/clas", "Did you mean 'class'"),
        ("--layout domain/subject", "no class level"),
        ("--layout class/class", "twice"),
        ("--layout class", "does not fit"),
        ("--layout domain/split/class", "does not fit"),
        ("--layout split/class", "makes splits of lab, shop"),
        ("--layout class/domain --label-column x", "Give one kind"),
        ("--label-column x", "No table"),
        ("--exclude-label dgo", "Did you mean 'dog'"),
        ("--image-root nowhere", "no folder nowhere"),
    ],
)
def test_a_mistaken_flag_gets_a_message(options, cause):
    assert cause in refusal("inspect", write(f"{{lab,shop}}/{PETS}"), *shlex.split(options))


def test_the_first_line_makes_a_wrong_guess_plain():
    data = write("{cat,dog}/{grass,snow}/#.jpg")
    line = cli("inspect", data).stdout.splitlines()[0]
    assert line.startswith("Read as domain/class/image: domains cat, dog; classes grass, snow.")
    assert "--layout class/domain" in line
    assert cli_json("inspect", data)["reading"] == line


def test_naming_the_layout_that_was_found_changes_nothing():
    data = write("wrap/{lab,shop}/images/{cat,cat 2,dog}/{,more/}#.jpg")
    assert catalog_of(data, layout="domain/class").fingerprint == catalog_of(data).fingerprint


def test_labels_are_excluded_in_any_spelling():
    data = write("{lab,shop}/{cat,dog,Other}/#.jpg", "lab/Not sure/#.jpg", "shop/not_sure/#.jpg")
    found = cli_json("inspect", data, "--exclude-label", "Not sure", "--exclude-label", "other")
    assert found["domains"] == {name: {"cat": 1, "dog": 1} for name in ("lab", "shop")}
    catalog = catalog_of(data, exclude_label="cat")
    assert [catalog.fetch(row).parent.name for row in range(3)] == ["Not sure", "Other", "dog"]


def test_dicom_files_among_images_are_named():
    assert "DICOM" in said(write(PETS, {"cat/1.dcm": ""}), "warning")
