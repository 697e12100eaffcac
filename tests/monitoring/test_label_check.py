import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from samples import catalog_of, cli, cli_json, draw_photos, picture, refusal, save

QUICK = "--labels", "--backbone", "small-cnn", "--image-size", 16
NAMES = "=cup", "tässe", "-pot"


@pytest.fixture
def mislabelled():
    draw_photos(Path("photos"), classes=NAMES, tint=110, spread=60)
    Path("photos/lab/=cup/03.png").rename("photos/lab/-pot/moved.png")
    Path("photos/yard/tässe/07.png").rename("photos/yard/=cup/moved.png")
    return {("lab/-pot/moved.png", "-pot", "=cup"), ("yard/=cup/moved.png", "=cup", "tässe")}


def first_suspects(found, count):
    return {(each["path"], each["label"], each["suggested"]) for each in found["suspects"][:count]}


def test_wrong_labels_come_first_and_the_corrected_table_is_a_manifest(mislabelled):
    found = cli_json("inspect", "photos", *QUICK, "--out", "check")
    assert first_suspects(found, 2) == mislabelled
    assert Path(found["report"]).read_text().count("<img") == len(found["suspects"]) < 10
    table = Path(found["manifest"])
    assert catalog_of(table).counts("domain", "label") == found["domains"]

    header, *rows = csv.reader(table.read_text("utf-8-sig").splitlines())
    assert not [cell for row in rows for cell in row if cell.startswith(("=", "-"))]
    for row in rows[:2]:
        row[1] = row[2]
    corrected = "\r\n".join(map(";".join, [header, *rows])).encode("cp1252")
    table.write_bytes(corrected)
    assert catalog_of(table).counts("domain", "label")["lab"] == dict.fromkeys(NAMES, 12)
    assert "labels-2.csv" in cli("inspect", "photos", *QUICK, "--out", "check").stdout
    assert table.read_bytes() == corrected


def test_copies_cannot_vouch_for_each_other_and_a_lone_example_is_not_judged(mislabelled):
    for index in range(30):
        shutil.copy("photos/lab/-pot/moved.png", f"photos/lab/-pot/moved{index}.png")
    save(picture(5), Path("photos/lab/vase/only.png"))
    paths = [each["path"] for each in cli_json("inspect", "photos", *QUICK)["suspects"]]
    assert sum("lab/-pot/moved" in path for path in paths) == 31
    assert "lab/vase/only.png" not in paths


def test_features_of_any_units():
    truth = np.arange(300) % 3
    features = (6 * np.eye(3)[truth] + np.random.default_rng(0).normal(size=(300, 3))) * [1e-4, 1, 1e4]
    labels = np.where(np.arange(300) < 9, (truth + 1) % 3, truth)
    np.savez("data.npz", features=features, labels=labels, paths=np.arange(300).astype(str))
    expected = {(str(row), str(labels[row]), str(truth[row])) for row in range(9)}
    assert first_suspects(cli_json("inspect", "data.npz", "--labels"), 9) == expected
    assert "not files" in cli("inspect", "data.npz", "--labels").stdout


@pytest.mark.parametrize(("distance", "wrong"), [(2, 0), (3, 0), (6, 8)])
def test_a_rare_class_is_not_doubted_for_being_rare(distance, wrong):
    is_defect = np.arange(3000) < 60
    features = np.random.default_rng(0).normal(size=(3000, 32))
    features[is_defect, :4] += distance / 2
    planted = {*range(wrong), *range(60, 60 + wrong)}
    labels = np.where(is_defect ^ np.isin(np.arange(3000), [*planted]), "defect", "good")
    np.savez("data.npz", features=features, labels=labels, paths=np.arange(3000).astype(str))
    listed = {int(each["path"]) for each in cli_json("inspect", "data.npz", "--labels")["suspects"]}
    assert len(listed & planted) >= 0.75 * len(planted)
    assert len(listed - planted) <= 15
    assert len((listed - planted) & set(range(60))) <= 2


def test_too_many_classes_are_refused_before_an_image_is_opened(monkeypatch):
    Path("images").mkdir()
    for number in range(4001):
        Path(f"images/{number}.png").write_text("unread")
    Path("list.csv").write_text("path,label\n" + "".join(f"images/{n}.png,c{n}\n" for n in range(4001)))
    monkeypatch.delattr("nudg.data.catalog.survey")
    assert "up to 4,000 classes" in refusal("inspect", "list.csv", *QUICK)


def test_mistakes(photos, monkeypatch):
    assert "Add --labels" in refusal("inspect", photos, "--backbone", "small-cnn")
    monkeypatch.chdir(photos)
    assert "inside the data folder" in refusal("inspect", ".", *QUICK)


def test_the_table_of_an_archive_outlasts_the_cache_and_may_have_labels_made_of_others(cold_cache):
    draw_photos(Path("photos"), classes=("red", "white", "wine", "red wine", "white wine"), count=4)
    found = cli_json("inspect", shutil.make_archive("all", "zip", base_dir="photos"), *QUICK)
    cli("cache", "--clear")
    shutil.unpack_archive("all.zip", "unpacked")
    assert cli_json("inspect", found["manifest"], "--image-root", "unpacked")["domains"] == found["domains"]
